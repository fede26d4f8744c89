"""A module that stands as an installed plug-in for a while."""

import shutil
import sys
from contextlib import contextmanager

import pytest

from budgetlm.model import plugins


@contextmanager
def install(site, source, slot, **classes):
    """Offer each class of the file `source` as a kind, in a package named for that file."""
    (info := site / f"{source.stem}-1.0.dist-info").mkdir(parents=True)
    shutil.copy(source, site)
    entries = "".join(f"{kind} = {source.stem}:{name}\n" for kind, name in classes.items())
    (info / "METADATA").write_text(f"Name: {source.stem}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[budgetlm.{slot}]\n{entries}")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        try:
            yield
        finally:
            sys.modules.pop(source.stem, None)
            plugins._adapter.cache_clear()
            plugins.LOADED.clear()
