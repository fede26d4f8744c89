"""Which top-level statements an export copies, passes over and refuses."""

import importlib
import re
import sys

import pytest

from budgetlm import UserError
from budgetlm.exporting.bundle import _Bundle

PARTS = "HALF = 0.5\nTABLE = {'a': 0.5}\nsqrt = 2\n"
REGISTER = "TABLE = {}\ndef register(f):\n    TABLE['a'] = f()\n    return f\n"


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """Bundle a package's function that returns `value`, and run the copy."""

    def copied(statements, value, parts=PARTS):
        (tmp_path / "bundled").mkdir()
        (tmp_path / "bundled" / "parts.py").write_text(parts)
        code = f"{statements}\n\ndef build():\n    return {value}\n"
        (tmp_path / "bundled" / "__init__.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)
        bundle, names = _Bundle(), {}
        bundle.add_object(importlib.import_module("bundled").build)
        bundle.refuse_what_is_left_out()
        assert not any("bundled" in line for line in bundle.imports)
        exec("\n".join([*bundle.imports, *bundle.definitions]), names)
        return names["build"]()

    yield copied
    for name in ("bundled", "bundled.parts"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("statements", "value"),
    [
        ("from bundled.parts import HALF", "HALF"),
        ("from .parts import HALF as HALF", "HALF"),
        ("A = B = 0.25\n(C, [D]) = 0, [0]", "A + B + C + D"),
        ("HALF: float\nHALF = 0.5", "HALF"),
        ("import os.path\nimport os", "len(os.path.sep) / 2"),
        ("try:\n    import absent\nexcept ImportError:\n    absent = None", "0.5"),
        ("NOTES = {}\nNOTES['a'] = 1\n__all__ = []\n__all__ += ['build']", "0.5"),
        ("HALF = 0.5\nif __name__ == '__main__':\n    HALF = print(1)\n    print(2)", "HALF"),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from os import *", "0.5"),
        ("TABLE = {'a': 0.5}\nassert TABLE\nKEYS = [a for a in sorted(TABLE)]", "TABLE['a']"),
    ],
)
def test_what_can_be_copied_or_cannot_matter_is_accepted(copied, statements, value):
    assert copied(statements, value) == 0.5


@pytest.mark.parametrize(
    ("statements", "value", "shown", "line"),
    [
        ("TABLE = {'a': 1.0}\nTABLE['a'] = 2.0", "TABLE", "TABLE['a'] = 2.0", 2),
        ("from .parts import TABLE\nTABLE['b'] = 2.0", "0", "TABLE['b'] = 2.0", 2),
        ("from .parts import TABLE\nT = TABLE\ndel T['a']", "TABLE", "del T['a']", 3),
        ("class A: pass\nA.size = 2", "A", "A.size = 2", 2),
        ("try:\n    import math\nexcept ImportError:\n    pass", "math", "try: import math ...", 1),
        ("HALF = 1\nHALF = 0.5", "HALF", "HALF = 0.5", 2),
        ("HALF = 1\nHALF /= 2", "HALF", "HALF /= 2", 2),
        ("from math import sqrt\ndef sqrt(x): pass", "sqrt", "def sqrt(x): pass", 2),
        (
            "HALF = 1\nfrom .parts import HALF, TABLE",
            "HALF, TABLE",
            "from .parts import HALF, TABLE",
            2,
        ),
        ("if len('a'):\n    HALF = 0.5", "HALF", "if len('a'): HALF = 0.5", 1),
        ("from math import *", "pi", "from math import *", 1),
        ("TABLE = {}\nTABLE.update(a=2)", "TABLE", "TABLE.update(a=2)", 2),
        (f"{REGISTER}@register\ndef half(): pass", "TABLE", "@register def half(): pass", 5),
        (f"{REGISTER}_ = register(int)", "TABLE", "_ = register(int)", 5),
        ("from . import parts", "parts.HALF", "from . import parts", 1),
        ("from .parts import HALF as H", "H", "from .parts import HALF as H", 1),
    ],
)
def test_what_could_matter_is_refused_by_module_line_and_statement(
    copied, statements, value, shown, line
):
    with pytest.raises(UserError, match=re.escape(f"`{shown}` in bundled, line {line},")):
        copied(statements, value)


def test_a_statement_in_an_imported_file_is_refused_too(copied):
    with pytest.raises(UserError, match=r"`HALF \*= 2` in bundled\.parts, line 4"):
        copied("from .parts import HALF", "HALF", PARTS + "HALF *= 2\n")


@pytest.mark.parametrize("statement", ["sqrt = 3", "from math import sqrt"])
def test_two_meanings_of_one_name_are_refused(copied, statement):
    with pytest.raises(UserError, match="both define sqrt"):
        copied(f"{statement}\nfrom .parts import root", "sqrt, root", PARTS + "root = sqrt\n")
