"""Write a run's language model for transformers, and check it against the run."""

import shutil
from pathlib import Path

import transformers

from budgetlm import runs
from budgetlm.data.tokenizer import MASK, id_count, special_ids
from budgetlm.exporting import onnx_graph
from budgetlm.exporting.adapted import AdaptedExport
from budgetlm.exporting.checks import check_model, check_tokenizer
from budgetlm.exporting.custom import CustomExport
from budgetlm.exporting.model_card import model_card
from budgetlm.exporting.pooler import add_pooler
from budgetlm.exporting.stock import StockExport, stock_export
from budgetlm.exporting.tokenizer import write_tokenizer
from budgetlm.exporting.written import Written
from budgetlm.io.logs import quiet_transformers
from budgetlm.runs.pretrained import is_adapted


class RunExport:
    """Making one converts the model, and refuses what cannot be exported."""

    def __init__(self, folder: Path) -> None:
        self.run = run = runs.load_run(folder)
        objective = run.recipe.language_objective("export")
        self.model, self.spec = run.load_model(), run.recipe.model
        self.converted: AdaptedExport | StockExport | CustomExport
        if is_adapted(run.recipe):
            self.converted = AdaptedExport(run, self.model)
            unpadded = {"vocab_size": id_count(run.tokenizer)}
            self.spec = self.spec.model_copy(update=unpadded)
        else:
            parts = self.spec, objective, self.model.state_dict(), special_ids(run.tokenizer)
            with quiet_transformers():
                self.converted = stock_export(*parts) or CustomExport(*parts)

    def write(self, folder: Path, name: str, onnx: bool) -> Written:
        run, converted, mask = self.run, self.converted, MASK
        architecture, remote_code = converted.architecture, isinstance(converted, CustomExport)
        with quiet_transformers():
            converted.save(folder)
            if not remote_code:
                add_pooler(folder)
            if isinstance(converted, AdaptedExport):
                mask = transformers.AutoTokenizer.from_pretrained(folder).mask_token
            else:
                write_tokenizer(folder, run.tokenizer, self.spec, run.trained_length)
                check_tokenizer(folder, run.tokenizer)
            shift = converted.logit_shift if isinstance(converted, StockExport) else 0.0
            difference = check_model(folder, self.model, self.spec, shift)
        if onnx:
            difference = max(difference, onnx_graph.write_onnx(folder, self.model, self.spec))
        shutil.copyfile(run.folder / runs.RECIPE, folder / runs.RECIPE)
        card = model_card(run, name, architecture, remote_code, mask)
        (folder / "README.md").write_text(card, encoding="utf-8")
        pipeline = "text-generation" if self.spec.causal else "fill-mask"
        return Written(
            architecture, remote_code, pipeline, difference, run.trained_length, run.unfinished
        )
