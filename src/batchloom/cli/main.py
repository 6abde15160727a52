"""The `batchloom` command. Each subcommand imports what it needs, so that --help is quick."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from batchloom import __version__
from batchloom.cli.text import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Data = Annotated[str, typer.Argument(metavar="PATH", help="A file, a folder, a glob or a URL.")]
Format = Annotated[str | None, typer.Option(help="'images', or a format of read(), if the names do not tell.")]
Encoding = Annotated[str | None, typer.Option(help="The encoding of text files, if it is not UTF-8.")]
Options = Annotated[
    list[str] | None,
    typer.Option("--option", "-o", metavar="NAME=VALUE", help="An option of read(), such as quote=None. Repeatable."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"batchloom {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Fast, exactly resumable batches for training loops."""


@contextmanager
def _mistakes() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, LookupError, ImportError) as error:
        for line in (f"error: {error}", *getattr(error, "__notes__", ())):
            typer.echo(printable(line), err=True)
        raise typer.Exit(2) from None


@app.command()
def inspect(
    path: Data,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with plots and images.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="How many samples to look at: 100,000, or 1,000 images, by default.")
    ] = None,
    format: Format = None,
    encoding: Encoding = None,
    option: Options = None,
    as_json: AsJson = False,
) -> None:
    """Show fields, shapes, missing values, classes and lengths, and the batching that wastes least."""
    from batchloom.cli import inspection, opening, page, terminal

    with _mistakes():
        data = opening.opened(path, format, encoding, option or ())
        report, pictures = inspection.inspected(data, limit)
        if html is not None:
            html.write_text(page.render(report, pictures), "utf-8")
    if as_json:
        typer.echo(json.dumps(report, indent=2))
    else:
        terminal.show(report)


@app.command()
def check(
    path: Data, format: Format = None, encoding: Encoding = None, option: Options = None, as_json: AsJson = False
) -> None:
    """Read everything and list each bad file or line. Exits with 1 if there is one."""
    from batchloom.cli import checking, opening

    with _mistakes():
        good, faults = checking.checked(data := opening.opened(path, format, encoding, option or ()))
    if as_json:
        typer.echo(json.dumps({"path": data.path, "good": good, "bad": faults}, indent=2))
    else:
        for fault in faults:
            typer.echo(printable(": ".join(filter(None, (fault["where"], fault["cause"])))))
        typer.echo(f"{good:,} good, {len(faults):,} bad.")
    raise typer.Exit(1 if faults else 0)


@app.command()
def demo() -> None:
    """Tokenise, shuffle, pad and batch the help texts that ship with Python."""
    from batchloom.cli.demo import run

    run()
