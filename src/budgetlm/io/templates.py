"""Pages and Markdown from a package's templates, in which users' text stays text."""

import base64
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from budgetlm.io import text


def render(
    package: str, template: str, /, filters: Mapping[str, Callable] | None = None, **values: Any
) -> str:
    """Fill in a template. HTML is escaped throughout, and Markdown by the `text` filter."""
    is_page = "html" in template
    environment = Environment(
        loader=PackageLoader(package),
        autoescape=is_page,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "compact": text.compact,
        "counted": text.counted,
        "data_url": _data_url,
        "duration": text.duration,
        "text": text.plain if is_page else text.markdown,
        **(filters or {}),
    }
    return environment.get_template(template).render(values)


def _data_url(content: str, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.encode()).decode()}"
