"""A Lightning `Trainer` that says nothing and writes nothing unless asked."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.fabric.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from budgetlm.io.logs import logs_from
from budgetlm.runtime.hardware import Hardware

_CHATTY_LOGGERS = ["lightning.pytorch", "lightning.fabric"]


@contextmanager
def quiet_trainer(hardware: Hardware, **options: Any) -> Iterator[Trainer]:
    """Yield a `Trainer`. Inside the block, its banners and tips are off but its warnings are on."""
    settings: dict[str, Any] = {
        "accelerator": hardware.device.type,
        "devices": [hardware.device.index] if hardware.is_gpu else 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    } | options
    # Left to itself, Lightning would start MPI or requeue a Slurm job if it found either.
    plugins = options.get("plugins", [])
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        settings["plugins"] = [LightningEnvironment(), *plugins]
    with logs_from(logging.WARNING, *_CHATTY_LOGGERS), warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", message=r".*LeafSpec.*")  # Lightning's use of torch
        yield Trainer(**settings)
