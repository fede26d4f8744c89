"""One torch-only source file with the part of `budgetlm.model` that a recipe uses.

The definitions are copied as they stand, so an export cannot drift from the code that trained it.
Specs become plain namespaces. Only their annotations need pydantic, and those are not evaluated.
"""

import ast
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator
from importlib.util import resolve_name
from typing import Any

from pydantic import BaseModel

from budgetlm import __version__
from budgetlm.errors import UserError
from budgetlm.model.architecture import ModelSpec
from budgetlm.model.assembly import assemble

_START = f'''"""The model's layers, from budgetlm {__version__} (MIT licence)."""

from __future__ import annotations

from types import SimpleNamespace as Spec'''


def model_source(spec: ModelSpec) -> str:
    """It defines `assemble(spec)`, and `KINDS[slot][kind]` for building that spec from its JSON."""
    bundle, kinds = _Bundle(), defaultdict[str, dict[str, str]](dict)
    for slot, kind, component in _components(spec):
        bundle.add(component.__module__, component.__name__)
        kinds[slot][kind] = component.__name__
    bundle.add(assemble.__module__, assemble.__name__)
    table = "".join(
        f"    {slot!r}: {{{', '.join(f'{kind!r}: {name}' for kind, name in named.items())}}},\n"
        for slot, named in kinds.items()
    )
    imports = "\n".join([_START, *sorted(bundle.imports)])
    return "\n\n\n".join([imports, *bundle.definitions, f"KINDS = {{\n{table}}}\n"])


def _components(value: Any, slot: str = "") -> Iterator[tuple[str, str, type]]:
    if isinstance(value, list):
        for item in value:
            yield from _components(item, slot)
    elif isinstance(value, BaseModel):
        if kind := getattr(value, "kind", None):
            yield slot, kind, type(value)
        for name, inner in value:
            yield from _components(inner, name)


class _Bundle:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._homes = {"Spec": "budgetlm.spec"}

    def add(self, module: str, name: str) -> None:
        """Take a module's top-level name, after all that it uses. Any other name is passed over."""
        source = inspect.getsource(sys.modules[module])
        node = next((n for n in ast.parse(source).body if name in _bound(n)), None)
        if isinstance(node, ast.Import | ast.ImportFrom):
            node.names = [alias for alias in node.names if _name_of(alias) == name]
            if _home(node, module).partition(".")[0] in ("budgetlm", module.partition(".")[0]):
                return self._follow(node, module)
            self.imports.add(ast.unparse(node))
        elif node and name in self._homes:
            if self._homes[name] != module:
                raise UserError(
                    f"{self._homes[name]} and {module} both define {name}, and an export puts "
                    "them in one file. Rename one."
                )
        elif node:
            self._homes |= dict.fromkeys(_bound(node), module)
            for used in dict.fromkeys(_evaluated(node)):
                self.add(module, used)
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            self.definitions.append("\n".join(source.splitlines()[first - 1 : node.end_lineno]))

    def _follow(self, node: ast.Import | ast.ImportFrom, module: str) -> None:
        home, [alias] = _home(node, module), node.names
        if isinstance(node, ast.Import) or alias.asname or f"{home}.{alias.name}" in sys.modules:
            raise UserError(
                f"An export cannot follow `{ast.unparse(node)}` in {module}. Import each class or "
                "function by its own name."
            )
        self.add(home, alias.name)


def _home(node: ast.Import | ast.ImportFrom, module: str) -> str:
    if isinstance(node, ast.Import):
        return node.names[0].name
    return resolve_name("." * node.level + (node.module or ""), sys.modules[module].__package__)


def _name_of(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _bound(node: ast.stmt) -> list[str]:
    match node:
        case ast.Import() | ast.ImportFrom():
            return list(map(_name_of, node.names))
        case ast.ClassDef() | ast.FunctionDef():
            return [node.name]
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            names = target.elts if isinstance(target, ast.Tuple) else [target]
            return [name.id for name in names if isinstance(name, ast.Name)]
    return []


def _evaluated(node: ast.AST) -> Iterator[str]:
    """The names that running a definition may look up."""
    if isinstance(node, ast.Name):
        yield node.id
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from _evaluated(child)
