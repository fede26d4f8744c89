"""transformers' errors while loading a model, as messages that name the fix."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from budgetlm.errors import UserError, first_line
from budgetlm.io.logs import quiet_transformers


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Silence transformers inside the block, and turn its errors into a `UserError`."""
    try:
        with quiet_transformers():
            yield
    except Exception as error:  # transformers and the Hub's client share no narrower class
        cause = first_line(error)
        if "trust_remote_code" in str(error):
            fix = "It brings its own code: add --trust-remote-code if you trust that."
        elif Path(name).is_dir():
            fix = "The folder must hold a run, or a transformers model with its tokenizer."
        else:
            fix = "There is no such folder here. Check the path, or the Hub name and connection."
        raise UserError(f"Cannot load {name} ({cause}). {fix}") from error
