"""Open a user's file as text: compression, encoding, line ends and the size of a record."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from budgetlm.errors import UserError

MAX_RECORD_CHARS = 32_000_000
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd"}


def format_suffix(path: Path) -> str:
    """Return the lower-case extension under any compression: `.csv` for `A.CSV.gz`."""
    if path.suffix.lower() in COMPRESSIONS:
        path = path.with_suffix("")
    return path.suffix.lower()


def codec_name(encoding: str) -> str:
    """Return Python's codec for `encoding`. UTF-8 may start with a byte order mark."""
    try:
        "a".encode(encoding)  # refuses codecs that are not for text, such as hex
    except (LookupError, ValueError):
        raise UserError(
            f"--encoding {encoding} is not an encoding. Try utf-8, utf-16, cp1252 or latin-1."
        ) from None
    name = codecs.lookup(encoding).name
    return "utf-8-sig" if name == "utf-8" else name


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Open a file with every line end as `\\n`. A failure to read it becomes a UserError."""
    codec = codec_name(encoding)
    compression = COMPRESSIONS.get(path.suffix.lower())
    try:
        with path.open("rb") as file:
            stream = pa.CompressedInputStream(file, compression) if compression else file
            with io.TextIOWrapper(stream, encoding=codec) as text:
                yield text
    except UnicodeError:
        raise _wrong_encoding(path, encoding) from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None


def read_blocks(path: Path, encoding: str, size: int = 1 << 16) -> Iterator[str]:
    """Yield a file's text in blocks of `size` characters."""
    with open_text(path, encoding) as text:
        first = True
        while block := text.read(size):
            yield _checked_opening(block, path, encoding) if first else block
            first = False


def read_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield lines with their ends, numbered from 1."""
    with open_text(path, encoding) as text:
        number = 0
        while line := text.readline(MAX_RECORD_CHARS + 1):
            number += 1
            if len(line) > MAX_RECORD_CHARS:
                raise too_long(path, number)
            yield number, _checked_opening(line, path, encoding) if number == 1 else line


def too_long(path: Path, line: int) -> UserError:
    return UserError(
        f"{path}, line {line}: one record is longer than {MAX_RECORD_CHARS:,} characters. "
        "Split it, or save it as a .txt file, which may be of any size."
    )


def _checked_opening(text: str, path: Path, encoding: str) -> str:
    # UTF-16 without a byte order mark, and much binary data, is valid UTF-8 full of NULs.
    if text.count("\0") * 100 > len(text):
        raise _wrong_encoding(path, encoding)
    return text.removeprefix("\ufeff")


def _wrong_encoding(path: Path, encoding: str) -> UserError:
    return UserError(
        f"{path} is not {encoding} text. Save it as UTF-8 or, if all the files share its "
        "encoding, name that with --encoding (such as cp1252, utf-16 or shift_jis)."
    )
