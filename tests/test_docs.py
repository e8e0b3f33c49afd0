"""The examples in the documentation run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def read(page):
    return page.read_text(encoding="utf-8")


def downloads(block):
    return "examples.text_classifier" in block[1]


# That example has about enough rows for a good verdict, and they vary with Python's version.
DOWNLOADING = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The verdict is doubtful")]
EXAMPLES = [
    pytest.param(page, is_slow, id=name_of(page), marks=DOWNLOADING * is_slow)
    for page in PAGES
    for is_slow in sorted(set(map(downloads, BLOCK.finditer(read(page)))))
]


@pytest.mark.parametrize(("page", "is_slow"), EXAMPLES)
def test_the_python_blocks_of_a_page_run_in_order(page, is_slow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = read(page), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "a block is indented or left open"
    for block in (block for block in blocks if downloads(block) == is_slow):
        padding = "\n" * text.count("\n", 0, block.start(1))  # tracebacks give the page's lines
        exec(compile(padding + block[1], str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_to_files_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
