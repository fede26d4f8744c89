"""A run's tokenizer as transformers expects one."""

import json
from pathlib import Path

import transformers
from tokenizers import AddedToken, Tokenizer, pre_tokenizers

from budgetlm.data.tokenizer import CLS, MASK, PAD, SEP, opening_space
from budgetlm.model.architecture import ModelSpec


def write_tokenizer(folder: Path, tokenizer: Tokenizer, spec: ModelSpec, length: int) -> None:
    copy = Tokenizer.from_str(tokenizer.to_str())
    if getattr(copy.pre_tokenizer, "add_prefix_space", False):
        # ByteLevel would also put a space after each [MASK], so that "[MASK]." read as "[MASK] ."
        copy.pre_tokenizer = pre_tokenizers.Sequence(
            [
                opening_space(),
                pre_tokenizers.ByteLevel(False, use_regex=copy.pre_tokenizer.use_regex),
            ]
        )
    # The token that a mask hides includes the space before it.
    mask = AddedToken(MASK, lstrip=True, normalized=False, special=True)
    copy.add_special_tokens([mask])
    segments = ["token_type_ids"] if spec.embedding.reads_segments else []
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=copy,
        pad_token=PAD,
        cls_token=CLS,
        sep_token=SEP,
        mask_token=mask,
        model_max_length=length,
        model_input_names=["input_ids", *segments, "attention_mask"],
    ).save_pretrained(folder)
    # transformers 5 writes a name that 4 does not know. Both know this one.
    path = folder / "tokenizer_config.json"
    settings = json.loads(path.read_bytes()) | {"tokenizer_class": "PreTrainedTokenizerFast"}
    path.write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
