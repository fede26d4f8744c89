"""The one wording of faults in recipes, studies and stored files."""

from typing import Annotated, Literal

import pytest
from pydantic import Field, ValidationError

from budgetlm.errors import UserError
from budgetlm.io.files import read_stored
from budgetlm.io.validation import MAX_SHOWN, explain
from budgetlm.spec import Count, Spec, Stored


class Square(Spec):
    kind: Literal["square"] = "square"
    side: Count = 1


class Circle(Spec):
    kind: Literal["circle"] = "circle"
    radius: Count = 1


class Pen(Spec):
    sizes: list[Count] = Field(default=[1], min_length=1)


class Paper(Spec):
    size: Count = 4


class Drawing(Stored):
    title: str
    shapes: list[Annotated[Square | Circle, Field(discriminator="kind")]] = Field(default=[])
    pen: Pen = Pen()
    paper: Paper = Paper()
    spares: dict[str, Pen] = Field(default={})
    scale: int | float = 1


def explained(table):
    with pytest.raises(ValidationError) as caught:
        Drawing.model_validate(table)
    return explain(caught.value, Drawing)


@pytest.mark.parametrize(
    ("table", "text"),
    [
        ({}, "title is missing. Add it above the first [table]."),
        ({"titel": "a"}, "there is no key titel. Did you mean title?"),
        ({"schem": 1}, "there is no key schem. Did you mean schema?"),
        ({"side": 1}, "there is no key side. Did you mean shapes.side?"),
        ({"pen": {"size": 1}}, "there is no key pen.size. Did you mean pen.sizes or paper.size?"),
        (
            {"pen": {"title": "a"}},
            "there is no key pen.title. title is a top-level key, so in a file it goes above the "
            "first [table].",
        ),
        ({"pen": 3}, "pen takes a table, not 3. Its keys are: sizes."),
        ({"pen": {"sizes": []}}, "pen.sizes is empty. Give at least one value."),
        ({"shapes": [{}]}, "shapes.kind is missing. Add it."),
        ({"shapes": [{"kind": "circl"}]}, "shapes has no kind circl. Did you mean circle?"),
        (
            {"shapes": [{"kind": "circle", "radus": 1}]},
            "there is no key shapes.radus. Did you mean radius?",
        ),
        (
            {"shapes": [{"kind": "circle"}, {"kind": "square", "side": 0}]},
            "in entry 2 of shapes, shapes.side should be greater than 0, not 0.",
        ),
        ({"spares": 1}, "spares takes a table, not 1. Write it as [spares], below the other keys."),
        (
            {"spares": {"red": {"sises": []}}},
            "there is no key spares.red.sises. Did you mean sizes?",
        ),
        (
            {"scale": "x"},
            "scale should be a valid integer, not 'x'.\nscale should be a valid number, not 'x'.",
        ),
    ],
)
def test_a_fault_is_named_by_the_key_that_a_person_writes(table, text):
    assert explained(table) == text


def test_only_the_first_faults_are_shown():
    assert len(explained(dict.fromkeys("abcdefgh")).splitlines()) == MAX_SHOWN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"schema": 1}', r"damaged \(title is missing\)\. Restore"),
        ('{"schema": 1, "title": 7}', r"damaged \(title should be a valid string, not 7\)"),
        ('{"schema": 2, "new": 7}', "has schema 2, so it was written by a newer budgetlm"),
        ('{"schema": "1"}', "has schema '1', which no budgetlm writes"),
        ("[]", "not JSON with a schema number"),
    ],
)
def test_a_stored_file_is_refused_with_its_first_cause(tmp_path, text, message):
    (tmp_path / "drawing.json").write_text(text)
    with pytest.raises(UserError, match=f"drawing.json.*{message}"):
        read_stored(tmp_path / "drawing.json", Drawing)
