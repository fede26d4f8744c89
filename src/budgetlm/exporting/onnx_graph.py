"""The model as an ONNX graph that takes any batch size and length."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from budgetlm.errors import UserError, first_line
from budgetlm.exporting.checks import NamedLogits, check_logits
from budgetlm.io.logs import logs_from
from budgetlm.model.architecture import ModelSpec
from budgetlm.model.encoder import LanguageModel
from budgetlm.objective.adapted_model import AdaptedModel

FILE = "onnx/model.onnx"
_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
_LARGEST_FILE_BYTES = 2 * 10**9
LONGEST_CHECKED = 2048
"""The graph holds all of attention's weights at once, which takes gigabytes at 8,192 tokens."""


class _Graph(nn.Module):
    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: Tensor, attention_mask: Tensor, segments: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        states = read = self.model.encoder(ids, attention_mask, segments)
        if not self.model.head_reads_encoder:
            read, _ = self.model.states(ids, attention_mask, segments)
        return states, self.model.head(read, self.model.encoder.embedding.table)


class _AdaptedGraph(nn.Module):
    def __init__(self, model: AdaptedModel) -> None:
        super().__init__()
        self.masked_lm = model.masked_lm

    def forward(self, ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        found = self.masked_lm(ids, attention_mask=attention_mask, output_hidden_states=True)
        return found.hidden_states[-1], found.logits


class _TaskGraph(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: Tensor, attention_mask: Tensor, segments: Tensor | None = None
    ) -> Tensor:
        types = {} if segments is None else {"token_type_ids": segments}
        return self.model(input_ids=ids, attention_mask=attention_mask, **types).logits


def write_onnx(folder: Path, model: LanguageModel, spec: ModelSpec) -> float:
    """Write the graph, and return the largest difference between its logits and the model's."""
    graph = _AdaptedGraph(model) if isinstance(model, AdaptedModel) else _Graph(model)
    names = _INPUTS[: 3 if spec.embedding.reads_segments else 2]
    run = _write(folder, graph, names, ["last_hidden_state", "logits"], spec.max_length)

    def logits(ids: Tensor, mask: Tensor) -> Tensor:
        return run(dict(zip(names, (ids, mask, torch.zeros_like(ids)), strict=False)))

    return check_logits("ONNX graph", logits, model, spec, LONGEST_CHECKED)


def write_task_onnx(folder: Path, model: nn.Module, segments: bool, longest: int) -> NamedLogits:
    """Write the graph of a transformers classifier or tagger, and return a way to run it."""
    return _write(folder, _TaskGraph(model), _INPUTS[: 2 + segments], ["logits"], longest)


def _write(
    folder: Path, graph: nn.Module, names: list[str], outputs: list[str], longest: int | None
) -> NamedLogits:
    import onnxruntime

    shape = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=longest)}
    (path := folder / FILE).parent.mkdir()
    with logs_from(logging.ERROR, "torch.onnx"), warnings.catch_warnings(action="ignore"):
        try:
            torch.onnx.export(
                graph.eval(),
                tuple(torch.ones(2, min(7, longest or 7), dtype=torch.int64) for _ in names),
                path,
                input_names=names,
                output_names=outputs,
                dynamic_shapes=(shape,) * len(names),
                external_data=sum(p.nbytes for p in graph.parameters()) > _LARGEST_FILE_BYTES,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = first_line(error.__cause__ or error)
            raise UserError(
                f"torch cannot write this model as ONNX ({cause}). Export it without --onnx."
            ) from None
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda inputs: torch.from_numpy(
        session.run(["logits"], {name: tensor.numpy() for name, tensor in inputs.items()})[0]
    )
