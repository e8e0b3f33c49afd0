"""HTML from templates: a page that needs no network, or a fragment for a notebook."""

from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from credibly.common.atomic import replacing

if TYPE_CHECKING:
    from credibly.common.panel import Section


@cache
def _templates(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, (package, "credibly.common")))),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )


def render(package: str, template: str, **values: Any) -> str:
    """A template of `package`, which may extend or include the common ones."""
    return _templates(package).get_template(template).render(**values)


def embedded(sections: Iterable["Section"]) -> list[tuple["Section", list[tuple[str, str]]]]:
    """Each section with the title and the image of its panels, as `plots.html` takes them."""
    from credibly.common.panel import as_svg  # matplotlib is slow to import

    return [
        (s, [(p.title, b64encode(as_svg(p, s.height)).decode()) for p in s.panels])
        for s in sections
    ]


def write(path: Path, html: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(html, "utf-8", "backslashreplace")
