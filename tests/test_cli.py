import subprocess
import sys
from pathlib import Path

import pytest
import typer
from conftest import ROOT, cli

import fsqa
from fsqa.cli.main import app
from fsqa.cli.output import table


def commands(group=None, path=()):
    group = group or typer.main.get_command(app)
    for name, command in getattr(group, "commands", {}).items():
        yield (*path, name), command
        yield from commands(command, (*path, name))


def test_every_command_and_option_has_help_and_docs():
    manual = "".join(p.read_text() for p in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
    for path, command in commands():
        assert command.help, path
        assert all(parameter.help for parameter in command.params), path
        assert f"fsqa {' '.join(path)}" in manual


def test_help_imports_nothing_heavy():
    script = (
        "import sys, fsqa.cli.main; print({'torch', 'mlflow', 'optuna', 'numpy'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    assert cli("--version").stdout == f"fsqa {fsqa.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train-expert", "--train", "missing.json"], "train: no such file or folder"),
        (["train-expert", "--train", ".", "--lr", "nan"], "lr: Input should be a finite number"),
        (["train-expert", "--train", ".", "--max-length", "100"], "overlap (128) must be"),
        (["compose-moe"], "give either experts or study"),
        (["study", "init", "../x"], "use letters"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_makes_nothing(arguments, message):
    done = cli(*arguments, "--json", status=2)
    assert message in done.stderr and done.stderr.count("\n") == 1
    assert not done.stdout and not list(Path().iterdir())


def test_a_users_text_stays_text_in_the_terminal(capsys):
    table(["answer"], [["[bold]x[/bold] :smile: \x1b[2J"]])
    assert r"[bold]x[/bold] :smile: \x1b[2J" in capsys.readouterr().out


def test_the_generated_files_are_up_to_date(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from generate import generated

    stale = [name for name, text in generated().items() if (ROOT / name).read_text() != text]
    assert not stale, "run `make generate`"
