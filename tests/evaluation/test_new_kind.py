"""A kind of task that is defined here alone, and is read, fine-tuned, scored, saved and used."""

import re
from pathlib import Path
from statistics import fmean
from typing import ClassVar

import numpy as np
import pytest
import torch.nn.functional as F
from torch import nn

import budgetlm
from budgetlm import UserError
from budgetlm.evaluation import kinds
from budgetlm.evaluation.finetune.adapter import TaskAdapter, as_sequence, linear
from budgetlm.evaluation.finetune.batches import Item
from budgetlm.evaluation.kinds.base import TaskKind
from budgetlm.evaluation.tasks.custom import load_custom
from budgetlm.evaluation.tasks.custom_files import CustomRows, CustomTask
from budgetlm.evaluation.tasks.data import Rows
from budgetlm.evaluation.tasks.examples import Example
from evaluation import toy


class TokenHead(nn.Module):
    def __init__(self, width, tags):
        super().__init__()
        self.out = linear(width, tags)

    def forward(self, states, attention_mask):
        return self.out(states)


class WordTagAdapter(TaskAdapter):
    """A token's targets are whether it starts a word, and that word's tag."""

    def encode(self, examples):
        items = []
        for index, encoding in enumerate(self.tokenise([each.texts for each in examples])):
            words = re.finditer(r"\S+", examples[index].texts[0])
            starts = [encoding.char_to_token(word.start()) for word in words]
            target = np.zeros((len(encoding), 2), dtype=np.int64)
            target[starts, 0] = 1
            if tags := examples[index].label:
                target[starts, 1] = [self.fitted["tags"].index(tag) for tag in tags]
            items.append(Item(index, (as_sequence(encoding),), target))
        return items

    def head(self, backbone, settings):
        return TokenHead(backbone.width, len(self.fitted["tags"]))

    def loss(self, outputs, batch):
        starts = batch.targets[..., 0] == 1
        return F.cross_entropy(outputs[starts], batch.targets[starts][:, 1])

    def read(self, outputs, batch):
        starts = batch.targets[..., 0] == 1
        return [tags[kept].tolist() for tags, kept in zip(outputs.argmax(-1), starts, strict=True)]

    def answers(self, examples, items, readings):
        return [tuple(self.fitted["tags"][index] for index in reading) for reading in readings]


def all_tags_right(predictions, references):
    return fmean(found == right for found, right in zip(predictions, references, strict=True))


class WordTagKind(TaskKind):
    """Reads `.tagged` files, which have a sentence such as `red/COLOUR sky/O` on each line."""

    name = "word-tags"
    adapter = WordTagAdapter
    metrics: ClassVar = {"all_tags_right": all_tags_right}
    custom_metrics = ("all_tags_right",)

    def read_custom(self, source):
        if source.label_type == "auto" and source.file.suffix != ".tagged":
            return None

        def example(line):
            words, tags = zip(*(word.split("/") for word in line.split()), strict=True)
            return Example((" ".join(words),), tags)

        lines = (path.read_text().splitlines() for path in source.files)
        return CustomRows([Rows([*map(example, each)]) for each in lines])

    def fit(self, task, train, settings):
        return {"tags": sorted({tag for each in train for tag in each.label})}


@pytest.fixture
def registered():
    kinds.register(WordTagKind())
    yield
    kinds.KINDS.pop(WordTagKind.name, None)


@pytest.mark.learns
def test_a_registered_kind_is_read_learnt_scored_saved_and_used(registered, bert, command):
    lines = (
        " ".join(f"{word}/{'COLOUR' if word in toy.COLOURS else 'O'}" for word in text.split())
        for text, _ in toy.sentences(120, 3)
    )
    Path("colours.tagged").write_text("\n".join(lines))
    result = budgetlm.evaluate(bert, data="colours.tagged", save="model", **toy.FAST)
    task = result.tasks["colours"]
    assert (task.metric, task.score, task.split) == ("all_tags_right", 100, "held_out")

    (found,) = budgetlm.predict("model", "The green sky .", out="tags.csv")
    assert found.label == ("O", "COLOUR", "O", "O")
    assert "COLOUR" in Path("tags.csv").read_text(encoding="utf-8")
    code, printed, _ = command("predict", "model", "The green sky .")
    assert (code, printed) == (0, '["O", "COLOUR", "O", "O"]\tThe green sky .\n')

    del kinds.KINDS[WordTagKind.name]
    with pytest.raises(UserError, match="no kind of task called word-tags"):
        budgetlm.predict("model", "The green sky .")


def test_a_kind_leaves_other_files_alone_and_keeps_its_name(registered):
    table = toy.write_table(Path("a.csv"), toy.sentences(40))
    assert load_custom(CustomTask(table)).task.kind_name == "classes"
    with pytest.raises(UserError, match="already a kind of task called word-tags"):
        kinds.register(WordTagKind())
