"""The state of a fine-tuning that is under way, so that a long task survives being killed."""

import logging
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from budgetlm.errors import first_line
from budgetlm.io.files import replacing
from budgetlm.runtime.trials import Outcome
from budgetlm.spec import Stored

log = logging.getLogger(__name__)

UNFINISHED = "unfinished"
"""The folder, among the results, that holds the checkpoints."""


class Position(Stored):
    """What a checkpoint holds besides its tensors."""

    steps: int
    seconds: float
    """The time that those steps took."""
    path: str
    outcomes: list[Outcome]
    most_tokens: int | None
    """How many tokens fit at once, if memory has run out."""


@dataclass(frozen=True)
class Checkpoint:
    """One file, which each save replaces. Without it the work is only done again."""

    file: Path
    every_s: float
    now: Callable[[], float] = time.monotonic

    def load(self) -> tuple[Position, dict[str, Tensor]] | None:
        if not self.file.exists():
            return None
        try:
            with safe_open(self.file, "pt") as opened:
                notes = opened.metadata() or {}
                position = Position.model_validate_json(notes["position"])
                names = opened.keys()
                # Copies, since Windows cannot replace a file that is still mapped.
                tensors = {name: opened.get_tensor(name).clone() for name in names}
            if "checksum" in notes and notes["checksum"] != _checksum(tensors):
                raise ValueError("its checksum differs")
            return position, tensors
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            log.warning(
                "%s is damaged (%s), so its seed starts again.", self.file, first_line(error)
            )
            return None

    def save(self, position: Position, tensors: Mapping[str, Tensor]) -> None:
        try:
            self.file.parent.mkdir(exist_ok=True)
            with replacing(self.file) as partial:
                packed = {name: tensor.contiguous() for name, tensor in tensors.items()}
                notes = {"position": position.model_dump_json(), "checksum": _checksum(packed)}
                save_file(packed, partial, notes)
        except (OSError, SafetensorError) as error:
            log.warning("Cannot write %s (%s). Going on without it.", self.file, first_line(error))


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    value = 0
    for name in sorted(tensors):
        as_bytes = tensors[name].detach().cpu().flatten().view(torch.uint8)
        value = zlib.crc32(as_bytes.numpy().data, value)
    return f"{value:08x}"


def remove_checkpoints(folder: Path, key: str) -> None:
    """Remove a finished seed's checkpoints, with any that a kill left half written."""
    for file in folder.glob(f"*{key}*"):
        file.unlink(missing_ok=True)
    with suppress(OSError):  # it is missing, or holds another evaluation's
        folder.rmdir()
