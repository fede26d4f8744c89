"""Made-up tasks that a tiny model learns in seconds, and tiny transformers models."""

import csv
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from budgetlm.evaluation.tasks.suites import SUITES
from tiny import PAIRS, PRECISION, SEED

COLOURS = ["red", "blue", "green"]
THINGS = ["apple", "sky", "grass", "night", "snow", "sun", "stone", "bread"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "The", "the", "is", "near", ".", *COLOURS, *THINGS]
WORDS.append("[MASK]")
FAST = {"protocol": "quick", "seeds": 1, "epochs": 3, "lr": 5e-3, "batch_size": 16, "device": "cpu"}
FAST["precision"] = PRECISION
# For a test that needs a task well learned: fewer steps at a higher rate depend on the seed.
THOROUGH = FAST | {"epochs": 10, "lr": 3e-3}
ONE_PASS = FAST | {"epochs": 1}
GLUE_COLUMNS = {
    "cola": ["sentence"],
    "sst2": ["sentence"],
    "qqp": ["question1", "question2"],
    "mnli": ["premise", "hypothesis"],
    "ax": ["premise", "hypothesis"],
    "qnli": ["question", "sentence"],
}


def sentences(count, classes=2, seed=0):
    """Texts of several lengths, each labelled by its colour."""
    rng = random.Random(seed)
    for number in range(count):
        label = number % classes
        rest = " near the ".join(rng.choices(THINGS, k=rng.randint(2, 4)))
        yield f"The {COLOURS[label]} {rest} .", label


def glue_rows(name, count, classes, seed=0):
    first, *second = GLUE_COLUMNS.get(name, ["sentence1", "sentence2"])
    return [
        {first: text, **dict.fromkeys(second, "The sun ."), "idx": index}
        | {"label": 2.5 * label if name == "stsb" else label}
        for index, (text, label) in enumerate(sentences(count, classes or 3, seed))
    ]


def write_split(folder, split, rows):
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / f"{split}-00000-of-00001.parquet")


def write_glue(root):
    for task in SUITES["glue"].tasks:
        folder, classes = root / task.name, len(task.classes)
        write_split(folder, "train", glue_rows(task.name, 96, classes))
        for seed, split in enumerate(task.scored, 1):
            write_split(folder, split.name, glue_rows(task.name, 24, classes, seed))
        for split in task.tests:
            hidden = [row | {"label": -1} for row in glue_rows(task.name, 6, classes, 3)]
            write_split(folder, split.name, hidden)
    write_split(root / "ax", "test", [row | {"label": -1} for row in glue_rows("ax", 6, 3)])
    return root


def conllu_text(count, seed):
    """Each word's tags follow from the word itself."""
    tags = {"The": "DET det", "the": "DET det", "near": "ADP case", ".": "PUNCT punct"}
    tags |= dict.fromkeys(COLOURS, "ADJ amod") | dict.fromkeys(THINGS, "NOUN nmod:thing")
    lines = []
    for text, _ in sentences(count, 3, seed):
        lines += [f"# text = {text}", "1-2\tBoth" + "\t_" * 8]
        for number, word in enumerate(text.split(), 1):
            upos, deprel = tags[word].split()
            lines.append(f"{number}\t{word}\t_\t{upos}\t_\t_\t0\t{deprel}\t_\t_")
        lines.append("")
    return "\n".join(lines) + "\n"


def write_small(root):
    """The suite `small`. Its acceptable sentences are those of the tiny corpus."""
    write_glue(root / "glue")
    (root / "ud_ewt").mkdir()
    for seed, (split, count) in enumerate((("train", 96), ("dev", 24))):
        (root / "ud_ewt" / f"en_ewt-ud-{split}.conllu").write_text(conllu_text(count, seed))
    text = "The {} {} is near the grey stone."
    for term, first in (("binding", 0), ("s-selection", 0), ("ellipsis", 500)):
        rows = [
            {
                "sentence_good": text.format(colour, thing),
                "sentence_bad": text.format(thing, colour)
                if term == "binding"
                else text.format(colour, PAIRS[number - 1][1]),
                "linguistics_term": term,
                "pair_id": first + number,
            }
            for number, (colour, thing) in enumerate(PAIRS)
        ]
        write_split(root / "blimp" / term, "train", rows)
    return root


