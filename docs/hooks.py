"""MkDocs hooks, so that one page reads alike in the repository and in the built manual."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    """The example scripts lie outside `docs`, and pages link to them."""
    for script in sorted(ROOT.glob("examples/*.py")):
        files.append(File.generated(config, f"scripts/{script.name}", abs_src_path=str(script)))
    return files


def on_page_markdown(markdown, **_):
    markdown = re.sub(r"\.\./examples/(\w+\.py)\)", r"scripts/\1)", markdown)
    return re.sub(r"^\|.*", _with_plain_bars_in_code, markdown, flags=re.MULTILINE)


def _with_plain_bars_in_code(row):
    """GitHub needs a bar in a table's code escaped, and MkDocs would show the backslash."""
    return re.sub(r"(`+).+?\1", lambda code: code[0].replace(r"\|", "|"), row[0])
