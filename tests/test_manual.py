"""The manual's commands, run as they are shown, with the real models that they download."""

import csv
import json
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
from conftest import DOMAINS, ROOT, SAMPLE, answers, cli, eventually, free_port, sample, started
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

import fsqa

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SERVERS = ("fsqa ui", "fsqa model serve")


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def run_all(listed):
    """Gives each command's output. A server runs until the end, on a port that is free."""
    port, printed = str(free_port()), {}
    with ExitStack() as servers:
        for words in listed:
            line, words = " ".join(words), [word.replace("8000", port) for word in words]
            if line.startswith(SERVERS):
                servers.enter_context(started(*words[1:], "--port", port))
                eventually(
                    lambda: any(answers(f"http://127.0.0.1:{port}/{p}") for p in ("ping", ""))
                )
            elif words[0] == "fsqa":
                done = cli(*words[1:])
                assert "Warning" not in done.stderr
                printed[line] = done.stdout + done.stderr
            else:
                printed[words[0]] = subprocess.check_output(words, text=True)
    return printed


@pytest.mark.slow
def test_the_quickstart():
    quickstart = re.search(r"quickstart: install\n\t\S+/(.*)", (ROOT / "Makefile").read_text())[1]
    run_all([quickstart.split()])
    scores = fsqa.show_study("quickstart")["scores"]
    found = fsqa.evaluate("models:/quickstart@champion", SAMPLE / "test")["metrics"]
    for domain in DOMAINS:
        assert found[f"{domain}/f1"] == scores[f"test/{domain}/f1"]
        assert found[f"{domain}/f1"] > scores[f"base/test/{domain}/f1"] + 10


def write_users_files():
    rows = pd.DataFrame(
        {"domain": e.domain, "question": e.question, "context": e.context, "answer": e.answers[0]}
        for split in ("train", "dev", "test")
        for e in sample(split)
    )
    rows[rows.domain != "incidents"].to_excel("questions.xlsx", index=False)
    rows[rows.domain == "incidents"].to_excel("incidents.xlsx", index=False)
    moods = {"good": "lovely fine great warm superb", "bad": "dull poor awful weak tedious"}
    with Path("reviews.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("text", "label")]
            + [
                (f"{opening} {word} {thing}.", label)
                for label, words in moods.items()
                for word in words.split()
                for thing in ("film", "story", "cast", "ending", "script")
                for opening in ("What a", "Such a", "It has a", "I saw a")
            ]
        )
    for text in blocks("docs/tutorial.md", "yaml"):
        Path(text.split()[1]).write_text(text)


@pytest.mark.slow
def test_the_tutorial_the_readme_and_the_python_page():
    write_users_files()
    printed = run_all(commands("docs/tutorial.md"))
    assert json.loads(printed["curl"])["predictions"][0]["answer"] == "7 May"
    [added] = [text for line, text in printed.items() if "incidents.xlsx" in line]
    assert set(re.findall(r"trial (\w+) #\d starts", added)) == {"incidents"}
    assert [m["version"] for m in fsqa.list_models() if "champion" in m["aliases"]] == [2]
    assert "Against trial 0 alone" in printed["fsqa study run mood.yaml"]
    assert "good" in next(text for line, text in printed.items() if "lovely" in line)

    fit, *shown = (words for words in commands("README.md") if words[0] == "fsqa")
    assert " ".join([*fit, "--time", "1m"]) in printed  # The tutorial has run it.
    printed = run_all(shown)
    assert any("7 May" in text for line, text in printed.items() if line.startswith("fsqa predict"))

    [script] = blocks("docs/python.md", "python")
    notebook = new_notebook(cells=[new_code_cell(script), new_code_cell("model, study, run")])
    NotebookClient(notebook, timeout=600).execute()
    printed, shown = (cell.outputs[-1] for cell in notebook.cells)
    assert printed.text.endswith("7 May\n")
    assert "trained for" in shown.data["text/plain"]
    assert len(shown.data["text/plain"]) < 3000


@pytest.mark.slow
def test_from_a_function_to_a_served_model():
    page = "docs/your-code.md"
    for text in (blocks(page, "python")[0], blocks(page, "yaml")[0]):
        Path(text.split()[1]).write_text(text)
    printed = run_all(commands(page)[:3])
    assert "is models:/wine@champion" in printed["fsqa study run wine.yaml"]
    assert json.loads(printed["curl"]) == {"predictions": [0]}


def test_the_python_page_names_the_whole_interface():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in fsqa.__all__ if not re.search(rf"[`.]{name}\b", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_page_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (target or page.name)).read_text())
        slugs = [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in headings]
        assert not anchor or anchor in slugs, (target, anchor)
