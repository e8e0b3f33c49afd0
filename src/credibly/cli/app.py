"""The commands. Heavy imports wait until a command runs, so help is instant."""

from typing import Annotated

import typer

import credibly
from credibly.cli import aggregate, fit, methods, stored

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
    """Takes the options that come before a command."""


for _command in (
    fit.fit,
    stored.predict,
    stored.compare,
    stored.report,
    aggregate.aggregate,
    methods.methods,
):
    app.command()(_command)
