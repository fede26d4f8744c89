"""Read a module's top-level statements: what each defines, uses and may change."""

import ast
from collections.abc import Iterator

_DEFINITIONS = ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef
_NEVER_TRUE = ("TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'")
"""The conditions of blocks that do not run when a module is imported."""


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def defined_by(node: ast.AST) -> list[str]:
    """List the names that an import, a definition or a plain assignment gives a value."""
    match node:
        case ast.Import() | ast.ImportFrom():
            return [bound_name(alias) for alias in node.names if alias.name != "*"]
        case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef():
            return [node.name]
        case ast.Assign() | ast.AnnAssign(value=ast.expr()):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = [part for target in targets for part in ast.walk(target)]
            if not any(isinstance(part, ast.Subscript | ast.Attribute) for part in parts):
                return [part.id for part in parts if isinstance(part, ast.Name)]
    return []


def used_by(node: ast.AST) -> Iterator[str]:
    """Yield the names that running a definition may look up. Annotations are not run."""
    if isinstance(node, ast.Name):
        yield node.id
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from used_by(child)


def first_line_number(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def may_change(statement: ast.stmt, module: ast.Module, names: set[str], tables: set[str]) -> bool:
    """Say whether a top-level statement may change any of `names`, or something beyond its module.

    `tables` holds those of the names that stand for a dict, a list or a set.
    """
    own = {name: node for node in module.body for name in defined_by(node)}

    def fills_table(callee: ast.expr) -> bool:
        function = own.get(_root(callee))
        return isinstance(function, ast.FunctionDef) and not tables.isdisjoint(used_by(function))

    for node in _run_on_import(statement):
        match node:
            case ast.Expr(value=ast.Call()) | ast.alias(name="*"):
                return True
            case ast.Name(ctx=ast.Store() | ast.Del()) if node.id in names:
                return True
            case ast.Subscript() | ast.Attribute() if not isinstance(node.ctx, ast.Load):
                if _root(node) in names or not _makes_new_object(own.get(_root(node))):
                    return True
            case ast.Call() if fills_table(node.func):
                return True
        decorators = getattr(node, "decorator_list", ())
        if names.intersection(defined_by(node)) or any(map(fills_table, decorators)):
            return True
    return False


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    """Walk a statement, without the bodies of definitions and of blocks that do not run."""
    if isinstance(node, ast.AnnAssign) and node.value is None:
        return
    yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, _DEFINITIONS):
        children = [*node.decorator_list]
    elif isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE:
        children = [*node.orelse]
    elif isinstance(node, ast.comprehension):  # Its target is a local name.
        children = [node.iter, *node.ifs]
    for child in children:
        yield from _run_on_import(child)


def _root(node: ast.expr) -> str:
    """Return `a` for `a.b[c](d)`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _makes_new_object(definition: ast.stmt | None) -> bool:
    """Say whether a statement makes a new object, and not another name for an existing one."""
    value = getattr(definition, "value", None)
    return isinstance(definition, _DEFINITIONS) or isinstance(value, ast.Dict | ast.List)
