"""Choose the files to read below a folder."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from budgetlm.data.manifest import is_prepared
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.tables import is_table
from budgetlm.data.readers.textfiles import format_suffix
from budgetlm.data.workspace import UNFINISHED
from budgetlm.errors import UserError

TEXT_SUFFIXES = (".txt", ".md", ".text", ".markdown", ".rst")
DOCUMENTS = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".epub", ".xls", ".xlsx", ".ods")
ARCHIVES = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".7z", ".rar")
_WITHOUT_TEXT = (
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".ico", ".svg"),
    *(".mp3", ".m4a", ".wav", ".flac", ".ogg", ".mp4", ".mov", ".mkv", ".avi", ".webm"),
    *(".ttf", ".otf", ".woff", ".woff2", ".pyc", ".so", ".dll", ".exe", ".o", ".a", ".class"),
    *(".jar", ".whl", ".bin", ".npy", ".npz", ".pt", ".pkl", ".ckpt", ".safetensors", ".db"),
)
KINDS_NAMED = 4


def is_corpus(path: Path) -> bool:
    """Say whether this is a prepared or partly prepared corpus."""
    return path.is_dir() and (is_prepared(path) or (path / UNFINISHED).is_dir())


def is_our_output(path: Path) -> bool:
    """Say whether this is the folder of a run, a sweep, a fine-tuned model or an export."""

    def has(*names: str) -> bool:
        return all(os.access(path / name, os.F_OK) for name in names)

    is_model = has("recipe.json", "tokenizer.json") or has("task.json", "head.safetensors")
    return is_model or has(".run.lock") or has(".sweep.lock") or has("study.json", "outcomes")


def files_in(
    folder: Path, include: Sequence[str], skipped: Skipped, may_skip_most: bool = False
) -> list[Path]:
    """List the files that match a pattern of `include` or, with none, the text files and tables.

    Raises:
        UserError: No patterns were given, and most of what could be text would be left out.
    """
    taken, passed_over = list[Path](), list[Path]()
    for path in _walk(folder, set()):
        suffix = format_suffix(path)
        is_usual = is_table(path) or suffix in TEXT_SUFFIXES
        can_be_text = path.is_file() and suffix not in (*_WITHOUT_TEXT, *ARCHIVES)
        if not can_be_text or suffix in DOCUMENTS or not (is_usual or include):
            skipped.add(path, None, "not a text file or a table")
            passed_over += [path] if can_be_text else []
        elif include and not _matches(path.relative_to(folder), include):
            skipped.add(path, None, "not matched by --include")
        else:
            taken.append(path)
    is_most = len(passed_over) > len(taken) and _size(passed_over) > _size(taken)
    if is_most and not (include or may_skip_most):
        raise _mostly_skipped(folder, taken, passed_over)
    return taken


def _matches(relative: Path, patterns: Sequence[str]) -> bool:
    """A pattern with a slash is for the path below the folder, and any other for the name."""
    return any(
        fnmatchcase(
            (relative.as_posix() if "/" in pattern else relative.name).lower(),
            pattern.removeprefix("./").lower(),
        )
        for pattern in patterns
    )


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield files in the order of their names. Hidden ones are not the user's text."""
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if not os.access(folder, os.R_OK | os.X_OK):
        raise UserError(f"Cannot read {folder}: permission denied.")
    entries = sorted(folder.iterdir(), key=lambda path: path.name)
    saved_dataset = (folder / "state.json").exists() and (folder / "dataset_info.json").exists()
    saved_splits = (folder / "dataset_dict.json").exists()
    for path in entries:
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if saved_dataset:
            # The other Arrow files in such a folder are caches of `Dataset.map`.
            if path.match("data-*.arrow"):
                yield path
        elif not path.is_dir():
            yield from () if saved_splits else [path]
        elif not (is_corpus(path) or is_our_output(path)):
            yield from _walk(path, seen)


def _size(files: Sequence[Path]) -> int:
    return sum(path.stat().st_size for path in files)


def _mostly_skipped(folder: Path, taken: list[Path], passed_over: list[Path]) -> UserError:
    def pattern_of(path: Path) -> str:
        return "*" + "".join(dict.fromkeys([format_suffix(path), path.suffix.lower()]))

    def flags(patterns: Sequence[str]) -> str:
        return " ".join(f"--include {shlex.quote(pattern)}" for pattern in patterns)

    kinds = Counter(map(pattern_of, passed_over)).most_common(KINDS_NAMED)
    counts = ", ".join(
        f"{count:,} {'without an extension' if p == '*' else p}" for p, count in kinds
    )
    plain = [pattern for pattern, _ in kinds if pattern.removeprefix("*") not in DOCUMENTS]
    usual = sorted(set(map(pattern_of, taken)))
    lines = [
        f"Most of {folder} would be skipped: {len(passed_over):,} files ({counts}), against "
        f"{len(taken):,} that are known as text or tables."
    ]
    if plain:
        lines.append(
            f"If they are plain text, give `prepare` or `train`: {flags([*plain, *usual])}"
        )
    if len(plain) < len(kinds):
        lines.append("Save documents and spreadsheets as .txt or .csv first.")
    if usual:
        lines.append(f"To go on without them, give: {flags(usual)}")
    return UserError("\n".join(lines))
