"""Keep the names of budgetlm 0.1 working, for the plug-ins and scripts that use them."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

OLD_KEYWORDS = {"real": "attention_mask", "at": "positions"}


def takes_old_keywords(function: Function) -> Function:
    """Let callers write `real=` for `attention_mask=`, and `at=` for `positions=`."""

    @wraps(function)
    def with_new_keywords(*args: Any, **kwargs: Any) -> Any:
        renamed = {new: kwargs.pop(old) for old, new in OLD_KEYWORDS.items() if old in kwargs}
        return function(*args, **kwargs, **renamed)

    return cast("Function", with_new_keywords)


def by_either_name(owner: object, name: str, old_name: str) -> Any:
    """Get an attribute by the name that the most derived class gives it, or None if none does."""
    for namespace in map(vars, (owner, *type(owner).__mro__)):
        for each in (name, old_name):
            if each in namespace:
                return getattr(owner, each)
    return None
