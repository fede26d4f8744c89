"""The `recipes` command."""

from typing import Annotated

import typer

from budgetlm.cli.common import Device, Hours, Json, Minutes, Overrides, Seconds, Tokens, print_json
from budgetlm.errors import UserError


def recipes(
    recipe: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A shipped recipe, a file or a run.")
    ] = None,
    overrides: Overrides = None,
    hours: Hours = None,
    minutes: Minutes = None,
    seconds: Seconds = None,
    tokens: Tokens = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """List the shipped recipes, or show one with every key that --set can change."""
    from budgetlm.model.component import every_key
    from budgetlm.recipe.description import describe
    from budgetlm.recipe.files import dotted, load_table, shipped_recipes, toml_value

    if recipe is None:
        if overrides:
            raise UserError("--set needs a recipe to change: budgetlm recipes default --set ...")
        names = shipped_recipes()
        if as_json:
            print_json({"recipes": names})
            return
        for shipped in names:
            print(f"{shipped:<{max(map(len, names))}}  {load_table(shipped)['description']}")
        return
    described = describe(
        recipe,
        overrides,
        hours=hours,
        minutes=minutes,
        seconds=seconds,
        tokens=tokens,
        device=device,
    )
    if as_json:
        print_json(described)
        return
    params = described.params
    print(f"# {params.total:,} parameters, {params.non_embedding:,} of them non-embedding")
    if params.active < params.total:
        print(f"# {params.active:,} are active for any one token")
    if described.chosen:
        print("# Keys marked `sized` follow the device and the budget (one hour unless given).")
    table = described.recipe.model_dump(exclude_none=True)
    for key, value in dotted(table | {"model": every_key(described.recipe.model, with_none=False)}):
        print(f"{key} = {toml_value(value)}" + ("  # sized" if key in described.chosen else ""))
