"""budgetlm's own encoders: a run, or an untrained copy of a run or a recipe."""

from pathlib import Path

from safetensors.torch import load_model, save_model
from tokenizers import Tokenizer
from torch import nn

from budgetlm.data.cache import corpus_for
from budgetlm.data.config import DataConfig
from budgetlm.data.readers.sources import EMBEDDED
from budgetlm.data.tokenizer import id_count, named_tokenizer, special_ids
from budgetlm.evaluation.code_hash import spec_classes
from budgetlm.evaluation.estimate import ModelSize
from budgetlm.evaluation.finetune.batches import Batch
from budgetlm.evaluation.models.base import Backbone, EvalModel, Outputs, model_hash
from budgetlm.evaluation.results import ModelInfo
from budgetlm.io.files import read_stored, write_stored
from budgetlm.model.architecture import padded_vocab
from budgetlm.model.encoder import Encoder, LanguageModel
from budgetlm.objective.priors import set_priors
from budgetlm.objective.scorers import SentenceScorer
from budgetlm.recipe import Recipe
from budgetlm.recipe.description import sized_recipe
from budgetlm.recipe.files import Overrides
from budgetlm.runs import Run

_RECIPE, _WEIGHTS = "recipe.json", "encoder.safetensors"


class NativeBackbone(Backbone):
    """A budgetlm encoder, with the recipe that rebuilds it."""

    def __init__(self, encoder: Encoder, recipe: Recipe) -> None:
        super().__init__()
        self.encoder, self.recipe, self.width = encoder, recipe, recipe.model.width
        self.first_only = False

    def forward(self, batch: Batch) -> Outputs:
        positions = batch.ids.new_zeros(len(batch.ids), 1) if self.first_only else None
        if self.first_only and self.recipe.model.causal:
            # Only the last token has seen the whole text.
            positions = batch.attention_mask.sum(1, keepdim=True) - 1
        return self.encoder.encode(batch.ids, batch.attention_mask, batch.segments, positions)

    def keep_first_only(self) -> None:
        self.first_only = True

    def word_table(self) -> nn.Module | None:
        return getattr(self.encoder.embedding, "tokens", None)

    def save(self, folder: Path) -> None:
        write_stored(folder / _RECIPE, self.recipe)
        save_model(self.encoder, str(folder / _WEIGHTS))

    @classmethod
    def load(cls, folder: Path) -> "NativeBackbone":
        recipe = read_stored(folder / _RECIPE, Recipe)
        encoder = recipe.build_model().encoder
        load_model(encoder, folder / _WEIGHTS)
        return cls(encoder, recipe)


class NativeModel(EvalModel):
    """A run's model, or with no run an untrained model of the recipe."""

    def __init__(self, recipe: Recipe, tokenizer: Tokenizer, run: Run | None = None) -> None:
        self.objective = recipe.language_objective("evaluate")
        self.recipe, self.run, self.width = recipe, run, recipe.model.width
        self.tokenizer, self.pad_id = tokenizer, special_ids(tokenizer).pad
        weights = run.load_model().encoder.state_dict() if run else {}
        self.info = ModelInfo(
            kind="run" if run else "untrained",
            name=recipe.name,
            fingerprint=model_hash(tokenizer, recipe.model.model_dump_json(), weights),
            run_id=run.config.run_id if run else None,
            max_length=recipe.model.max_length,
            unfinished=run.unfinished if run else None,
        )

    def backbone(self, dropout: float) -> Backbone:
        return NativeBackbone(self._model(dropout).encoder, self.recipe)

    def scorer(self) -> SentenceScorer:
        return self.objective.scorer(self._model(dropout=0.0), special_ids(self.tokenizer))

    def size(self) -> ModelSize:
        return ModelSize.of(self.recipe)

    def classes(self) -> list[type]:
        return [*spec_classes(self.recipe.model), type(self.objective)]

    def _model(self, dropout: float) -> LanguageModel:
        if self.run:
            return self.run.load_model(dropout=dropout)
        model = self.recipe.with_model(dropout=dropout).build_model()
        set_priors(model, self.tokenizer)
        return model


def untrained_recipe(name: str, overrides: Overrides, tokenizer: str | Path | None) -> NativeModel:
    """Open a recipe with random weights, and by default the embedded corpus's tokenizer."""
    recipe = sized_recipe(name, overrides)
    chosen = (
        named_tokenizer(tokenizer) if tokenizer else corpus_for(DataConfig.of(EMBEDDED)).tokenizer
    )
    return NativeModel(recipe.with_model(vocab_size=padded_vocab(id_count(chosen))), chosen)
