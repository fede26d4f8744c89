"""A fine-tuned model's tokenizer, which prepares a text for transformers as `predict` does."""

import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, processors

from budgetlm.evaluation.predictor import Predictor
from budgetlm.exporting.tokenizer import save_tokenizer

_STRIP = {"type": "Strip", "strip_left": True, "strip_right": True}
_SPACES = {"type": "Replace", "pattern": {"Regex": r"\s"}, "content": " "}


def write_task_tokenizer(folder: Path, predictor: Predictor, segments: bool) -> None:
    saved, original = predictor.task, predictor.adapter.tokenizer
    described = json.loads(original.to_str()) | {"truncation": None}
    is_pooled = predictor.adapter.strips
    steps = [_STRIP if is_pooled else _SPACES, described["normalizer"]]
    described["normalizer"] = {"type": "Sequence", "normalizers": [s for s in steps if s]}
    match described["pre_tokenizer"]:
        case {"pretokenizers": [{"prepend_scheme": "first"} as step, *_]}:
            step["prepend_scheme"] = "always"  # "first" does nothing once a start is stripped
    if not is_pooled:
        _trim_offsets(described)
    tokenizer = Tokenizer.from_str(json.dumps(described))
    if is_pooled and (saved.settings.always_pairs or not saved.settings.segment_ids):
        tokenizer.post_processor = _template(predictor)
    marks = {"pad_token": original.id_to_token(saved.pad_id)}
    if unknown := getattr(original.model, "unk_token", None):
        marks["unk_token"] = unknown
    save_tokenizer(
        folder, tokenizer, saved.max_length, segments, split_special_tokens=True, **marks
    )


def _trim_offsets(described: dict[str, Any]) -> None:
    """Leave the space before a word out of its span, as the first of our tokenizers does not."""
    if (described["pre_tokenizer"] or {}).get("type") != "ByteLevel":
        return
    if (last := described["post_processor"]) and last["type"] == "TemplateProcessing":
        trimming = described["pre_tokenizer"] | {"trim_offsets": True}
        described["post_processor"] = {"type": "Sequence", "processors": [trimming, last]}


def _template(predictor: Predictor) -> processors.PostProcessor:
    """Lay a text out as a protocol did that has no segments, or gives every text a second."""
    tokenizer, settings = predictor.adapter.tokenizer, predictor.task.settings
    layouts, special = [], dict[str, int]()
    for texts in ("a", "") if settings.always_pairs else ("a",), ("a", "a"):
        encoded, parts = tokenizer.encode(*texts), dict[object, str]()
        for place, text in enumerate(encoded.sequence_ids):
            name = encoded.tokens[place] if text is None else f"${'AB'[text]}"
            special |= {name: encoded.ids[place]} if text is None else {}
            segment = encoded.type_ids[place] * settings.segment_ids
            parts[place if text is None else name] = f"{name}:{segment}"
        layouts.append(list(parts.values()))
    return processors.TemplateProcessing(layouts[0], layouts[1], list(special.items()))
