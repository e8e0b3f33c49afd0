"""`credibly fit`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

import credibly
from credibly.cli import files, output, paths
from credibly.errors import InputError

_FAMILIES = (
    "gaussian, student, lognormal, gamma, beta, bernoulli, binomial, poisson, negative_binomial, "
    "zero_inflated_poisson, ordinal, categorical or quantile."
)
_PRIOR = re.compile(r"(.*?\S)\s*[=~]\s*([A-Za-z]\w*\s*\(.*\))", re.DOTALL)


def _priors(texts: list[str]) -> dict[str, str]:
    priors = {}
    for text in texts:
        if not (match := _PRIOR.fullmatch(text.strip())):
            raise InputError(f'Cannot read --prior {text!r}. Write --prior "x=Normal(0, 1)".')
        if match[1] in priors:
            raise InputError(f"{match[1]!r} has two priors. Give it one.")
        priors[match[1]] = match[2]
    return priors


def _graphs(texts: list[str]) -> dict[str, Path]:
    graphs = {}
    for text in texts:
        name, _, path = map(str.strip, text.partition("="))
        if not (name and path):
            raise InputError(f"Cannot read --graph {text!r}. Write --graph name=edges.csv.")
        if name in graphs:
            raise InputError(f"Two graphs are named {name!r}. Give each its own name.")
        graphs[name] = Path(path).expanduser()
    return graphs


def fit(
    file: Annotated[Path, typer.Argument(metavar="FILE", help=files.HELP)],
    formula: Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "y ~ x + (1 | g)".')],
    family: Annotated[str, typer.Option(help=_FAMILIES)] = "gaussian",
    link: Annotated[str | None, typer.Option(help="Such as log or probit.")] = None,
    quantile: Annotated[
        float | None, typer.Option(help="For the family quantile, which one. By default 0.5.")
    ] = None,
    prior: Annotated[
        list[str] | None, typer.Option(help='Such as "x=Normal(0, 1)". Repeat it for more.')
    ] = None,
    graph: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="Neighbours for icar or bym2: columns from and to."),
    ] = None,
    method: Annotated[str, typer.Option(help="The method of inference, such as nuts.")] = "auto",
    chains: Annotated[int | None, typer.Option(min=1, help="The number of chains.")] = None,
    draws: Annotated[
        int | None, typer.Option(min=1, help="Draws per chain. Without it, as many as needed.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same draws.")] = 0,
    out: Annotated[Path | None, typer.Option(help="Save the posterior here, as NetCDF.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write a page of HTML here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 3 unless the verdict is good.")
    ] = False,
    sep: files.Sep = None,
    decimal: files.Decimal = None,
    skip_rows: files.SkipRows = 0,
    encoding: files.Encoding = None,
    sheet: files.Sheet = None,
) -> None:
    """Fit a regression to a file, and say how far to trust the result.

    Exits with 0 after a finished fit, 2 on bad input, and 130 after Ctrl-C.
    """
    counts = {"chains": chains, "draws": draws}
    options: dict[str, Any] = {name: n for name, n in counts.items() if n is not None}
    with output.plain_failures():
        if "~" in str(file) and "~" not in formula and not file.exists():
            raise InputError('The file comes first, then the formula: fit data.csv "y ~ x".')
        graphs = _graphs(graph or [])
        paths.check_destinations({"--out": out, "--report": report}, [file, *graphs.values()])
        with output.plain_warnings():
            table = files.read(file, sep, decimal, skip_rows, encoding, sheet)
            priors = _priors(prior or [])
            model = credibly.from_formula(
                formula, table, family, link=link, priors=priors, graphs=graphs, quantile=quantile
            )
        with output.plain_warnings() as shown_anyway:
            posterior = credibly.fit(model, method, seed=seed, **options)
            shown_anyway.extend(posterior.verdict.reasons)
        try:
            paths.write(posterior.save, out)
        finally:  # a full disk should not cost the summary too, nor a closed pipe the file
            output.show(output.as_json(posterior) if as_json else output.as_text(model, posterior))
        paths.write(posterior.report, report)
    if posterior._result.record.get("interrupted"):
        output.tell("Interrupted: this result rests on the draws made so far.")
        raise typer.Exit(output.INTERRUPTED)
    if strict and posterior.verdict.level != "good":
        raise typer.Exit(output.NOT_GOOD)
