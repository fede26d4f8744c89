"""One torch-only source file with the definitions that a recipe's model uses.

The definitions are copied as they stand, so an export cannot drift from the code that trained it.
Specs become plain namespaces. Only their annotations need pydantic, and those are not evaluated.
"""

import ast
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib.util import resolve_name
from typing import Any

from pydantic import BaseModel

from budgetlm import __version__
from budgetlm.errors import UserError
from budgetlm.exporting.statements import (
    bound_name,
    defined_by,
    first_line_number,
    may_change,
    used_by,
)
from budgetlm.model.architecture import ModelSpec
from budgetlm.model.block import Block
from budgetlm.spec import Spec

_START = f'''"""The model's layers, from budgetlm {__version__} (MIT licence)."""

from __future__ import annotations

from types import SimpleNamespace as Spec'''


def model_source(spec: ModelSpec, assemble: Callable[[ModelSpec], Any]) -> str:
    """Write a module with `ASSEMBLE(spec)`, and `KINDS[slot][kind]` to make that spec from JSON."""
    bundle, kinds = _Bundle(), defaultdict[str, dict[str, str]](dict)
    for slot, kind, component in _components(spec):
        kinds[slot][kind] = bundle.add_object(component)
    bundle.add_object(Block)
    builder = bundle.add_object(assemble)
    bundle.refuse_what_is_left_out()
    table = "".join(
        f"    {slot!r}: {{{', '.join(f'{kind!r}: {name}' for kind, name in named.items())}}},\n"
        for slot, named in kinds.items()
    )
    imports = "\n".join([_START, *sorted(bundle.imports)])
    end = f"ASSEMBLE = {builder}\nKINDS = {{\n{table}}}\n"
    return "\n\n\n".join([imports, *bundle.definitions, end])


def _components(value: Any, slot: str = "") -> Iterator[tuple[str, str, type]]:
    if isinstance(value, list):
        for item in value:
            yield from _components(item, slot)
    elif isinstance(value, BaseModel):
        if kind := getattr(value, "kind", None):
            yield slot, kind, type(value)
        for name, inner in value:
            yield from _components(inner, name)


class _Module:
    """A module's source, and the parts of it that the bundle has taken."""

    def __init__(self, name: str) -> None:
        self.name, self.values = name, vars(sys.modules[name])
        try:
            source = inspect.getsource(sys.modules[name])
        except (OSError, TypeError):
            raise UserError(
                f"An export needs the source of {name}. Install its .py file."
            ) from None
        self.lines, self.tree = source.split("\n"), ast.parse(source)
        self.binding = defaultdict[str, list[ast.stmt]](list)
        for node in self.tree.body:
            for each in defined_by(node):
                self.binding[each].append(node)
        self.wanted: set[str] = set()
        self.taken: set[ast.stmt] = set()

    def statements_for(self, name: str) -> list[ast.stmt]:
        """Find a name's first definition. `import a.b` and `import a.c` together define `a`."""
        found = self.binding[name]
        return found if all(isinstance(node, ast.Import) for node in found) else found[:1]

    def text(self, node: ast.stmt) -> str:
        return "\n".join(self.lines[first_line_number(node) - 1 : node.end_lineno])

    def refusal(self, node: ast.stmt, fix: str) -> UserError:
        lines = self.text(node).split("\n")
        shown = " ".join(line.strip() for line in lines[:2])[:120] + (" ..." if lines[2:] else "")
        return UserError(
            f"An export cannot follow `{shown}` in {self.name}, line {first_line_number(node)}, so "
            f"nothing was written. {fix}"
        )


class _Bundle:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._modules: dict[str, _Module] = {}
        self._owners: dict[str, tuple[str, object]] = {
            "Spec": (Spec.__module__, Spec),
            **dict.fromkeys(("ASSEMBLE", "KINDS"), ("budgetlm", object())),
        }

    def add_object(self, value: Any) -> str:
        """Take a class or a function, and return its name."""
        module, name = value.__module__, getattr(value, "__name__", repr(value))
        if getattr(sys.modules.get(module), name, None) is not value:
            raise UserError(
                f"An export cannot copy {name} of {module}. Define it with `class` or `def`, at "
                "the top level of its module."
            )
        self._add(module, name)
        return name

    def refuse_what_is_left_out(self) -> None:
        """Refuse any statement that was not copied, and that may change what was."""
        for module in self._modules.values():
            names = module.wanted
            tables = {n for n in names if isinstance(module.values.get(n), dict | list | set)}
            for node in module.tree.body:
                own = {name for name in defined_by(node) if node in module.statements_for(name)}
                fillable = set() if node in module.taken else tables
                if may_change(node, module.tree, names - own, fillable):
                    raise module.refusal(
                        node,
                        "It copies only imports, classes, functions and plain assignments, one for "
                        "each name. Move that statement into a function, or into another module.",
                    )

    def _add(self, module_name: str, name: str) -> None:
        """Take a module's top-level name, after all that it uses. Any other name is passed over."""
        if (module_name, name) == (Spec.__module__, "Spec"):
            return
        if module_name not in self._modules:
            self._modules[module_name] = _Module(module_name)
        module = self._modules[module_name]
        if name in module.wanted:
            return
        module.wanted.add(name)
        for node in module.statements_for(name):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    if bound_name(alias) == name:
                        self._import(module, node, alias)
            elif node not in module.taken:
                module.taken.add(node)
                for each in defined_by(node):
                    self._claim(module, each)
                for used in used_by(node):
                    self._add(module_name, used)
                self.definitions.append(module.text(node))

    def _import(self, module: _Module, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> None:
        """Keep an import from a library. Follow one from budgetlm or the module's own package."""
        home, statement = alias.name, f"import {ast.unparse(alias)}"
        if isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            home = resolve_name(relative, module.values["__package__"])
            statement = f"from {home} {statement}"
        if home.partition(".")[0] not in ("budgetlm", module.name.partition(".")[0]):
            self._claim(module, bound_name(alias))
            self.imports.add(statement)
        elif bound_name(alias) != alias.name or inspect.ismodule(module.values.get(alias.name)):
            raise module.refusal(node, "Import each class or function by its own name.")
        else:
            self._add(home, alias.name)

    def _claim(self, module: _Module, name: str) -> None:
        """Reserve a name in the one file. Modules may share it only for the very same object."""
        value = module.values.get(name)
        owner, other = self._owners.setdefault(name, (module.name, value))
        if other is not value:
            raise UserError(
                f"{owner} and {module.name} both define {name}, and an export puts them in one "
                "file. Rename one."
            )
