"""The Jinja environment, which escapes every value that is not `Markup`."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from robustify.reporting.formatting import escape_unprintable, format_percent

ENVIRONMENT = Environment(
    loader=PackageLoader("robustify.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: value if isinstance(value, Markup) else escape_unprintable(value),
)
ENVIRONMENT.filters["format_percent"] = format_percent


def render_template(template_name: str, **variables: Any) -> Markup:
    """Render the file `template_name` of the templates directory with `variables`."""
    return Markup(ENVIRONMENT.get_template(template_name).render(variables))
