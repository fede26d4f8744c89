"""Check that a run's files are whole, unedited and its own.

New runs have `checksums.json` for that. In an older one the files are checked against each other.
"""

import json
import logging
import math
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from budgetlm.data.manifest import is_prepared, read_manifest
from budgetlm.errors import Damaged, UserError
from budgetlm.io.checksums import (
    CHECKSUMS,
    Checksums,
    checksums_of,
    read_checksums,
    write_checksums,
)
from budgetlm.io.files import StoredT, file_hash, read_stored
from budgetlm.io.terminal import ONCE
from budgetlm.io.validation import check_schema
from budgetlm.recipe import Recipe, recipe_hash
from budgetlm.runs import layout
from budgetlm.runs.schema import Result, RunConfig
from budgetlm.spec import Stored

log = logging.getLogger(__name__)

_MAY_BE_EDITED = {
    layout.RECIPE: ("name", "description", "batch.micro"),
    layout.CONFIG: (
        *("data.folder", "data.folder_from_run", "data.sources", "data.validation"),
        *("device", "devices", "compiled", "pins", "checkpoint_s", "loggers"),
    ),
}
"""The keys that change neither what a run learns nor what is said of it."""
_FIXES = {
    layout.RECIPE: "To train with other values, start a new run with --recipe RUN --set KEY=VALUE.",
    layout.CONFIG: "To train for longer, start a new run with --init RUN.",
}
_MISSING = "not there"
_KEYS_NAMED = 3


def resume_command(folder: Path) -> str:
    return f"budgetlm resume {shlex.quote(str(folder))}"


def record(folder: Path, names: list[str], copies: dict[str, Stored]) -> None:
    """Add files to the run's checksums, and small ones whole."""
    was = read_checksums(folder)
    whole = {name: value.model_dump(mode="json") for name, value in copies.items()}
    write_checksums(folder, was.files | checksums_of(folder, names), was.copies | whole)


def forget(folder: Path, *names: str) -> None:
    """Take files that are about to be written again out of the run's checksums."""
    was = read_checksums(folder)
    if any(name in was.files or name in was.copies for name in names):
        files = {name: each for name, each in was.files.items() if name not in names}
        write_checksums(folder, files, {n: c for n, c in was.copies.items() if n not in names})


def read_unedited(folder: Path, name: str, kind: type[StoredT], checksums: Checksums) -> StoredT:
    """Read a small file. Refuse it if it was edited, and take its copy if it is damaged."""
    path, copy = folder / name, checksums.copies.get(name)
    if copy is None:
        return read_stored(path, kind)
    if (now := raw_json(path)) and "schema" in now:
        check_schema(now["schema"], kind.newest_schema(), path)
        _refuse_edits(path, copy, now)
    try:
        return read_stored(path, kind, fix="")
    except Damaged as error:
        try:
            found = kind.model_validate_json(json.dumps(copy))
        except ValueError:  # it is whole, but needs something such as a plug-in
            raise error from None
        log.warning("%s Using its copy in %s.", str(error).strip(), CHECKSUMS, extra=ONCE)
        return found


def raw_json(path: Path) -> dict[str, Any] | None:
    """Return the JSON object in a file, or None if there is none."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(found := json.loads(path.read_text(encoding="utf-8-sig")), dict):
            return found
    return None


def _refuse_edits(path: Path, was: dict[str, Any], now: dict[str, Any]) -> None:
    if was.get("run_id") != now.get("run_id", was.get("run_id")):
        raise foreign(path)
    edits = [
        f"{key} was {json.dumps(before)[:60]} and is {json.dumps(after)[:60]}"
        for key, before, after in _differences(was, now, "", _MAY_BE_EDITED.get(path.name, ()))
    ]
    if edits:
        named = "; ".join(edits[:_KEYS_NAMED]).replace(f'"{_MISSING}"', _MISSING)
        raise edited(path, named + "; and more" * (len(edits) > _KEYS_NAMED), has_copy=True)


def _differences(
    was: Any, now: Any, key: str, free: tuple[str, ...]
) -> Iterator[tuple[str, Any, Any]]:
    if was == now or key in free:
        return
    if not (isinstance(was, dict) and isinstance(now, dict)):
        yield key, was, now
        return
    for inner in was | now:
        pair = was.get(inner, _MISSING), now.get(inner, _MISSING)
        yield from _differences(*pair, f"{key}.{inner[:60]}".lstrip("."), free)


def edited(path: Path, how: str, has_copy: bool = False) -> UserError:
    can_go = has_copy and path.name != layout.CONFIG
    undo = "Undo that" + ", or delete the file to have the original back" * can_go
    fix = _FIXES.get(path.name, "").replace("RUN", shlex.quote(str(path.parent)))
    return UserError(f"{path} was edited after it was written: {how}. {undo}. {fix}".rstrip())


def foreign(path: Path) -> UserError:
    return UserError(
        f"{path} belongs to another run. Move it out of this run's folder, and put back any file "
        "that it replaced. To go on from another run's weights, use `train --init`."
    )


def check_against_result(folder: Path, recipe: Recipe, config: RunConfig | None) -> None:
    """Refuse an older run whose recipe or budget is not the one that its result records."""
    try:
        result = read_stored(folder / layout.RESULT, Result)
    except UserError:
        return
    if config and result.run_id != config.run_id:
        return
    forms = recipe.model_dump(mode="json"), raw_json(folder / layout.RECIPE)
    if result.recipe_hash not in (recipe_hash(form) for form in forms if form):
        raise edited(folder / layout.RECIPE, f"it is not the recipe that {layout.RESULT} records")
    for key in ("seed", "budget_s", "budget_tokens") if config else ():
        if (was := getattr(result, key)) != (now := getattr(config, key)):
            raise edited(folder / layout.CONFIG, f"{key} was {was} and is {now}")


def check_checkpoint(path: Path, saved: dict[str, Any], recipe: Recipe, run_id: str) -> None:
    """Refuse a checkpoint of another run, or of this run before its recipe was edited."""
    folder = path.parent.parent
    if "run_id" in saved:
        if saved["run_id"] != run_id:
            raise foreign(path)
        if saved["recipe_hash"] != recipe_hash(recipe.model_dump(mode="json")):
            raise edited(folder / layout.RECIPE, f"it is not the recipe that wrote {path.name}")
        return
    # An older checkpoint is known by its loss curve, whose first time no other run has.
    curve = saved["callbacks"].get("MetricsCallback", {}).get("lines", [])[:1]
    with suppress(OSError, ValueError, RecursionError):
        own = (folder / layout.METRICS).read_text(encoding="utf-8-sig").splitlines()[:1]
        if curve and own and json.loads(curve[0]) != json.loads(own[0]):
            raise foreign(path)
    groups = [group for each in saved["optimizer_states"] for group in each["param_groups"]]
    if not any(math.isclose(group["peak_lr"], recipe.optim.lr) for group in groups):
        raise edited(folder / layout.RECIPE, f"optim.lr is not the rate that wrote {path.name}")


def corpus_folder(folder: Path, config: RunConfig) -> Path | None:
    """Return the run's corpus, if that is still where it was, and its tokenizer is whole."""
    for place in config.data.places(folder):
        with suppress(UserError, OSError, ValueError):
            manifest = read_manifest(place)
            is_same = is_prepared(place) and manifest.fingerprint == config.data.fingerprint
            if is_same and file_hash(place / layout.TOKENIZER) == manifest.tokenizer_sha256:
                return place
    return None
