"""`fsqa data ...`."""

from typing import Annotated, Any

import typer

import fsqa
from fsqa.cli.options import Columns, Encoding, NoAnswer
from fsqa.cli.output import Json, emit, say, table

app = typer.Typer(help="Look at data files.", no_args_is_help=True)


@app.command()
def check(
    paths: Annotated[
        list[str], typer.Argument(help="Files, folders, URLs or tasks files.", metavar="PATH...")
    ],
    encoding: Encoding = None,
    columns: Columns = None,
    no_answer: NoAnswer = None,
    as_json: Json = False,
) -> None:
    """Read files as training would, and say what is in them."""
    found = fsqa.check_data(*paths, encoding=encoding, columns=columns, no_answer=no_answer)
    emit(found, as_json, _render)


def _render(found: dict[str, Any]) -> None:
    counts = ("examples", "repaired", "skipped", "duplicates")
    for file in found["files"]:
        say(f"{file['path']}\n  " + ", ".join(f"{file[name]:,} {name}" for name in counts))
        for kind in filter(file.get, ("domains", "labels")):
            say(f"  {kind}: " + ", ".join(f"{name} ({n:,})" for name, n in file[kind].items()))
        lengths = (f"{k} {n['median']:,} ({n['longest']:,})" for k, n in file["words"].items())
        say(f"  median (and most) words: {', '.join(lengths)}")
        for note, count in file["notes"].items():
            say(f"  {note}: {count:,}")
        for places in file["duplicate_rows"]:
            say(f"  the same example: {', '.join(places[:10])}")
    if found["overlap"]:
        rows = ([shared["examples"], *shared["paths"]] for shared in found["overlap"])
        table(["examples", "in", "and in"], rows, "Overlap")
    elif len(found["files"]) > 1:
        say("No example is in two files.")
