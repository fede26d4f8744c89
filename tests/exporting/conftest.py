import shutil

import pytest
from safetensors.torch import save_file

from budgetlm import load_run
from budgetlm.io.files import write_stored
from budgetlm.runs.integrity import record
from tiny_models import tiny_model, tiny_recipe


@pytest.fixture(scope="session")
def run_of(tiny_run, tmp_path_factory):
    """A finished run of any recipe. Its weights are random, so that every one of them matters."""

    def run_of(name, changes=None):
        folder = shutil.copytree(tiny_run, tmp_path_factory.mktemp("run") / "run")
        changes = {"model.vocab_size": load_run(folder).recipe.model.vocab_size} | (changes or {})
        write_stored(folder / "recipe.json", tiny_recipe(name, **changes))
        save_file(tiny_model(name, **changes).state_dict(), folder / "model.safetensors")
        record(folder, ["model.safetensors"], {"recipe.json": tiny_recipe(name, **changes)})
        return folder

    return run_of
