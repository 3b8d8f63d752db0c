"""Every format, as people save it, gives the same questions."""

import csv
import datetime
import gzip
import io
import json
import re
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from conftest import cli, refusal
from hypothesis import assume, given
from hypothesis import strategies as st

import fsqa
from fsqa.data.questions import read_questions
from fsqa.params import FileOptions

CONTEXT = 'Codes: NA, null; "007" and 1e5.\nThe café is in Oslo.'
ANSWERS = ["NA", "null", "007", "1e5", "café"]
ROWS = [(f"Which is {n}?", CONTEXT, a, CONTEXT.index(a)) for n, a in enumerate(ANSWERS)]
EXPECTED = [(q, c, (a,), ((at, at + len(a)),)) for q, c, a, at in ROWS]
HEADER = ("question", "context", "answer", "answer_start")
FLAT = [
    {"question": q, "context": c, "answers": {"text": [a], "answer_start": [at]}}
    for q, c, a, at in ROWS
]
QAS = [{"question": q, "answers": [{"text": a, "answer_start": at}]} for q, _, a, at in ROWS]


def read(name, **options):
    examples = read_questions(str(name), FileOptions(**options)).examples
    return [(e.question, e.context, e.answers, e.spans) for e in examples]


def table(rows=(HEADER, *ROWS), **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def workbook(rows, prepare=lambda book: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    prepare(book)
    book.save(content := io.BytesIO())
    return content.getvalue()


def merged(book):
    book.active.merge_cells("B2:B6")
    book.create_sheet("Notes", 0).append(["Each question has one answer."])


FORMS = {
    "squad": json.dumps({"data": [{"paragraphs": [{"context": CONTEXT, "qas": QAS}]}]}, indent=1),
    "lone objects": json.dumps(
        {
            "data": {
                "paragraphs": {
                    "context": CONTEXT,
                    "qas": [q | {"answers": q["answers"][0]} for q in QAS],
                }
            }
        }
    ),
    "flat lines": lines(FLAT),
    "flat list": json.dumps(FLAT, indent=2),
    "flat under data": json.dumps({"version": 2.0, "data": FLAT}),
    "one object after another": "\n".join(json.dumps(record, indent=2) for record in FLAT),
    **{
        f"pandas {way}": pd.DataFrame(FLAT).to_json(orient=way)
        for way in ("columns", "index", "split")
    },
    "lists": json.dumps(pd.DataFrame(FLAT).to_dict("list")),
    "short rows": table([(*HEADER, "notes"), *ROWS]),
    "spaced": table(delimiter="\t").replace("\t", ", "),
    "parquet": pd.DataFrame(FLAT).to_parquet(),
    "csv": table(),
    "tsv": table(delimiter="\t"),
    "no offsets": table(row[:3] for row in (HEADER, *ROWS)),
    "printed lists": pd.DataFrame(FLAT).to_csv(),
    "printed arrays": pd.read_parquet(io.BytesIO(pd.DataFrame(FLAT).to_parquet())).to_csv(),
    "haystack": table(
        [
            ("answer_id", "question_id", "text", "answer_start", "question", "context"),
            *((n, n, a, at, q, c) for n, (q, c, a, at) in enumerate(ROWS)),
        ]
    ),
    "spreadsheet": "\ufeff"
    + table(
        [
            ["[draft] Questions, final", "", "", ""],
            [],
            [" Question ", "CONTEXT", "Answer Text", "answer-start", ""],
            *([q, c, a, f"{at},0", ""] for q, c, a, at in ROWS),
            ["", "", "", ""],
        ],
        delimiter=";",
    ),
    "joined files": table([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "xlsx": workbook([["Title"], [], HEADER, *ROWS]),
    "merged cells": workbook([HEADER, *ROWS], merged),
}


def content_of(form):
    return FORMS[form].encode() if isinstance(FORMS[form], str) else FORMS[form]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike_with_no_extension_to_help(form, pack):
    Path("codes").write_bytes(pack(content_of(form)))
    assert read("codes") == EXPECTED
    assert not read_questions("codes").notes


@given(st.text(min_size=1), st.text(), st.text(min_size=1), st.text())
def test_any_text_survives_any_format(tmp_path_factory, question, before, answer, after):
    assume(question.strip() and answer.strip() and "\0" not in question + before + answer + after)
    context, folder = before + answer + after, tmp_path_factory.mktemp("any")
    row = (question, context, answer, len(before))
    (folder / "a.jsonl").write_text(lines([dict(zip(HEADER, row, strict=True))]))
    (folder / "a.csv").write_text(table([HEADER, row]), newline="")
    for name in ("a.jsonl", "a.csv"):
        [(asked, told, answers, [(start, end)])] = read(folder / name)
        assert (asked, told, answers) == (question.strip(), context, (answer.strip(),))
        assert (start, context[start:end]) == (len(before) + answer.index(answers[0]), answers[0])


def test_columns_can_be_named_and_a_missing_one_gets_a_suggestion():
    Path("a.csv").write_text(table([("Frage", "Text, ganz", "Antwort"), *(r[:3] for r in ROWS)]))
    named = "question=frage, context=Text, ganz,answer=Antwort"
    assert read("a.csv", columns=named) == EXPECTED
    assert "did you mean 'Antwort'" in refusal(read, "a.csv", columns=named + "en")
    assert "has no 'question'; choose from Frage, Text, ganz, Antwort" in refusal(read, "a.csv")
    assert "did you mean 'answer'" in refusal(fsqa.check_data, "a.csv", columns="anser=x")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_named_and_never_guessed(encoding):
    Path("a.csv").write_bytes(table().encode(encoding))
    said = refusal(read, "a.csv")
    assert "not UTF-8" in said and "`encoding` option" in said
    assert read("a.csv", encoding=encoding) == EXPECTED


def test_empty_answer_lists_mean_unanswerable_only_beside_labels():
    empty = FLAT[0] | {"answers": {"text": [], "answer_start": []}}
    Path("a.jsonl").write_text(lines([empty, FLAT[1]]))
    assert [answers for _, _, answers, _ in read("a.jsonl")] == [("",), ("null",)]
    Path("a.jsonl").write_text(lines([empty, empty]))
    assert [answers for _, _, answers, _ in read("a.jsonl")] == [(), ()]
    Path("a.csv").write_text("question,context,answer,is_impossible\nQ,C,,TRUE\nQ,C,,FALSE\n")
    assert [answers for _, _, answers, _ in read("a.csv")] == [("",), ()]


def test_numbers_stay_as_they_were_typed():
    Path("a.json").write_text(
        '{"id": 7, "question": "Q", "context": "1.1 or 1.10", "answer": 1.10}'
    )
    assert read("a.json")[0][2:] == (("1.10",), ((7, 11),))
    cells = {
        "2019": (2019, "General"),
        "5.0%": (0.05, "0.0%"),
        "007": (7, "000"),
        "4.0": (4, "0.0"),
        "1,200": (1200, "#,##0"),
        "$1,200.50": (1200.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)'),
        "=SUM(A1)": ("=SUM(A1)", "General"),
    }

    def fill(book):
        for value, style in cells.values():
            book.active.append(("Q", " ".join(cells), value))
            book.active.cell(book.active.max_row, 3).number_format = style

    Path("a.xlsx").write_bytes(workbook([HEADER[:3]], fill))
    assert [row[2] for row in read("a.xlsx")] == [(shown,) for shown in cells]


def test_a_formulas_result_is_read_and_its_error_is_refused():
    with zipfile.ZipFile(io.BytesIO(workbook([HEADER[:3], ("Q", "C", "=B2")]))) as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}

    def answers(kind, result):
        cell = f'<c r="C2" t="{kind}"><f>B2</f><v>{result}</v></c>'
        saved = {name: re.sub('<c r="C2".*?</c>', cell, text) for name, text in parts.items()}
        Path("a.xlsx").write_bytes(zipped(**saved))
        return read("a.xlsx")[0][2]

    assert (answers("str", "C"), answers("str", "")) == (("C",), ())
    assert "row 2: an answer: the formula =B2 gives #N/A" in refusal(answers, "e", "#N/A")


def test_lists_as_numpy_prints_them_and_mrqa_as_hugging_face_has_it():
    cells = ("Q", "The buyer's", """['buyer' "The buyer's"]""", "[4 0]")
    Path("a.csv").write_text(table([HEADER, cells]))
    assert read("a.csv")[0][2:] == (("buyer", "The buyer's"), ((4, 9), (0, 11)))
    detected = {"text": ["b"], "char_spans": [{"start": [2], "end": [2]}]}
    Path("a").write_text(lines([{"question": "Q", "context": "a b", "detected_answers": detected}]))
    assert read("a")[0][2:] == (("b",), ((2, 3),))


def test_what_is_skipped_or_mended_is_counted():
    records = [
        {"question": "Cut \ud83d", "context": "C", "domain": "a"},
        {"question": " ", "context": "C", "domain": "a"},
        {"question": "Q", "context": None, "domain": None},
    ]
    Path("a.jsonl").write_text(lines(records))
    reading = read_questions("a.jsonl")
    assert [e.question for e in reading.examples] == ["Cut \ufffd", "Q"]
    assert (reading.repaired, reading.skipped, reading.notes.total()) == (1, 1, 4)


def two_sheets(book):
    book.copy_worksheet(book.active)


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


BAD = {
    "line 3: has 4 cells": "question,context,answer\nQ,C,A\nQ,C, and more,A\n",
    "line 2: a quote is out of place": 'question,context,answer\nQ,"C,A\nQ,C,A\n',
    "more than one column is called 'answer'": "question,context,answer,answer\nQ,C,A,B\n",
    "line 2: answer_start must be a whole number": table([HEADER, ("Q", "C", "C", "1.234")]),
    "line 2: is_impossible must be": "question,context,is_impossible\nQ,C,maybe\n",
    "differ only in case": "question,context,domain\nQ,C,Law\nQ,C,law\n",
    "line 2, column 13: not valid JSON": lines(FLAT[:1]) + '{"question": ',
    "the key 'answer' is given twice": '{"question": "Q", "answer": "A", "answer": "B"}',
    "context must be text": lines([{"question": "Q", "context": ["C"]}]),
    "an answer needs a `text`": lines([FLAT[0] | {"answers": [{"gold": "NA"}]}]),
    "row 2: an answer was turned into the date": workbook(
        [HEADER, ("Q", "On 3 March.", datetime.date(2026, 3, 3))]
    ),
    "both hold data": workbook([HEADER, *ROWS], two_sheets),
    "not a readable xlsx": zipped(**{"xl/a": "text"}),
    "unpack it first": zipped(a="text"),
    "not a readable Parquet": FORMS["parquet"][:200],
    "cannot be read": gzip.compress(table().encode())[:40],
    "save it as xlsx": b"\xd0\xcf\x11\xe0",
    "nested more than 50 deep": "[" * 100_000,
    "is nested more than": '{"data": [' * 200 + "]}" * 200,
    "context is over the limit": lines([{"question": "Q", "context": "a" * 1_000_001}]),
}


@pytest.mark.parametrize("cause", BAD)
def test_what_is_ambiguous_or_broken_is_refused_with_its_place(cause):
    Path("bad").write_bytes(BAD[cause].encode() if isinstance(BAD[cause], str) else BAD[cause])
    said = refusal(read, "bad")
    assert "bad: " in said and cause in said and "\n" not in said


def test_data_check_counts_each_file_and_their_overlap():
    extra = [
        ("Moved?", CONTEXT, "Oslo", 3),
        ("Lost?", CONTEXT, "Rome", ""),
        ("No?", CONTEXT, "", ""),
    ]
    Path("train.csv").write_text(table([HEADER, *ROWS, ROWS[0], *extra]))
    Path("dev.jsonl").write_text(lines([FLAT[1] | {"question": "WHICH is  1?"}]))
    Path("pairs.tsv").write_text("sentence1\tsentence2\tis_duplicate\na\tb\t1.0\nc\td\t1\ne\tf\t\n")
    found = fsqa.check_data("train.csv", "dev.jsonl", "pairs.tsv")
    counts = [
        [f[k] for k in ("examples", "repaired", "skipped", "duplicates")] for f in found["files"]
    ]
    assert counts == [[7, 1, 2, 1], [1, 0, 0, 0], [2, 0, 1, 0]]
    assert found["files"][2]["labels"] == {"1": 2}
    assert [shared["examples"] for shared in found["overlap"]] == [1]
    task = {
        "kind": "regression",
        "train": "pairs.tsv",
        "text": "sentence1",
        "label": "is_duplicate",
    }
    Path("tasks.yaml").write_text(json.dumps({"tasks": {"t": task}}))
    assert "two different labels" in refusal(fsqa.check_data, "tasks.yaml")
    Path("pairs.tsv").write_text("sentence1\tis_duplicate\na\t1\nb\t2\nc\t3\nd\t4\n")
    shown = cli("data", "check", "tasks.yaml", "train.csv", "dev.jsonl").stdout
    assert "4 examples, 0 repaired, 0 skipped" in shown and "Overlap" in shown
