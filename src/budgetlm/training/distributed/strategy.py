"""Lightning's DDP strategy, for a process group that is already connected."""

from typing import Any

import torch
import torch.distributed as dist
from lightning.fabric.plugins.environments import LightningEnvironment
from torch import Tensor, nn

from budgetlm.runtime.private_apis import ddp_without_wrapper
from budgetlm.training.distributed.process_group import ProcessGroup


class _OneDeviceNodes(LightningEnvironment):
    """Each process has chosen its device, so to Lightning it is a node with one device."""

    def __init__(self, group: ProcessGroup) -> None:
        super().__init__()
        self._rank = group.rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self._rank

    def teardown(self) -> None:
        """The parent class would delete the launcher's WORLD_SIZE."""


def trainer_options(group: ProcessGroup) -> dict[str, Any]:
    """Return the `Trainer` options for a group whose processes are already connected.

    Torch's DDP wrapper is left out, since it reduces during the last backward pass. Without it, a
    rank can have no sequences in a step, or run out of memory and start its share again, and leave
    no other rank in a half-finished reduction. `sum_over_ranks` does the wrapper's work.
    """
    if group.size == 1:
        return {}
    return {
        "strategy": ddp_without_wrapper(),
        "num_nodes": group.size,
        "plugins": [_OneDeviceNodes(group)],
        "use_distributed_sampler": False,
    }


def sum_over_ranks(model: nn.Module, loss: Tensor) -> None:
    """Replace the gradients and the loss by their sums, in one transfer."""
    for parameter in model.parameters():
        if parameter.grad is None and parameter.requires_grad:
            parameter.grad = torch.zeros_like(parameter)
    tensors = [loss, *(p.grad for p in model.parameters() if p.grad is not None)]
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    dist.all_reduce(flat)
    for tensor, summed in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(summed.view_as(tensor))
