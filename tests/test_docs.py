"""The code in the manual runs, and what the manual lists is what the package has."""

import pkgutil
import re
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import credibly as cb
from credibly.cli.app import app
from credibly.methods.registry import METHODS

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
EXAMPLES = sorted(DOCS.glob("examples/*.md"))
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a page's Python blocks in order, and returns the names that they define."""
    monkeypatch.chdir(tmp_path)

    def run(page):
        text, namespace = read(page), {"__name__": "__main__"}
        blocks = list(BLOCK.finditer(text))
        assert len(blocks) == text.count("```python"), "a block is indented or left open"
        for block in blocks:
            padding = "\n" * text.count("\n", 0, block.start(1))  # tracebacks give the page's lines
            exec(compile(padding + block[1], str(page), "exec"), namespace)
        return namespace

    return run


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in read(p) and p not in EXAMPLES], ids=name_of
)
def test_the_python_blocks_of_a_page_run_in_order(page, run):
    run(page)


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES, ids=name_of)
def test_an_example_runs_and_draws_its_picture(page, run, tmp_path):
    run(page)
    shown = re.findall(r"!\[.*\]\((.+)\)", read(page))
    assert [picture.name for picture in tmp_path.glob("*.png")] == shown == [f"{page.stem}.png"]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_to_files_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("package", ["credibly", "credibly.deep"])
def test_the_architecture_lists_each_folder_in_the_order_of_the_layers(package):
    table = read(DOCS / "architecture.md").split(f"| in `{package}` |")[1].split("\n\n")[0]
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]+", table, re.MULTILINE)))
    folder = ROOT / "src" / package.replace(".", "/")
    assert sorted(listed) == sorted(module.name for module in pkgutil.iter_modules([folder]))

    contracts = tomllib.loads(read(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"]
    (layers,) = (c["layers"] for c in contracts if c.get("containers") == [package])
    depth = {name: at for at, layer in enumerate(layers) for name in re.findall(r"\w+", layer)}
    assert listed == sorted(listed, key=depth.get)


def test_the_architecture_s_toy_method_fits_once_it_is_registered(run, monkeypatch):
    monkeypatch.setitem(METHODS, "wide", run(DOCS / "architecture.md")["Wide"])
    model = cb.from_density(lambda p: -(p["x"] ** 2) / 2, {"x": 0.0})
    with pytest.warns(cb.CrediblyWarning, match="verdict is bad"):
        posterior = cb.fit(model, "wide", factor=2)
    assert posterior.draws["x"].std() == pytest.approx(2, abs=0.1)  # 4.5 standard errors


def test_the_table_of_methods_is_what_the_command_prints():
    shown = read(DOCS / "methods.md").split("```text\n")[1].split("```")[0]
    assert shown == CliRunner().invoke(app, ["methods"]).stdout


def test_the_api_shows_every_public_name():
    source = ROOT / "src"
    files = [*source.glob("credibly/*.py"), *source.glob("credibly/*/*.py")]
    public = {
        ".".join(file.relative_to(source).with_suffix("").parts).removesuffix(".__init__")
        for file in files
        if re.search(r"^__all__ =", read(file), re.MULTILINE)
    }
    by_name = {f"credibly.{name}" for name in cb.__all__}  # that page groups them by topic
    pages = "".join(map(read, DOCS.glob("api/*.md")))
    assert set(re.findall(r"^::: (\S+)", pages, re.MULTILINE)) == public - {"credibly"} | by_name