def questions(count, seed, filler=12):
    """The answer is the one colour in a passage that is longer than a window."""
    rng = random.Random(seed)
    for _ in range(count):
        words, at = rng.choices(THINGS, k=filler), rng.randrange(filler)
        words[at] = rng.choice(COLOURS)
        starts = [len(" ".join([*words[:index], ""])) for index in range(filler)]
        yield words, starts, at


def squad_rows(count, seed=0):
    return [
        {
            "question": "near",
            "context": " ".join(words),
            "answers": {"text": [words[at]], "answer_start": [starts[at]]},
        }
        for words, starts, at in questions(count, seed)
    ]


def superglue_rows(name, count, seed):
    if name == "record":
        return [
            {
                "query": "near",
                "passage": " ".join(words),
                "entity_spans": {"text": words, "start": starts},
                "answers": [words[at]],
            }
            for words, starts, at in questions(count, seed)
        ]
    makers = {
        "boolq": lambda text, n: {"question": "is", "passage": text},
        "copa": lambda text, n: (
            {"premise": "The", "question": "cause", "choice1": text}
            | {"choice2": "The red sun ." if n % 2 else "The blue sun ."}
        ),
        "multirc": lambda text, n: (
            {"paragraph": "The sun .", "question": "is", "answer": text}
            | {"idx": {"paragraph": 0, "question": n // 2, "answer": n}}
        ),
        "wic": lambda text, n: (
            {"sentence1": text, "sentence2": "The sun ."}
            | {"start1": 0, "end1": 3, "start2": 0, "end2": 3}
        ),
        "wsc": lambda text, n: {"text": text, "span1_text": "sun", "span2_index": 2},
    }
    make = makers.get(name, lambda text, n: {"premise": text, "hypothesis": "The sun ."})
    labelled = sentences(count, 3 if name == "cb" else 2, seed)
    return [make(text, n) | {"label": label} for n, (text, label) in enumerate(labelled)]


def write_table(path, rows, header=("text", "label"), **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


def tagged(count, seed=0):
    """Sentences as words and tags. A colour and the "apple" after it are an entity."""
    for number, (text, _) in enumerate(sentences(count, 3, seed)):
        before, words = ["The", "sun", "is"][: number % 4], text.replace("apple", "sky").split()
        words[2] = "apple"
        tags = ["O"] * (len(before) + 1) + ["B-THING", "I-THING"] + ["O"] * (len(words) - 3)
        yield before + words, tags


def write_conll(path, rows, between="\t"):
    lines = ("".join(f"{w}{between}{t}\n" for w, t in zip(*row, strict=True)) for row in rows)
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def with_two_labels(count, seed=0):
    """Each text's labels are its colour, and `sunny` if it has the sun."""
    for text, label in sentences(count, 3, seed):
        yield text, [COLOURS[label], *["sunny"] * (" sun " in text)]


def word_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({w: n for n, w in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    return tokenizer


def save_model(folder, kind="bert", auto="AutoModel", **settings):
    transformers = pytest.importorskip("transformers")  # which the GPU check does not need
    sizes = {
        "vocab_size": 64,
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "max_position_embeddings": 40,
        "pad_token_id": 0,
        "initializer_range": 0.1,
    }
    torch.manual_seed(SEED)
    config = transformers.AutoConfig.for_model(kind, **sizes | settings)
    getattr(transformers, auto).from_config(config).save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=word_tokenizer(),
        pad_token="[PAD]",
        cls_token="[CLS]",
        mask_token=None if kind == "gpt2" else "[MASK]",
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    ).save_pretrained(folder)
    return folder
