"""A hash of the code that makes a score, so that no stored work outlives a change to it."""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path

import budgetlm
from budgetlm.io.files import content_hash
from budgetlm.spec import Spec

HOME = Path(budgetlm.__file__).parent
OURS = ("evaluation", "model", "objective", "data/tokenizer.py")
ONLY_REPORTING = {
    f"evaluation/{name}.py" for name in ("estimate", "progress", "table", "diagnosis_text")
}
LIBRARIES = ("tokenizers", "torch", "transformers")
_NOT_PLUG_INS = {"budgetlm", "pydantic", *LIBRARIES, *sys.stdlib_module_names}


def code_hash(classes: Iterable[type] = ()) -> str:
    """Hash our source, the libraries' versions, and the source of any plug-in among `classes`."""
    modules = {base.__module__ for each in classes for base in each.__mro__}
    foreign = sorted(name for name in modules if name.partition(".")[0] not in _NOT_PLUG_INS)
    return content_hash([_our_hash(), *map(_plug_in_hash, foreign)])


def spec_classes(value: object) -> Iterator[type]:
    """Yield the class of a spec, and of every spec inside it."""
    if isinstance(value, Spec):
        yield type(value)
        value = [inner for _, inner in value]
    if isinstance(value, list | tuple):
        for inner in value:
            yield from spec_classes(inner)


# Both are cached, since a process goes on with the code that it imported.
@cache
def _our_hash() -> str:
    files = {file for part in OURS for file in _sources(HOME / part)}
    files -= {HOME / name for name in ONLY_REPORTING}
    return content_hash([_hash_of(files), *map(version, LIBRARIES)])


@cache
def _plug_in_hash(name: str) -> str:
    """Hash a module, with the rest of its folder if it is part of a package."""
    module = sys.modules.get(name)
    if not (file := getattr(module, "__file__", None)):
        return name  # such as a notebook
    is_packaged = "." in name or hasattr(module, "__path__")
    return _hash_of(_sources(Path(file).parent if is_packaged else Path(file)))


def _sources(path: Path) -> list[Path]:
    return [file for file in (path, *path.rglob("*.py")) if file.is_file()]


def _hash_of(files: Iterable[Path]) -> str:
    # Neither the folder nor Windows' line ends count, so work can move between machines.
    texts = (file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    return content_hash(sorted(hashlib.sha256(text).hexdigest() for text in texts))
