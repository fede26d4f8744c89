"""Parquet files, and the Arrow files that `datasets` writes with `save_to_disk`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import RawIOBase
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from budgetlm.data.readers.columns import TableRow, WholeTable, locate
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.textfiles import format_suffix
from budgetlm.errors import UserError


def names(path: Path, encoding: str) -> list[str]:
    return list(_schema(path).names)


def _schema(path: Path) -> pa.Schema:
    with _opened(path) as file:
        return pq.read_schema(file) if _is_parquet(path) else pa.ipc.open_stream(file).schema


def class_names(path: Path, column: str) -> dict[str, str]:
    """Return the name of each number in a column of lists, if `datasets` stored any."""
    try:
        feature = json.loads(_schema(path).metadata[b"huggingface"])["info"]["features"][column]
        feature = feature[0] if isinstance(feature, list) else feature["feature"]
        return {str(number): str(name) for number, name in enumerate(feature["names"])}
    except (LookupError, TypeError, ValueError):
        return {}


def whole(path: Path, columns: Sequence[str], encoding: str, skipped: Skipped) -> WholeTable:
    def found() -> Iterator[Sequence[Any]]:
        with _opened(path) as file:
            is_parquet = _is_parquet(path)
            for batch in (
                open_parquet(file).iter_batches(256) if is_parquet else pa.ipc.open_stream(file)
            ):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    return WholeTable(names(path, encoding), enumerate(map(list, found()), 1))


def rows(
    path: Path, columns: Sequence[str], encoding: str, skipped: Skipped, first: int = 0
) -> Iterator[TableRow]:
    """Yield the rows after the first `first`."""
    found = names(path, encoding)
    wanted = [found[place] for place in locate(path, columns, found)]
    number = first
    with _opened(path) as file:
        if _is_parquet(path):
            batches = parquet_batches(open_parquet(file), sorted(set(wanted)), first, 256)
        else:
            batches = after(pa.ipc.open_stream(file), first)
        for batch in batches:
            for cells in zip(*(texts(path, batch, name) for name in wanted), strict=True):
                number += 1
                yield TableRow(number, cells)


def row_count(path: Path) -> int:
    """Count a parquet file's rows without reading them."""
    with _opened(path) as file:
        return int(pq.read_metadata(file).num_rows)


def open_parquet(file: BinaryIO | RawIOBase) -> pq.ParquetFile:
    # Buffered reads keep a huge row group from being loaded whole.
    return pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


def row_groups_from(table: pq.ParquetFile, first: int) -> tuple[range, int]:
    """Return the row groups that hold the rows from `first`, and the rows in them before that."""
    count = table.num_row_groups
    for group in range(count):
        if first < (size := table.metadata.row_group(group).num_rows):
            return range(group, count), first
        first -= size
    return range(0), 0


def parquet_batches(
    table: pq.ParquetFile, columns: list[str], first: int, size: int
) -> Iterator[pa.RecordBatch]:
    """Yield the rows from `first` in batches, without reading the row groups before it."""
    groups, rest = row_groups_from(table, first)
    if groups:
        yield from after(table.iter_batches(size, list(groups), columns, use_threads=False), rest)


def after(batches: Iterable[pa.RecordBatch], skip: int) -> Iterator[pa.RecordBatch]:
    """Leave out the first `skip` rows of some batches or tables."""
    for batch in batches:
        if skip < len(batch):
            yield batch.slice(skip)
        skip = max(0, skip - len(batch))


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
    except (OSError, pa.ArrowException, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or incomplete ({error})"
        raise UserError(f"Cannot read {path}: {cause}.") from None
