"""The report, the export, and MLflow's UI in a browser."""

import json
import os
import re
import shutil
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import pytest
from conftest import ROOT, SAMPLE, answers, eventually, free_port, refusal, sample, started
from playwright.sync_api import expect, sync_playwright

import fsqa
from fsqa.data.writers import squad_document
from fsqa.errors import redact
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
    dev, test = (
        Run(study["model"]["run_id"]).read_table(f"{s}-answers.json") for s in ("dev", "test")
    )
    assert page.count('class="card"') == sum(row["f1"] < 100 for row in dev + test)
    assert dev[0]["question"].endswith(MARKUP) and dev[0]["gold"]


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

        wrong = page.locator("#wrong-dev")
        wrong.get_by_label("Domain").select_option(label="recipes")
        assert set(wrong.locator(".card:visible b + .aside").all_inner_texts()) == {"recipes"}
        page.set_viewport_size({"width": 375, "height": 700})
        page.reload()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        verdict = page.locator("[data-label=verdict]").first.bounding_box()
        assert verdict["x"] + verdict["width"] <= 375


def first_screen(name):
    address = Path(fsqa.report_study(name)["output"]).absolute().as_uri()
    with browser_page(allowed=address) as (page, problems):
        page.goto(address)
        assert not problems
        return page.locator(".headline").inner_text(), page.locator("h2").all_inner_texts()


@pytest.mark.slow
def test_the_report_follows_the_registry(study_file):
    fsqa.run_study(study_file({"epochs": 0, "holdout": 0.5}, trials=1, register="m", promote=True))
    assert "is not the champion: it was refused" in first_screen("s")[0]
    fsqa.promote_model("m", force=True, reason="to see it")
    said, _ = first_screen("s")
    assert "is the champion: it was forced" in said and "refused" not in said


@pytest.mark.slow
def test_an_unfinished_study_says_so_until_it_ends(home):
    calls = []

    def train(params, report):
        calls.append(params)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return {"error": params["x"], "seconds": -params["x"]}

    objective = [{"metric": metric, "direction": "minimize"} for metric in ("error", "seconds")]
    study = {
        "name": "f",
        "function": train,
        "search": {"x": list(range(6))},
        "objective": objective,
    }
    with pytest.raises(KeyboardInterrupt):
        fsqa.run_study(study)
    said, sections = first_screen("f")
    assert "unfinished, at 3 of 6 trials" in said
    assert sections == ["The leaders so far", "The search"]
    with Run(fsqa.run_study(study)["run_id"]).fetching("report.html") as logged:
        assert "The best error is 0" in logged.read_text()


def test_each_run_has_a_score_and_shows_only_the_parameters_in_use(study_file):
    grid = {"search": {"lr": [0.02, 0.01, 1e-9]}, "sampler": "grid", "trials": 3, "repeats": 2}
    results = fsqa.run_study(study_file({"domain": "parcels", "epochs": 4}, **grid))
    best, pruned = results["best"]["all"], Run(results["trials"][-1]["run_id"])
    assert pruned.status == "KILLED"
    assert max(pruned.history("best/dev/f1").values()) == max(pruned.history("dev/f1").values())
    for run in (best["run_id"], results["run_id"]):
        assert Run(run).fetch().data.metrics["mean/dev/f1"] == best["value"]
    curve, bests = (Run(best["run_id"]).history(key) for key in ("dev/f1", "best/dev/f1"))
    assert list(bests.values()) == list(accumulate(curve.values(), max))
    assert (
        "smart_lambda" in (params := pruned.fetch().data.params) and "smart_epsilon" not in params
    )


@pytest.mark.slow
def test_the_ui_compares_trials_and_shows_the_champion(study):
    assert redact(study["link"]) == study["link"]  # Messages are redacted.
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
        expect(page.get_by_text("Trained on:")).to_contain_text("train.json")


@pytest.mark.slow
def test_the_ui_of_a_server_that_proxies_artifacts(study_file, home, monkeypatch):
    root = f"http://127.0.0.1:{free_port()}"
    options = ["--host", "127.0.0.1", "--port", root.rpartition(":")[2], "--workers", "1"]
    options += [
        "--backend-store-uri",
        f"sqlite:///{home}/mlflow.db",
        "--artifacts-destination",
        home / "served",
    ]
    light = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    with started(
        "server",
        *options,
        "--uvicorn-opts",
        "--no-access-log",
        program="mlflow",
        env=os.environ | light,
    ):
        eventually(lambda: answers(f"{root}/health"))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", root)
        grid = {"search": {"lr": [0.02, 0.01, 1e-9]}, "sampler": "grid", "trials": 3}
        params = {"domain": "parcels", "epochs": 4, "train_layers": "all", "batch_size": 8}
        study = fsqa.run_study(study_file(params, **grid, register="m"))
        assert study["trials"][-1]["state"] == "PRUNED"
        fsqa.report_study("s")
        model, pruned = Run(study["model"]["run_id"]), Run(study["trials"][-1]["run_id"])
        experiment = f"{root}/#/experiments/{model.fetch().info.experiment_id}"
        with browser_page(allowed=root) as (page, _):
            page.goto(study["link"])
            row = page.locator(f"[row-id='{pruned.id}']")
            expect(row.get_by_text("pruned after epoch")).to_be_attached()
            score = pruned.fetch().data.metrics["best/dev/f1"]
            assert score < study["best"]["all"]["value"]
            expect(row.get_by_text(str(score)[:3]).first).to_be_attached()

            page.reload()
            page.get_by_role("button", name="trials").click()
            page.get_by_role("menuitem", name="trials").click()
            expect(row.get_by_text("pruned after epoch")).to_be_attached()

            page.goto(f"{experiment}/models/{model.tags['fsqa.model_id']}")
            expect(page.get_by_text("best/dev/f1", exact=True).first).to_be_visible()
            expect(page.locator("a[href='#/models/m/versions/1']").first).to_be_visible()
            expect(page.get_by_text("Not registered")).to_have_count(0)
            expect(
                page.get_by_text(f"dev (#{model.datasets[-1].dataset.digest})").first
            ).to_be_visible()

            page.goto(f"{experiment}/runs/{model.id}/artifacts/dev-answers.json")
            expect(page.get_by_role("columnheader", name="gold")).to_be_visible()
