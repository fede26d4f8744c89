"""Write a fine-tuned model for transformers, and check it against what `predict` computes."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from budgetlm.errors import UserError
from budgetlm.evaluation import saved
from budgetlm.evaluation.finetune.batches import collate
from budgetlm.evaluation.kinds.tagging import marks_pieces
from budgetlm.evaluation.predictor import Predictor
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.exporting import onnx_graph
from budgetlm.exporting.checks import NamedLogits, difference_of, mismatch
from budgetlm.exporting.model_card import task_card
from budgetlm.exporting.task_classes import write_model
from budgetlm.exporting.task_head import SEQUENCE, TaskHead
from budgetlm.exporting.task_tokenizer import write_task_tokenizer
from budgetlm.exporting.written import Written
from budgetlm.io.logs import quiet_transformers

_TEXTS = (" Zoë's 3.14\ttests,\n(naïve) ", "No", "It is [SEP] near the sea.", "日本語 Привет")


class TaskExport:
    """Making one loads the model, and refuses what cannot be exported."""

    def __init__(self, folder: Path, trust_remote_code: bool) -> None:
        if saved.read_task(folder).collapsed:
            raise UserError(
                f"{folder} collapsed in fine-tuning: it gives every row the same answer. Fine-tune "
                "it again with more --epochs, --class-weights or another --lr."
            )
        self.predictor = Predictor(folder, device="cpu", trust_remote_code=trust_remote_code)
        self.predictor.adapter.windows = False  # transformers reads a long text's start
        self.predictor.model.eval()
        self.head = TaskHead.of(self.predictor)

    def write(self, folder: Path, name: str, onnx: bool) -> Written:
        task, trust = self.predictor.task, {"trust_remote_code": True}
        auto = getattr(transformers, f"AutoModelFor{self.head.task}")
        with quiet_transformers():
            write_model(folder, self.predictor, self.head)
            model = auto.from_pretrained(folder, **trust)
            segments = self._reads_segments(model)
            write_task_tokenizer(folder, self.predictor, segments)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **trust)
        check = partial(self._check, tokenizer)
        difference = check("model", lambda inputs: model(**inputs).logits)
        if onnx:
            graph = onnx_graph.write_task_onnx(folder, model, segments, task.max_length)
            difference = max(difference, check("ONNX graph", graph))
        remote_code = any(folder.glob("*.py"))
        written = Written(
            type(model).__name__, remote_code, self.head.pipeline, difference, task.max_length
        )
        card = task_card(task, name, written, marks_pieces(self.predictor.adapter.tokenizer))
        (folder / "README.md").write_text(card, encoding="utf-8")
        return written

    def _reads_segments(self, model: Any) -> bool:
        if model.config.model_type == "budgetlm":
            embedding = model.base_model.encoder.embedding
            return embedding.segments is not None or embedding.alignment is not None
        return self.predictor.task.segments

    @torch.no_grad()
    def _check(self, tokenizer: Any, what: str, exported: NamedLogits) -> float:
        """Compare tokens and logits, for texts alone and padded together."""
        task, adapter = self.predictor.task, self.predictor.adapter
        is_pooled = self.head.task == SEQUENCE
        texts = [*_TEXTS, "a few more words " * task.max_length] if is_pooled else [*_TEXTS]
        columns = [texts, texts[::-1]][: len(task.text_columns)]
        tidy = str.strip if adapter.strips else str
        options = {"padding": True, "truncation": True, "return_tensors": "pt"}
        padded, largest = exported(dict(tokenizer(*columns, **options))), 0.0
        for number, row in enumerate(zip(*columns, strict=True)):
            # A tagger reads a text in windows, of which the first is what truncation leaves.
            item = adapter.encode([Example(tuple(map(tidy, row)), None)])[0]
            batch, inputs = collate([item], task.pad_id), dict(tokenizer(*row, **options))
            if not torch.equal(inputs["input_ids"], batch.ids):
                raise mismatch("tokenizer splits text in another way")
            expected = task.centre + task.scale * self.predictor.model(batch)[0][0]
            for found in exported(inputs)[0], padded[number][: len(expected)]:
                largest = max(largest, difference_of(what, found, expected, least=task.scale))
        return largest
