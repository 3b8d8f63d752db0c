"""Results on stdout, as tables or as one JSON document."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table
from rich.text import Text

from fsqa.cli.terminal import out, printable

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]


def emit(document: Any, as_json: bool, render: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        render(document)


def say(text: str) -> None:
    out.print(printable(text), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    if title:
        say(f"\n{title}")
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        grid.add_column(Text(printable(header)), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(_cell(value))) for value in row))
    # A file or a pipe has no width, so there a row stays on one line.
    console_width = out.width
    out.width = console_width if out.is_terminal else 10_000
    out.print(grid)
    out.width = console_width


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict):
        return " ".join(f"{name}={item}" for name, item in value.items())
    return "" if value is None else str(value)


def render_run(run: dict[str, Any]) -> None:
    table(["metric", "last value"], sorted(run["metrics"].items()))
    say(f"\nrun {run['run_id']}")
