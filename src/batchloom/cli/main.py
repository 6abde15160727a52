"""The `batchloom` command. Each subcommand imports what it needs, so that --help is quick."""

from typing import Annotated

import typer

from batchloom import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"batchloom {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Fast, exactly resumable batches for training loops."""


@app.command()
def demo() -> None:
    """Tokenise, shuffle, pad and batch the help texts that ship with Python."""
    from batchloom.cli.demo import run

    run()
