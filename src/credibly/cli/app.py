"""The commands and their options. Heavy imports wait until a command runs, so help is instant."""

from pathlib import Path
from typing import Annotated, Any

import typer

import credibly
from credibly.cli import output
from credibly.errors import InputError

app = typer.Typer(
    help="Fast Bayesian inference that says how far to trust the answer.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # or `colour[red]` in a usage error would be read as a style
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"credibly {credibly.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Having a callback keeps `fit` a subcommand while it is the only one."""


@app.command()
def fit(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A CSV or TSV file with a header.")],
    formula: Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "y ~ x + colour".')],
    family: Annotated[str, typer.Option(help="gaussian or bernoulli.")] = "gaussian",
    method: Annotated[str, typer.Option(help="The method of inference, such as nuts.")] = "auto",
    chains: Annotated[int | None, typer.Option(min=1, help="The number of chains.")] = None,
    draws: Annotated[
        int | None, typer.Option(min=1, help="Draws per chain. Without it, as many as needed.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same draws.")] = 0,
    out: Annotated[Path | None, typer.Option(help="Save the posterior here, as NetCDF.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 3 unless the verdict is good.")
    ] = False,
) -> None:
    """Fit a regression to a file, and say how far to trust the result.

    Exits with 0 after a finished fit, 2 on bad input, and 130 after Ctrl-C.
    """
    counts = {"chains": chains, "draws": draws}
    options: dict[str, Any] = {name: n for name, n in counts.items() if n is not None}
    with output.plain_failures():
        if "~" in str(file) and "~" not in formula and not file.exists():
            raise InputError('The file comes first, then the formula: fit data.csv "y ~ x".')
        if out is not None:
            _check_destination(out, file)
        with output.plain_warnings():
            model = credibly.from_formula(formula, file, family)
        with output.plain_warnings() as shown_anyway:
            posterior = credibly.fit(model, method, seed=seed, **options)
            shown_anyway.extend(posterior.verdict.reasons)
        try:
            if out is not None:
                _save(posterior, out)
        finally:  # a full disk should not cost the summary too, nor a closed pipe the file
            output.show(output.as_json(posterior) if as_json else f"{model}\n\n{posterior}")
    if posterior._result.record.get("interrupted"):
        output.tell("Interrupted: this result rests on the draws made so far.")
        raise typer.Exit(output.INTERRUPTED)
    if strict and posterior.verdict.level != "good":
        raise typer.Exit(output.NOT_GOOD)


def _check_destination(out: Path, file: Path) -> None:
    from credibly.results.atomic import check_writable

    try:
        check_writable(out)
        is_input = out.exists() and file.exists() and out.samefile(file)
    except OSError as error:
        raise _unwritable(out, error) from None
    if is_input:
        raise InputError(
            f"--out would overwrite the data in {file}. Choose another, such as post.nc."
        )


def _save(posterior: "credibly.Posterior", out: Path) -> None:
    try:
        posterior.save(out)
    except OSError as error:
        raise _unwritable(out, error) from None


def _unwritable(out: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write {out}: {error.strerror or error}. Choose another path.")
