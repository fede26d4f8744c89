"""`export`: write the folder beside its place, check it, and only then move it there."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any

import transformers

from budgetlm import runs
from budgetlm.data.tokenizer import MASK, id_count, special_ids
from budgetlm.errors import UserError, require_extra
from budgetlm.exporting import hub, onnx_graph
from budgetlm.exporting.adapted import AdaptedExport
from budgetlm.exporting.checks import check_model, check_tokenizer
from budgetlm.exporting.custom import CustomExport
from budgetlm.exporting.model_card import model_card
from budgetlm.exporting.stock import stock_export
from budgetlm.exporting.tokenizer import write_tokenizer
from budgetlm.io.logs import quiet_transformers
from budgetlm.runs.pretrained import is_adapted
from budgetlm.runs.schema import TrainedSoFar
from budgetlm.spec import Spec, unstored


class Exported(Spec):
    """What `export` wrote."""

    folder: Path
    """The folder that transformers can load."""
    architecture: str
    """The name of the model's class."""
    remote_code: bool
    """Whether loading needs `trust_remote_code=True`."""
    largest_difference: float
    """The largest difference between a logit of the run and that logit of the export."""
    trained_length: int
    """The length of the longest sequences that the model was trained on."""
    onnx: Path | None
    """The ONNX graph, if one was asked for."""
    url: str | None
    """The address of the Hub repository, if the folder was uploaded."""
    unfinished: Annotated[TrainedSoFar | None, unstored(None)] = None
    """Only for a snapshot or an unfinished run: how far its weights were trained."""


def export(
    run: str | Path,
    out: str | Path,
    *,
    onnx: bool = False,
    push: str | None = None,
    public: bool = False,
) -> Exported:
    """Write a run into the new folder `out`, as a model that transformers can load.

    The folder appears only after it has given the run's logits. `onnx` adds an ONNX graph. `push`
    uploads the folder to the Hub repository `owner/name`; a new one is private unless `public`.
    """
    opened, out = runs.load_run(run), Path(out).expanduser()
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise UserError(f"{out} is taken. Give --out a new or empty folder.")
    if public and push is None:
        raise UserError("--public goes with --push owner/name.")
    if onnx:
        require_extra("--onnx", "onnx", "onnxscript", "onnxruntime")
    objective = opened.recipe.language_objective("export")
    model, spec, tokenizer = opened.load_model(), opened.recipe.model, opened.tokenizer
    converted: Any
    if adapted := is_adapted(opened.recipe):
        converted = AdaptedExport(opened, model)
        spec = spec.model_copy(update={"vocab_size": id_count(tokenizer)})  # which is not padded
    else:
        parts = spec, objective, model.state_dict(), special_ids(tokenizer)
        with quiet_transformers():
            converted = stock_export(*parts) or CustomExport(*parts)
    architecture, remote_code = converted.architecture, isinstance(converted, CustomExport)
    if push is not None:
        hub.check_access(push)

    target = out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".export-") as scratch:
        (folder := Path(scratch) / "budgetlm_export").mkdir()
        with quiet_transformers():
            converted.save(folder)
            if not adapted:
                write_tokenizer(folder, tokenizer, spec, opened.trained_length)
                check_tokenizer(folder, tokenizer)
            mask = (
                transformers.AutoTokenizer.from_pretrained(folder).mask_token if adapted else MASK
            )
            difference = check_model(folder, model, spec)
        if onnx:
            difference = max(difference, onnx_graph.write_onnx(folder, model, spec))
        shutil.copyfile(opened.folder / runs.RECIPE, folder / runs.RECIPE)
        card = model_card(opened, push or target.name, architecture, remote_code, mask)
        (folder / "README.md").write_text(card, encoding="utf-8")
        # Into a folder that exists, file by file: a shell may be standing in it.
        for path in folder.iterdir() if target.exists() else [folder]:
            path.rename(target if path == folder else target / path.name)
    return Exported(
        folder=out,
        architecture=architecture,
        remote_code=remote_code,
        largest_difference=difference,
        trained_length=opened.trained_length,
        onnx=out / onnx_graph.FILE if onnx else None,
        url=None if push is None else hub.push(out, push, public),
        unfinished=opened.unfinished,
    )
