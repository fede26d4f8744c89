"""Open a transformers masked language model, or one of our exports, as if it were a run."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer

from budgetlm import runs
from budgetlm.data.tokenizer import SPECIALS, adopted, id_count, load_tokenizer, with_our_marks
from budgetlm.errors import UserError
from budgetlm.io.files import read_stored
from budgetlm.io.hf_errors import loading
from budgetlm.io.logs import quiet_transformers
from budgetlm.io.paths import user_path
from budgetlm.model.architecture import padded_vocab
from budgetlm.objective.adapted import MARKS, Adapted
from budgetlm.objective.adapted_model import dropout_rates, longest_input, plain_settings
from budgetlm.objective.validation import LENGTH
from budgetlm.recipe import Recipe
from budgetlm.recipe.files import Table
from budgetlm.recipe.messages import checked

BASE_RATE, BASE_WIDTH = 5e-5, 768
"""transformers' usual rate for a model of BERT-Base's width. A narrower model gets more."""
EXPORT_RATE_SHARE = 0.4
"""The share of its own peak rate at which one of our exports goes on."""
SCHEDULE = {"warmup": 0.06, "decay": 0.94}


@dataclass(frozen=True)
class Pretrained:
    """A model from outside a run, with a recipe that goes on training it."""

    name: str
    """A Hub name or a folder's own name, and never a path."""
    recipe: Recipe
    """Its batch size means nothing: a run sizes that for its budget."""
    tokenizer: Tokenizer
    model: Any
    hf_tokenizer: Any = None
    """transformers' own tokenizer, unless the model is budgetlm's."""
    unfinished: None = None

    def load_model(self) -> Any:
        return self.model.eval()

    @property
    def id(self) -> str:
        """The name and a hash of the weights, which a run records as `continued_from`."""
        digest = hashlib.sha256()
        for weight in self.model.state_dict().values():
            digest.update(weight.contiguous().numpy().data)
        return f"{self.name}@{digest.hexdigest()[:8]}"


def is_adapted(recipe: Recipe) -> bool:
    """Say whether the recipe trains a transformers model."""
    return isinstance(recipe.objective, Adapted)


def open_model(name: str | Path) -> runs.Run | Pretrained:
    """Open a run, or else a transformers model in a folder or on the Hub."""
    path, text = user_path(name), str(name)
    is_place = text.startswith((".", "/", "~")) or len(path.parts) not in (1, 2) or path.exists()
    is_place |= len(path.parts) == 2 and path.parent.is_dir() and path.parent.name == "runs"
    if runs.is_run(path) or (is_place and not (path / "config.json").is_file()):
        return runs.load_run(path)
    import transformers  # slow to import

    source, called = (str(path), path.resolve().name) if is_place else (text, text)
    with loading(source):
        settings, _ = transformers.PretrainedConfig.get_config_dict(source)
    if settings.get("model_type") == "budgetlm":
        return _our_export(source, called)
    if settings.get("auto_map") and settings.get("model_type") not in transformers.CONFIG_MAPPING:
        raise UserError(f"{source} brings its own code. Choose a model that transformers includes.")
    return _transformers_model(source, called)


def write_transformers(run: runs.Run, model: Any, folder: Path) -> None:
    """Write an adapted run's model as a transformers folder, with the tokenizer that it had."""
    if not (kept := run.folder / runs.HF_TOKENIZER).is_dir():
        raise UserError(f"{kept} is missing. Save the first model's tokenizer there again.")
    run.checksums().verify(run.folder, runs.HF_TOKENIZER)
    shutil.copytree(kept, folder, dirs_exist_ok=True)
    with quiet_transformers():
        model.masked_lm.save_pretrained(folder)


def _our_export(source: str, name: str) -> Pretrained:
    """Build the model from its recipe, so that none of the folder's code is run."""
    from transformers.utils import cached_file

    with loading(source):
        wanted = runs.RECIPE, runs.TOKENIZER, runs.WEIGHTS
        recipe_file, tokenizer_file, weights_file = (str(cached_file(source, n)) for n in wanted)
    recipe = read_stored(Path(recipe_file), Recipe)
    model = recipe.objective.empty_model(recipe.model)
    with loading(source):
        weights = {key.removeprefix("model."): w for key, w in load_file(weights_file).items()}
        model.load_state_dict(
            {k: w.float() if w.is_floating_point() else w for k, w in weights.items()}, assign=True
        )
    optim = recipe.optim.model_copy(
        update={"lr": float(f"{EXPORT_RATE_SHARE * recipe.optim.lr:.2g}")}
    )
    changes = {"optim": optim, "schedule": recipe.schedule.model_copy(update=SCHEDULE)}
    return Pretrained(
        name, recipe.model_copy(update=changes), adopted(load_tokenizer(tokenizer_file)), model
    )


