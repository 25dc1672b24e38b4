"""The files of `assets`, and the templates among them. In a template every value that is not Markup stays text."""

from functools import cache
from importlib import resources
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from simloader.views.text import printable


@cache
def asset(name: str) -> str:
    return (resources.files("simloader.views") / "assets" / name).read_text(encoding="utf-8")


def _without_controls(value: object) -> object:
    return value if isinstance(value, Markup) else printable(str(value))


_TEMPLATES = Environment(
    loader=FunctionLoader(asset),
    autoescape=True,
    finalize=_without_controls,
    undefined=StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.globals["asset"] = lambda name: Markup(asset(name))


def render_html(template: str, **values: object) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(values))


def macros_of(template: str) -> Any:
    return _TEMPLATES.get_template(template).module
