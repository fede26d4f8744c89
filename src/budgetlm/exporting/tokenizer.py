"""A run's tokenizer as transformers expects one."""

import json
from pathlib import Path
from typing import Any

import transformers
from tokenizers import AddedToken, Tokenizer

from budgetlm.data.tokenizer import CLS, MASK, PAD, SEP, reading_masks
from budgetlm.model.architecture import ModelSpec

# transformers 5 writes a name that 4 does not know. Both know this one.
_GENERAL = "PreTrainedTokenizerFast"


def write_tokenizer(folder: Path, tokenizer: Tokenizer, spec: ModelSpec, length: int) -> None:
    described = json.loads(reading_masks(tokenizer).to_str())
    if name := _class_with_prefix_option(described):
        for step in described["post_processor"].get("processors", ()):
            if step["type"] == "ByteLevel":  # or it would trim a letter for a space that was added
                step["add_prefix_space"] = True
    mask = AddedToken(MASK, lstrip=True, normalized=False, special=True)
    marks = {"pad_token": PAD, "cls_token": CLS, "sep_token": SEP, "mask_token": mask}
    copy = Tokenizer.from_str(json.dumps(described))
    save_tokenizer(folder, copy, length, spec.embedding.reads_segments, **marks)
    if name:
        unused = dict.fromkeys(("unk_token", "bos_token", "eos_token"))
        _change_settings(folder, tokenizer_class=name, add_prefix_space=False, **unused)


def save_tokenizer(
    folder: Path, tokenizer: Tokenizer, length: int, segments: bool, **options: Any
) -> None:
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        model_max_length=length,
        model_input_names=["input_ids", *["token_type_ids"] * segments, "attention_mask"],
        **options,
    ).save_pretrained(folder)
    _change_settings(folder, tokenizer_class=_GENERAL)


def _class_with_prefix_option(described: dict[str, Any]) -> str | None:
    """Name the class for a tokenizer like RoBERTa's. The general one ignores `add_prefix_space`."""
    match described:
        case {
            "pre_tokenizer": {"type": "ByteLevel", "use_regex": True},
            "model": {"type": "BPE", "ignore_merges": False},
            "normalizer": None,  # GPTNeoXTokenizer has one, but drops [CLS] and [SEP]
        }:
            return "GPT2Tokenizer"
    return None


def _change_settings(folder: Path, **changes: Any) -> None:
    path = folder / "tokenizer_config.json"
    settings = json.loads(path.read_bytes()) | changes
    path.write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
