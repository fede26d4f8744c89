"""Parameters and arithmetic, counted on a model that allocates nothing."""

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from budgetlm.model.architecture import ModelSpec
from budgetlm.model.assembly import scaled
from budgetlm.model.detection import DetectingModel
from budgetlm.model.encoder import LanguageModel
from budgetlm.model.flops import idle, macs_per_token, size
from budgetlm.spec import Spec


class Params(Spec):
    total: int
    non_embedding: int
    """All but the embedding, the positions, the head and any generator."""
    active: int
    """Those that one token passes through. Less than `total` only with sparse layers."""


class _WithoutInit(TorchFunctionMode):
    """Drawing random meta tensors imports torch's compiler, which takes seconds."""

    def __torch_function__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        kwargs = kwargs or {}
        if getattr(func, "__module__", None) == nn.init.__name__:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


def build_empty(spec: ModelSpec) -> LanguageModel:
    with torch.device("meta"), _WithoutInit():
        return spec.build()


def count_params(spec: ModelSpec) -> Params:
    model = build_empty(spec)
    total, body = size(model), size(model.encoder.stack) + size(model.encoder.final)
    return Params(total=total, non_embedding=body, active=total - idle(model))


def training_flops_per_token(
    spec: ModelSpec, predicted_share: float, columns: int | None = None
) -> float:
    """Matrix FLOPs of a forward and backward pass (Kaplan et al., arXiv:2001.08361, table 1).

    Attention is counted in full, and the head only at predicted positions, over `columns` tokens.
    Work that `sparse_last` skips is not counted.
    """

    def passing(stack: nn.Module, share: float, predicted: float) -> float:
        whole = macs_per_token(stack, spec.length)
        if not getattr(stack, "sparse_last", False):
            return whole
        keys_and_values = 2 * scaled(spec.width, share) * scaled(spec.heads, share) * spec.head_dim
        return whole - (1 - predicted) * max(0, whole / spec.depth - keys_and_values)

    model = build_empty(spec)
    embedding, sampled = model.encoder.embedding, (columns or spec.vocab_size) / spec.vocab_size
    head = predicted_share * model.head.products(embedding.table, sampled)
    front = macs_per_token(embedding, spec.length)
    if spec.generator is None:
        return 6 * (front + passing(model.encoder.stack, 1.0, predicted_share) + head)
    assert isinstance(model, DetectingModel)
    generator = passing(model.generator.stack, spec.generator.share, predicted_share)
    generator += size(model.generator.narrow) + predicted_share * size(model.generator.widen)
    detection = passing(model.encoder.stack, 1.0, 1.0) + size(model.detector)
    return 6 * (2 * front + generator + head + detection)
