"""Parquet files, and the Arrow files that `datasets` writes with `save_to_disk`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from budgetlm.data.readers.columns import TableRow, locate
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.textfiles import format_suffix
from budgetlm.errors import UserError


def names(path: Path, encoding: str) -> list[str]:
    with _opened(path) as file:
        schema = pq.read_schema(file) if _is_parquet(path) else pa.ipc.open_stream(file).schema
        return list(schema.names)


def rows(path: Path, columns: Sequence[str], encoding: str, skipped: Skipped) -> Iterator[TableRow]:
    found = names(path, encoding)
    wanted = [found[place] for place in locate(path, columns, found)]
    number = 0
    with _opened(path) as file:
        if _is_parquet(path):
            # Buffered reads keep a huge row group from being loaded whole.
            table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            batches = table.iter_batches(256, columns=sorted(set(wanted)), use_threads=False)
        else:
            batches = pa.ipc.open_stream(file)
        for batch in batches:
            for cells in zip(*(texts(path, batch, name) for name in wanted), strict=True):
                number += 1
                yield TableRow(number, cells)


def _is_parquet(path: Path) -> bool:
    return format_suffix(path) == ".parquet"


def texts(path: Path | str, batch: pa.RecordBatch | pa.Table, name: str) -> list[str]:
    """Return a column's cells as text. A missing value is empty."""
    column = batch.column(name)
    try:
        return [cell or "" for cell in column.cast(pa.large_string()).to_pylist()]
    except (pa.ArrowException, UnicodeError):
        raise UserError(
            f"{path}: column {name!r} holds {column.type}, not UTF-8 text. Choose another column."
        ) from None


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or incomplete ({error})"
        raise UserError(f"Cannot read {path}: {cause}.") from None
