"""Filling the HTML templates. Whatever is put into one is escaped."""

import re
from functools import cache
from typing import Any

import jinja2

_UNPRINTABLE = re.compile("[\x00\ud800-\udfff]")
"""A file name that is not UTF-8 holds surrogates, which could not be written."""


def render(template_name: str, **context: Any) -> str:
    page = _environment().get_template(template_name).render(context)
    return _UNPRINTABLE.sub("\ufffd", page)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("torchparity.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
