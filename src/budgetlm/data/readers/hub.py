"""Text on the Hub. As much as is wanted is streamed into the cache, and read as it arrives."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from budgetlm.data.disk import require_space, size_text, token_bytes
from budgetlm.data.progress import Reporter
from budgetlm.data.readers import columnar
from budgetlm.data.readers.bookmark import Bookmark, Documents, read_on
from budgetlm.data.readers.chunks import Chunk, cell_text
from budgetlm.data.readers.columns import MissingColumn
from budgetlm.data.readers.hubclient import HubName, HubStream
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.sources import WEB_CORPUS, table_documents
from budgetlm.data.workspace import locked
from budgetlm.errors import Damaged, UserError
from budgetlm.io.checksums import checksum
from budgetlm.io.files import cache_folder, content_hash, read_stored, replacing, write_stored
from budgetlm.spec import Stored

log = logging.getLogger(__name__)

PINNED = {
    WEB_CORPUS: "hf://HuggingFaceFW/fineweb-edu/sample-100BT"
    "@87f09149ef4734204d70ed1d046ddc9ca3f2b8f9:train"
}
FILE_CHARS = 32_000_000
_NOTE = "download.json"
STORED_SHARE = 0.45  # zstd leaves prose at about two fifths of its size


class Download(Stored):
    """How much of a split is in the cache, and where its stream carries on."""

    files: int = 0
    chars: int = 0
    shard: int = 0
    rows: int = 0
    complete: bool = False
    checksums: dict[str, str | None] = Field(default_factory=dict)


def is_hub(name: str) -> bool:
    return name in PINNED or name.startswith("hf://")


@dataclass(frozen=True)
class HubText:
    """One column of a Hub data set's split at a commit."""

    name: HubName
    column: str
    max_chars: int | None = None
    corpus_folder: Path | None = None
    """Where its tokens will go. The download starts only if there is room for them too."""

    @classmethod
    def find(cls, name: str, column: str | None, split: str) -> "HubText":
        """Resolve a name to a commit. `split` is used unless the name has one."""
        hub_name = HubName.parse(PINNED.get(name, name)).pinned()
        if column is None or name in PINNED:
            column = "text"
        return cls(replace(hub_name, split=hub_name.split or split), column)

    def identity(self) -> object:
        """Return everything that decides its documents, as JSON data."""
        return [str(self.name), self.column, self.max_chars]

    def documents(
        self, skipped: Skipped, at: Bookmark | None = None
    ) -> Generator[Iterator[Chunk], None, None]:
        """Yield each document after `at` that has any text, and download them on the way."""
        at = at or Bookmark()
        with closing(self._files()) as files:
            yield from read_on(_documents_from(files, at, skipped), at, self.max_chars)

    def _files(self) -> Generator[Path, None, None]:
        """Yield the files in the cache, and then each missing one as soon as it is downloaded."""
        folder = cache_folder() / "hub" / content_hash([str(self.name), self.column])
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / "lock", f"downloading {self.name}"):
            if not self._has_enough(done := _kept(folder)):
                stream = HubStream(self.name, self.column)
                wanted = min(stream.text_bytes, self.max_chars or stream.text_bytes)
                _announce(self.name, wanted, done, folder, self.corpus_folder)
                for partial in folder.glob(".*.partial"):
                    partial.unlink()  # left by a process that was killed while it wrote
                yield from (_file(folder, number) for number in range(done.files))
                try:
                    yield from self._download(stream, done, folder, Reporter("Downloading", wanted))
                except MissingColumn as error:
                    raise UserError(f"{error} {MissingColumn.TEXT_FIX}") from None
                return
        yield from (_file(folder, number) for number in range(done.files))

    def _has_enough(self, done: Download) -> bool:
        return done.complete or (self.max_chars is not None and done.chars >= self.max_chars)

    def _download(
        self, stream: HubStream, done: Download, folder: Path, say: Reporter
    ) -> Iterator[Path]:
        waiting: list[str] = []
        with closing(_advancing(stream, done)) as batches:
            for texts, now in batches:
                waiting += texts
                say.reached(now.chars)
                if self._has_enough(now) or now.chars - done.chars >= FILE_CHARS:
                    with replacing(path := _file(folder, done.files)) as partial:
                        table = pa.table({"text": pa.array(waiting, pa.large_string())})
                        pq.write_table(table, partial, compression="zstd", use_dictionary=False)
                    checksums = done.checksums | {path.name: checksum(path)}
                    done = now.model_copy(update={"files": done.files + 1, "checksums": checksums})
                    write_stored(folder / _NOTE, done)
                    del waiting[:], table
                    yield path
                    if self._has_enough(done):
                        return


def _documents_from(files: Iterator[Path], at: Bookmark, skipped: Skipped) -> Documents:
    """Read the files as one table. A second download may divide its rows among them otherwise."""
    first, passed = at.row, 0
    for path in files:
        count, skip = columnar.row_count(path), max(0, first - passed)
        if skip < count:
            rows = columnar.rows(path, ["text"], "utf-8", skipped, skip)
            yield from table_documents(path, rows, passed + skip, at, skipped)
        passed += count


def _advancing(
    stream: HubStream, start: Download
) -> Generator[tuple[list[str], Download], None, None]:
    """Yield batches of texts, each with the place in the stream after it."""
    chars = start.chars
    for shard in range(start.shard, stream.shards):
        rows = start.rows if shard == start.shard else 0
        for texts in stream.batches(shard, rows):
            rows += len(texts)
            chars += sum(len(cell_text(text).strip()) for text in texts)
            yield texts, Download(chars=chars, shard=shard, rows=rows)
    yield [], Download(chars=chars, shard=stream.shards, complete=True)


def _file(folder: Path, number: int) -> Path:
    return folder / f"{number:06d}.parquet"


def _kept(folder: Path) -> Download:
    """Return what an earlier download left, unless some of it is missing or damaged."""
    if (folder / _NOTE).exists():
        with suppress(Damaged):
            done = read_stored(folder / _NOTE, Download)
            paths = [_file(folder, number) for number in range(done.files)]
            is_whole = all(checksum(folder / name) == was for name, was in done.checksums.items())
            if is_whole and all(path.exists() for path in paths):
                return done
        log.warning("The download in %s is damaged, so it is fetched again.", folder)
    return Download()


def _announce(
    name: HubName, wanted: float, done: Download, folder: Path, corpus_folder: Path | None
) -> None:
    download = max(0, wanted - done.chars) * STORED_SHARE
    needs = {folder: download}
    if corpus_folder is not None:
        needs[corpus_folder] = token_bytes(wanted, width=2)
    log.info(
        "Streaming about %s of text from %s%s. It needs about %s of disk, of which %s is the "
        "download, kept in %s",
        *(size_text(wanted), name, f" ({size_text(done.chars)} is here)" if done.chars else ""),
        *(size_text(sum(needs.values())), size_text(download), folder),
    )
    require_space(needs)
