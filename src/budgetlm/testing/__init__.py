"""The checks that every shipped recipe passes, for the authors of plug-ins.

    @pytest.mark.parametrize("check", CONTRACT)
    def test_contract(check):
        check("pooling.toml")

A check shrinks a recipe that is given by name or file, and takes a `Recipe` object as it is. It
runs on the CPU, seeds torch, and raises AssertionError if the model is at fault.
"""

from budgetlm.testing.contract import CONTRACT
from budgetlm.testing.models import random_model, tiny_recipe

__all__ = ["CONTRACT", "random_model", "tiny_recipe"]
