"""Fit the micro-batch to memory."""

import math

import torch
from torch import Tensor

from budgetlm.errors import UserError
from budgetlm.model.counting import Params
from budgetlm.model.encoder import LanguageModel
from budgetlm.recipe import Recipe
from budgetlm.recipe.sizing import STATE_BYTES_PER_PARAM
from budgetlm.runtime.hardware import Hardware
from budgetlm.training.batches import Batches

USABLE_SHARE = 0.85
# What the backward pass adds to the saved activations: a guess, with halving behind it.
WORKING_ROOM = 1.5
MOST_TOKENS = {"cpu": 2048, "cuda": 65_536}
"""Beyond this a pass gets no faster."""


def is_out_of_memory(error: BaseException) -> bool:
    on_cpu = "DefaultCPUAllocator" in str(error) or "std::bad_alloc" in str(error)
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or on_cpu


def too_large(hardware: Hardware) -> UserError:
    return UserError(
        f"The model does not fit in the {hardware.free_bytes() / 1e9:.1f} GB that are free on "
        f"{hardware.name}. Close other programs, or shrink it with --set model.width=... or "
        "--set model.depth=..."
    )


def require_room(params: Params, hardware: Hardware) -> None:
    if params.total * STATE_BYTES_PER_PARAM > hardware.free_bytes():
        raise too_large(hardware)


def fit_micro_batch(
    model: LanguageModel,
    stream: Batches,
    hardware: Hardware,
    ranks: int,
    compiled: bool,
    share: float = USABLE_SHARE,
) -> int:
    """Rows in a pass that takes this share of free memory. `model` is on its device already."""
    recipe, free = stream.recipe, hardware.free_bytes() / (1 if hardware.is_gpu else ranks)
    if recipe.batch.micro is not None:
        return min(recipe.batch.micro, math.ceil(recipe.batch.size / ranks))
    to_come = sum(
        p.numel() * (STATE_BYTES_PER_PARAM - p.element_size()) for p in model.parameters()
    )
    fits = int((share * free - to_come) / bytes_per_row(model, stream, hardware))
    return micro_rows(recipe, fits, hardware.is_gpu, ranks, compiled)


def micro_rows(recipe: Recipe, fits: int, is_gpu: bool, ranks: int, compiled: bool) -> int:
    """Equal passes of at most `fits` rows."""
    # Compiled code pads every pass to one shape, so that shape follows the smallest batch.
    rows = math.ceil((recipe.batch.rows(0.0) if compiled else recipe.batch.size) / ranks)
    most = max(1, min(fits, MOST_TOKENS["cuda" if is_gpu else "cpu"] // recipe.model.length))
    return math.ceil(rows / math.ceil(rows / most))


def bytes_per_row(model: LanguageModel, stream: Batches, hardware: Hardware) -> float:
    one, two = (_saved_bytes(model, stream, hardware, rows) for rows in (1, 2))
    return WORKING_ROOM * (two - one)


def _saved_bytes(model: LanguageModel, stream: Batches, hardware: Hardware, rows: int) -> int:
    """What a forward pass keeps for the backward pass. It can be counted on any device."""
    storages: dict[int, torch.UntypedStorage] = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    inputs = stream.inputs(range(rows), 0.0, rows).to(hardware.device)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda kept: kept), hardware.autocast():
        stream.recipe.objective.losses(model, inputs)
    return sum(storage.nbytes() for storage in storages.values())