def _transformers_model(source: str, name: str) -> Pretrained:
    import transformers

    with loading(source):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING or config.is_encoder_decoder:
        raise UserError(f"{source} is not a masked language model. Choose one of BERT's kind.")
    with loading(source):
        wrapped = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        given, report = transformers.AutoModelForMaskedLM.from_pretrained(
            source, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"{source} was saved without its masked-LM head: it has no weights for {missing[0]}. "
            "Give the model that it was made from."
        )
    tokenizer = _tokenizer_of(source, wrapped, given)
    recipe = checked(_table(name, given, tokenizer))
    model = recipe.objective.empty_model(recipe.model)
    with loading(source):
        model.masked_lm.load_state_dict(given.state_dict())
    _require_same_logits(source, given, model, tokenizer)
    return Pretrained(name, recipe, tokenizer, model, wrapped)


def _tokenizer_of(source: str, wrapped: Any, model: Any) -> Tokenizer:
    # Where the tokenizer's files are missing, transformers makes one that knows no word.
    if not hasattr(wrapped, "backend_tokenizer") or len(wrapped) <= len(wrapped.all_special_ids):
        raise UserError(
            f"{source} has no usable tokenizer. Save a tokenizer.json beside the model."
        )
    marks = wrapped.pad_token, wrapped.cls_token, wrapped.sep_token, wrapped.mask_token
    if None in marks or len(set(marks)) < len(marks):
        raise UserError(
            f"The tokenizer of {source} lacks its own token for one of {', '.join(SPECIALS)}. "
            "Choose a model of BERT's kind."
        )
    tokenizer = with_our_marks(wrapped.backend_tokenizer, marks)
    if id_count(tokenizer) > model.config.vocab_size:
        raise UserError(
            f"The tokenizer of {source} has more ids than its model. Call "
            "resize_token_embeddings on the model, and save it again."
        )
    return tokenizer


def _table(name: str, model: Any, tokenizer: Tokenizer) -> Table:
    config, width = model.config, model.config.hidden_size
    _, cls_id, sep_id, _ = map(tokenizer.token_to_id, SPECIALS)
    settings = plain_settings(json.loads(config.to_json_string(use_diff=False)))
    return {
        "name": name,
        "model": {
            "depth": config.num_hidden_layers,
            "width": width,
            "length": min(LENGTH, (longest_input(model) or LENGTH + MARKS) - MARKS),
            "vocab_size": padded_vocab(id_count(tokenizer)),
            "dropout": float(max(dropout_rates(config).values(), default=0.0)),
            "position": {"kind": "none"},  # so that `model.length` may be changed
        },
        "objective": {
            "kind": "adapted",
            "config": json.dumps(settings),
            "cls_id": cls_id,
            "sep_id": sep_id,
            "random": 0.1,
            "keep": 0.1,
        },
        "optim": {"kind": "adamw", "lr": float(f"{BASE_RATE * BASE_WIDTH / width:.2g}")},
        "schedule": SCHEDULE,
        "batch": {"size": 1},
    }


@torch.no_grad()
def _require_same_logits(source: str, given: Any, model: Any, tokenizer: Tokenizer) -> None:
    """Refuse a model that changes when it is built again, or whose head reads several positions."""
    ids = torch.arange(id_count(tokenizer))[None, -8:]
    positions = torch.tensor([[5, 2]])
    with loading(source):
        expected, found = given.eval()(input_ids=ids).logits, model.eval().logits(ids, positions)
    expected = expected[:, positions[0]]
    if found.shape != expected.shape or not torch.allclose(found, expected, rtol=1e-3, atol=1e-3):
        raise UserError(
            f"budgetlm cannot reproduce the logits of {source}, so it does not take this model. "
            "Use transformers' own Trainer for it."
        )
