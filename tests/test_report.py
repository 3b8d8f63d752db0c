"""The report, the export, and MLflow's UI in a browser."""

import json
import os
import re
import shutil
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import ROOT, SAMPLE, answers, eventually, free_port, refusal, sample, started
from playwright.sync_api import expect, sync_playwright

import fsqa
from fsqa.data.writers import squad_document
from fsqa.study.report.examples import marked
from fsqa.tracking.runs import Run

MARKUP = "</script><script>alert(1)</script><img src=x onerror=alert(2)>"
DOMAIN = "<b>Q&A</b> %{x}"


@pytest.fixture
def study(study_file):
    """Two domains, one with markup in its name, and markup in every question."""
    for split in ("train", "dev", "test"):
        examples = [
            replace(e, question=e.question + MARKUP, domain=e.domain.replace("parcels", DOMAIN))
            for e in sample(split)
            if e.domain != "incidents"
        ]
        Path(f"{split}.json").write_text(json.dumps(squad_document(examples)))
    params = {split: f"{split}.json" for split in ("train", "dev", "test")}
    params |= {"train_layers": "all", "batch_size": 8}  # So that the trials' scores differ.
    search = {"lr": {"low": 3e-3, "high": 3e-2, "log": True}, "augment_count": [0, 1]}
    settings = {"for_each": "domain", "compose": True, "register": "m", "trials": 6}
    return fsqa.run_study(study_file(params, search=search, pruner="none", **settings))


def test_the_export_answers_the_manuals_queries_and_the_report_is_logged(study):
    counts = fsqa.export_study("s", "s.db")["tables"]
    assert (counts["trials"], counts["examples"], counts["results"]) == (12, 64, 12 * 3 * 32)
    queries = re.findall(
        r'(?s)sqlite-utils query mine.db "(.*?)"', (ROOT / "docs/results.md").read_text()
    )
    assert len(queries) == 3
    with closing(sqlite3.connect("s.db")) as db:
        assert all(db.execute(query).fetchall() for query in queries)
        winners = db.execute(
            "select search, avg(f1) from results join trials using (search, trial) "
            "where winner and epoch = kept_epoch group by search"
        )
        assert dict(winners) == pytest.approx({k: v["value"] for k, v in study["best"].items()})
    assert fsqa.export_study("s", "s.db")["tables"] == counts
    assert "not an earlier output" in refusal(fsqa.export_study, "s", "mlflow.db")

    page = Path(fsqa.report_study("s")["output"]).read_text()
    assert "<script>alert" not in page and "&lt;script&gt;alert" in page
    assert "report.html" in Run(study["run_id"]).list_files()


def test_answers_are_marked_in_their_passage():
    pieces = marked("x" * 999 + "abcde" + "y" * 999, {"old": (999, 1002), "new": (1001, 1004)})
    assert pieces[1:-1] == [("ab", "old"), ("c", "old new"), ("de", "new")]
    assert sum(len(text) for text, _ in pieces) < 400


@contextmanager
def browser_page(*, allowed):
    """A page, and the list of what went wrong on it. Only `allowed` addresses are fetched."""
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI"), "CI has to install chromium"
        pytest.skip("needs chromium on PATH")
    problems = []

    def fetch(route):
        if route.request.url.startswith(allowed):
            return route.continue_()
        problems.append(route.request.url)
        return route.abort()

    with sync_playwright() as playwright:
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[no_names])
        page = browser.new_page(viewport={"width": 1500, "height": 900})
        page.route("**/*", fetch)
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", problems.append)
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        expect.set_options(timeout=30_000)
        yield page, problems


@pytest.mark.slow
def test_the_report_renders_alone_and_text_stays_text(study):
    address = Path(fsqa.report_study("s")["output"]).absolute().as_uri()
    with browser_page(allowed=address) as (page, problems):
        page.goto(address)
        expect(page.locator(".js-plotly-plot")).to_have_count(page.locator("figure").count())
        expect(page.get_by_text("Importance (PED-ANOVA)").first).to_be_visible()
        expect(page.locator(".ytick", has_text=DOMAIN)).to_have_text(DOMAIN)
        expect(page.locator(".card").first).to_contain_text(MARKUP)
        assert not problems


@pytest.mark.slow
def test_the_ui_compares_trials_and_shows_the_champion(study):
    assert fsqa.promote_model("m", data=SAMPLE / "test", force=True, reason="to see it")["promoted"]
    root = f"http://127.0.0.1:{free_port()}"
    with (
        started("ui", "--port", root.rpartition(":")[2]),
        browser_page(allowed=root) as (page, _),
    ):
        eventually(lambda: answers(f"{root}/health"))
        page.goto(study["link"].replace("http://127.0.0.1:5000", root))
        page.get_by_role("button", name="Close", exact=True).first.click()  # MLflow's assistant.
        expect(page.get_by_text("best/dev/f1", exact=True).first).to_be_visible()
        for name in ("recipes #0", "recipes #1"):
            link = page.get_by_role("link", name=name, exact=True)
            row = link.locator("xpath=ancestor::*[@role='row']").get_attribute("row-id")
            page.locator(f"[row-id='{row}'] input[type=checkbox]").first.check()
        page.get_by_role("button", name="Compare", exact=True).click()
        expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible()
        for trial in [t for t in study["trials"] if t["domain"] == "recipes"][:2]:
            expect(page.get_by_text(str(trial["params"]["lr"]), exact=True).first).to_be_attached()

        page.goto(f"{root}/#/models")
        page.get_by_role("dialog").get_by_label("Close").click()  # MLflow's tour of the registry.
        page.get_by_role("link", name="m", exact=True).click()
        expect(page.get_by_text("champion").first).to_be_visible()
        page.get_by_role("link", name="Version 1").click()
        expect(page.get_by_text("The reason given: to see it")).to_be_visible()
