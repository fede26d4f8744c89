"""The pooler that some of transformers' classifiers expect of a pretrained model."""

from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file


def add_pooler(folder: Path) -> None:
    """Store a new pooler, if the class has one.

    Otherwise each load draws another. peft neither trains nor saves it, so a classifier that was
    fine-tuned with LoRA would not give the same answers twice.
    """
    config = transformers.AutoConfig.from_pretrained(folder)
    if type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        return
    with torch.device("meta"):
        classifier = transformers.AutoModelForSequenceClassification.from_config(config)
    generator = torch.Generator().manual_seed(0)
    pooler = {
        name: torch.randn(weight.shape, generator=generator) * (0.02 if weight.ndim > 1 else 0.0)
        for name, weight in classifier.named_parameters()
        if "pooler" in name.split(".")
    }
    if pooler:
        path = folder / "model.safetensors"
        weights = {name: weight.clone() for name, weight in load_file(path).items()}
        save_file(pooler | weights, path, metadata={"format": "pt"})
