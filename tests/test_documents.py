"""Questions over files, and data that is in memory."""

import json
from pathlib import Path

import pandas as pd
import pyarrow
import pytest
from conftest import SAMPLE, cli, close, refusal, sample
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

import fsqa
from fsqa.answering import windows

FILLER = "Put the rice in a pot and stir it. " * 120
NEEDLES = {
    "notes.txt": "Cobalt crate left Oslo",
    "deep/page.html": "Heron queue lost leader",
    "scan.pdf": "Juniper certificate expired",
    "guide.md": "Maple pallet sailed",
}


@pytest.fixture
def folder():
    Path("docs/deep").mkdir(parents=True)
    Path("docs/notes.txt").write_bytes(f"\ufeff{FILLER}\r\n{NEEDLES['notes.txt']}.".encode())
    Path("docs/guide.md").write_text(f"# Title\n\n{NEEDLES['guide.md']}.\n\n{FILLER}")
    page = f"<script>hidden()</script><p>{FILLER}</p><p>Heron <b>queue</b> lost leader.</p>"
    Path("docs/deep/page.html").write_text(page)
    Path("docs/picture.png").write_bytes(b"\x89PNG")
    with PdfPages("docs/scan.pdf") as pdf:
        for text in ("A first page.", "Juniper certificate\nexpired."):
            (figure := Figure()).text(0.1, 0.5, text)
            pdf.savefig(figure)
    return Path("docs")


def test_each_kind_of_document_is_read_as_its_text(folder):
    documents = fsqa.Documents(folder)
    assert "4 files" in repr(documents) and "hidden" not in documents.text
    for name, needle in NEEDLES.items():
        start = documents.text.index(needle)
        row = documents.located({"answer": needle, "start": start, "end": start + len(needle)})
        assert (row["source"], row["page"]) == (f"docs/{name}", 2 if "pdf" in name else None)
        if name.endswith((".txt", ".md")):
            text = Path(row["source"]).read_text(encoding="utf-8-sig")
            assert text[row["start"] : row["end"]] == needle
    Path("docs/scan.pdf").write_bytes(b"%PDF-1.4 and no more")
    assert "scan.pdf: not a readable PDF" in refusal(fsqa.Documents, folder)


def test_documents_are_indexed_once_and_no_answer_crosses_two(tiny, folder, monkeypatch):
    made, index = [], windows.Sentences
    monkeypatch.setattr(windows, "Sentences", lambda *given: made.append(1) or index(*given))
    model, documents = fsqa.load_model(tiny()), fsqa.Documents(folder)
    texts = {file.source: file.text for file in documents.files}
    for needle in NEEDLES.values():
        [row] = model.predict(question=needle, documents=documents, top_k=20)
        for one in (row, *row["alternatives"]):
            assert texts[one["source"]][one["start"] : one["end"]] == one["answer"]
        [passage] = documents.indexes.values()
        read = passage.offsets[passage.sentences.select(needle, 10), 0]
        assert documents.text.index(needle) in read
    assert len(made) == 1


def test_the_command_line_asks_documents_and_stops_a_path_given_as_a_passage(tiny, folder):
    Path("asked.csv").write_text("question\nWho left Oslo?\nWhat expired?\n")
    done = cli("predict", tiny(), "--data", "asked.csv", "--documents", folder, "--json")
    assert [row["source"][:5] for row in json.loads(done.stdout)] == ["docs/"] * 2
    assert "not .png" in done.stderr and "empty passage" not in done.stderr
    assert "--documents" in refusal(fsqa.predict, tiny(), question="Q?", context="docs/")


def frame(split):
    return pd.DataFrame(
        {"id": e.id, "domain": e.domain, "question": e.question, "context": e.context}
        | {"answer": e.answers[0], "answer_start": e.spans[0][0]}
        for e in sample(split)
    )


def test_a_table_in_memory_is_read_and_tracked_as_its_file_is(quick):
    from_files = fsqa.train_expert(**quick)
    rows = frame("dev").to_dict("records")
    run = fsqa.train_expert(**quick | {"train": frame("train"), "dev": rows})
    assert run["metrics"]["best/dev/f1"] == from_files["metrics"]["best/dev/f1"]
    again = fsqa.reproduce_run(run["run_id"])
    assert again["run_id"] != run["run_id"] and len(repr(run)) < 200

    model = fsqa.load_model(run["run_id"])
    assert "trained for incidents, parcels, recipes>" in repr(model)
    expected, scores = model.predict(SAMPLE / "dev"), fsqa.evaluate(run["run_id"], SAMPLE / "dev")
    for table in (
        frame("dev").set_index("id"),
        rows,
        pyarrow.Table.from_pylist(rows),
        sample("dev"),
    ):
        assert model.predict(table) == close(expected)
        assert fsqa.evaluate(run["run_id"], table)["metrics"] == scores["metrics"]
    assert fsqa.check_data(frame("dev"))["files"][0]["examples"] == 96
    [one] = model.predict(rows[0]["question"], rows[0]["context"])
    assert one["answer"] == expected[0]["answer"]
    assert "the data: row 2: has no 'context'" in refusal(
        model.predict, [rows[0], {"question": "Q"}]
    )
