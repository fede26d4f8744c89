"""Write pairs for a code search: each function of Python's library, and its docstring's start.

python examples/code_pairs.py pairs.jsonl
"""

import ast
import json
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

LEFT_OUT = {"site-packages", "test", "tests", "idlelib", "lib2to3"}


def pairs() -> Iterator[tuple[str, str]]:
    root = Path(sysconfig.get_path("stdlib"))
    for path in sorted(root.rglob("*.py")):
        if LEFT_OUT.isdisjoint(path.relative_to(root).parts):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.FunctionDef) and (text := ast.get_docstring(node)):
                    node.body, query = node.body[1:], " ".join(text.split("\n\n")[0].split())
                    if node.body and len(query.split()) > 3:
                        yield query, " ".join(ast.unparse(node).split())


if __name__ == "__main__":
    lines = (json.dumps({"query": q, "document": d}) + "\n" for q, d in dict(pairs()).items())
    with Path(sys.argv[1]).open("x", encoding="utf-8") as file:
        file.writelines(lines)
