"""What labelling tools export, and the ways that data sets mark a missing answer."""

import json
from pathlib import Path

import pandas as pd
import pyarrow
import pytest
from conftest import cli, refusal
from pyarrow import feather, ipc

import fsqa
from fsqa.data.questions import read_questions
from fsqa.data.texts import read_texts
from fsqa.params import FileOptions
from fsqa.params.tasks import TaskSpec

QUESTION, TEXT = (
    "Which pier is shut?",
    "The east pier opens at nine. Repairs have shut the east pier.",
)
SPAN = {"start": 51, "end": 60, "text": "east pier", "labels": ["Answer"]}
LONGER = {"start": 47, "end": 60, "text": "the east pier", "labels": ["Answer"]}
WRONG = {"start": 23, "end": 27, "text": "nine", "labels": ["Answer"]}
ASKED = {"question": QUESTION, "text": TEXT}


def saved(rows, name="export.json"):
    if name.endswith(".csv"):
        cells = [
            {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in r.items()}
            for r in rows
        ]
        pd.DataFrame(cells).to_csv(name, index=False)
    else:
        Path(name).write_text(json.dumps(rows))
    return name


def questions(name, **options):
    return read_questions(name, FileOptions(**options)).examples


def labels(name, **settings):
    spec = TaskSpec(kind="classification", train=name, **settings)
    return [example.label for example in read_texts("t", spec, "train")]


def annotation(*values, name="answer", **fields):
    return {"result": [{"from_name": name, "value": value} for value in values], **fields}


def flat(number, **cells):
    return {"annotation_id": number, "annotator": 1, "id": 7, "lead_time": 2.5, **cells}


def offsets(span):
    return {"label": "answer", "start": span["start"], "end": span["end"]}


STUDIO_FLAT = [flat(1, **ASKED, label=[SPAN]), flat(2, **ASKED), flat(3, **ASKED, label=[LONGER])]
TWO_ANSWERS = {
    "studio.json": [
        {
            "id": 7,
            "data": ASKED,
            "annotations": [
                annotation(WRONG, was_cancelled=True),
                annotation(SPAN, WRONG | {"labels": ["Evidence"]}),
                annotation(LONGER),
            ],
            "predictions": [annotation(WRONG)],
        }
    ],
    "studio-min.json": STUDIO_FLAT,
    "studio.csv": STUDIO_FLAT,
    "argilla.json": [
        {
            "fields": {"question": QUESTION, "context": TEXT},
            "suggestions": {"answer": {"value": [offsets(WRONG)]}},
            "responses": {
                "answer": [
                    {"value": [offsets(WRONG)], "status": "discarded"},
                    *({"value": [offsets(span)]} for span in (SPAN, LONGER)),
                ]
            },
        }
    ],
    "argilla-flat.json": [
        ASKED
        | {"answer.responses": [[offsets(span)] for span in (SPAN, WRONG, LONGER)]}
        | {"answer.responses.status": ["submitted", "draft", "submitted"]}
        | {"answer.suggestion": [offsets(WRONG)]}
    ],
    "prodigy.json": [
        {"text": TEXT, "meta": {"question": QUESTION}, "_task_hash": 1}
        | {"spans": [offsets(span) | {"token_start": 1}], "answer": verdict}
        for span, verdict in ((WRONG, "reject"), (SPAN, "accept"), (LONGER, "accept"))
    ],
    "doccano.json": [ASKED | {"label": [[51, 60, "A"], [47, 60, "A"]], "Comments": []}],
    "doccano-relations.json": [
        ASKED | {"entities": [{"start_offset": start, "end_offset": 60} for start in (51, 47)]}
    ],
    "own.json": [
        ASKED | {"answers": {"answer": ["east pier", "the east pier"], "begin": [51, 47]}}
    ],
}


@pytest.mark.parametrize("name", TWO_ANSWERS)
def test_each_annotation_that_counts_is_a_gold_answer_at_its_own_offset(name):
    [found] = questions(saved(TWO_ANSWERS[name], name))
    assert (found.question, found.context) == (QUESTION, TEXT)
    assert found.answers == ("east pier", "the east pier")
    assert found.spans == ((51, 60), (47, 60))


def test_a_task_with_only_a_prediction_or_a_cancelled_annotation_has_no_label():
    tasks = [
        {"data": ASKED, "annotations": [], "predictions": [annotation(SPAN)]},
        {"data": ASKED, "annotations": [annotation(SPAN, was_cancelled=True)]},
        {"data": ASKED, "annotations": [annotation({"text": ["nine"]})]},
    ]
    assert [e.answers for e in questions(saved(tasks))] == [(), (), ("nine",)]
    [file] = fsqa.check_data("export.json")["files"]
    assert file["notes"]["rows that their tool marked as rejected, ignored or cancelled"] == 1
    assert file["duplicate_rows"] == [["[0]", "[1]", "[2]"]]


def chosen(*choices):
    return [annotation({"choices": [choice]}, name="mood") for choice in choices]


MOODS = ["good", "bad", None]
CLASSES = {
    "studio.json": [
        {"data": {"text": "a"}, "annotations": chosen("bad", "good", "good")},
        {"data": {"text": "b"}, "annotations": chosen("bad"), "predictions": chosen("good")},
        {"data": {"text": "c"}, "annotations": chosen("bad", "good")},
    ],
    "studio.csv": [flat(n, id=n, text="abc"[n], mood=mood) for n, mood in enumerate(MOODS)],
    "studio-min.json": [flat(n, id=n, text="abc"[n], mood=mood) for n, mood in enumerate(MOODS)],
    "prodigy.json": [
        {"text": text, "label": label, "answer": verdict}
        for text, label, verdict in zip(
            "abc", ["good", "bad", "bad"], ["accept", "accept", "reject"], strict=True
        )
    ],
    "prodigy-choice.json": [
        {"text": text, "accept": [mood or "bad"], "answer": "accept" if mood else "ignore"}
        for text, mood in zip("abc", MOODS, strict=True)
    ],
    "argilla.json": [
        {"fields": {"text": text}, "responses": {"mood": [{"value": mood}]} if mood else {}}
        for text, mood in zip("abc", MOODS, strict=True)
    ],
    "doccano.json": [{"text": "t", "label": [m] if m else [], "Comments": []} for m in MOODS],
    "lists.csv": [{"text": "t", "label": [mood] if mood else []} for mood in MOODS],
}


@pytest.mark.parametrize("name", CLASSES)
def test_classes(name):
    assert labels(saved(CLASSES[name], name)) == MOODS
    assert fsqa.check_data(name)["files"][0]["labels"] == {"bad": 1, "good": 1}


def test_a_verdict_can_itself_be_the_label():
    assert labels(saved(CLASSES["prodigy.json"]), label="answer") == ["accept", "accept", "reject"]


def test_fasttext():
    Path("a.txt").write_text("__label__good Nice, warm soup\n\n__label__bad Late\n")
    assert labels("a.txt") == ["good", "bad"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["a", "b", "a#b"], "multi-label"),
        (["x|y", "y|x"], "multi-label"),
        (["1", "2", "1,2"], "multi-label"),
        (["a", ["a", "b"]], "multi-label"),
        (["a", "['a', 'b']"], "multi-label"),
        (["POSITIVE", "positive", "no"], "differ only in case"),
    ],
)
def test_data_check_refuses_the_labels_that_training_would(given, cause):
    name = saved([{"text": f"text {n}", "label": label} for n, label in enumerate(given * 3)])
    Path("tasks.yaml").write_text(f"tasks: {{t: {{kind: classification, train: {name}}}}}")
    assert cause in refusal(fsqa.check_data, name)
    assert cause in refusal(fsqa.check_data, "tasks.yaml")


def test_classes_may_have_separators_in_their_names():
    given = ["C#", "F#", "food#price", "food#taste", "yes", "yes, often"]
    name = saved([{"text": "t", "label": label} for label in given])
    assert list(fsqa.check_data(name)["files"][0]["labels"]) == given


def test_data_check_refuses_a_dev_label_that_train_lacks():
    saved([{"text": t, "label": t} for t in "ab"], "train.json")
    saved([{"text": "c", "label": "c"}], "dev.json")
    Path("t.yaml").write_text(
        "tasks: {t: {kind: classification, train: train.json, dev: dev.json}}"
    )
    assert "not in the training data" in refusal(fsqa.check_data, "t.yaml")


def test_dotted_paths():
    name = saved([{"in": {"q": QUESTION, "pages": [TEXT]}, "gold": [{"at": SPAN}], "n": 3}])
    assert "choose from in.q, in.pages, gold.at.text" in refusal(questions, name)
    for answer in ("gold.at", "gold.at.text", "gold.0.at"):
        [found] = questions(name, columns=f"question=in.q,context=in.pages.0,answer={answer}")
        assert found.spans == ((51, 60),)
    said = refusal(questions, name, columns="question=in.q,context=in.pages,answer=gold.x")
    assert "gold.at.text" in said
    assert "in.q" not in said
    assert labels(saved([{"a": {"b": "t", "c": ["x"]}}]), text="a.b", label="a.c") == ["x"]


def test_byte_offsets_are_named_and_then_read():
    answer = {"plaintext_start_byte": 54, "plaintext_end_byte": 63}
    row = {"language": "english", "question_text": QUESTION, "document_plaintext": "É " + TEXT}
    name = saved([row | {"annotations": [{"minimal_answer": answer}]}])
    said = refusal(questions, name)
    assert "did you mean 'document_plaintext'" in said
    assert "nested byte offsets, which the column answer=annotations.minimal_answer" in said
    [found] = questions(
        name, columns="context=document_plaintext,answer=annotations.minimal_answer"
    )
    assert (found.answers, found.spans) == (("east pier",), ((53, 62),))


def test_hints():
    said = refusal(questions, saved([{"question_text": "Who?", "contest": 3, "body": "Me."}]))
    assert "choose from body (" in said
    said = refusal(questions, saved([{"question": "Who?", "contxt": "Me."}], "a.csv"))
    assert "a.csv: the header: has no 'context'; did you mean 'contxt'?" in said
    Path("b.csv").write_text("The soup was warm and rich,good\nLate,bad\n")
    for said in (refusal(labels, "b.csv"), refusal(questions, "b.csv")):
        assert "the header: is missing" in said
        assert "soup" not in said


def marked(marker, appended):
    rows = []
    for n in range(4):
        passage = f"Gate {n} opens at nine." + f" {marker}" * appended
        rows += [
            {"question": q, "context": passage, "answer": a}
            for q, a in (("When?", "nine"), ("Why?", marker))
        ]
    return saved(rows, "marked.csv")


@pytest.mark.parametrize("appended", [True, False])
@pytest.mark.parametrize("marker", ["CANNOTANSWER", "N/A", "keine Antwort"])
def test_a_marker_stops_the_reading_until_it_is_named(marker, appended):
    name = marked(marker, appended)
    assert f"4 of 8 answers are {marker!r}" in refusal(fsqa.check_data, name)
    found = questions(name, no_answer=marker.swapcase())
    assert [e.unanswerable for e in found] == [False, True] * 4
    assert all(e.context.endswith("nine.") for e in found)
    assert not any(e.unanswerable for e in questions(name, no_answer="off"))


def test_a_common_answer_that_is_quoted_is_no_marker():
    rows = [{"question": "Faults?", "context": f"None in {n}.", "answer": "None"} for n in range(5)]
    assert len(questions(saved(rows))) == 5


def test_a_marker_through_the_commands(quick):
    name = marked("N/A", appended=True)
    printed = cli("data", "check", name, "--no-answer", "n/a", "--json").stdout
    assert json.loads(printed)["files"][0]["unanswerable"] == 4
    run = fsqa.train_expert(model=quick["model"], train=name, no_answer="N/A", epochs=1)
    assert "dev/unanswerable_f1" in run["metrics"]
    assert "unanswerable_f1" in fsqa.evaluate(run["run_id"], name, no_answer="N/A")["metrics"]


def test_arrow_files_and_saved_folders():
    row = {
        "question": QUESTION,
        "context": TEXT,
        "answers": {"text": ["east pier"], "answer_start": [51]},
    }
    table = pyarrow.Table.from_pylist([row] * 100)
    feather.write_feather(table, "piers.feather")
    (folder := Path("splits/piers")).mkdir(parents=True)
    for name in ("data-00000-of-00001.arrow", "cache-1.arrow"):
        with ipc.new_stream(folder / name, table.schema) as writer:
            writer.write_table(table)
    for name in (folder / "state.json", folder / "dataset_info.json", "splits/dataset_dict.json"):
        Path(name).write_text("{}")
    assert (
        questions(str(folder))
        == questions("piers.feather")
        == questions(saved([row] * 100, "piers.json"))
    )
    assert "holds the splits piers" in refusal(questions, "splits")
    Path("cut.arrow").write_bytes(Path("piers.feather").read_bytes()[:500])
    assert "not a readable Arrow file" in refusal(questions, "cut.arrow")


@pytest.mark.parametrize(
    "extra",
    [
        {"entities": [[23, 27, "TIME"]]},
        {"annotation_id": 1, "annotator": 2, "answer_start": 51},
        {"n.responses": 3, "label": "easy"},
    ],
)
def test_an_ordinary_file_is_not_taken_for_an_export(extra):
    [found] = questions(saved([ASKED | {"answer": "east pier"} | extra]))
    assert found.answers == ("east pier",)


def test_one_control_is_the_label_for_the_whole_file_and_an_imported_label_is_not():
    note = annotation({"text": ["cannot tell"]}, name="notes")["result"]
    results = [chosen("new")[0]["result"] + note, note]
    tasks = [
        {"data": {"text": "t", "label": "old"}, "annotations": [{"result": r}]} for r in results
    ]
    assert labels(saved(tasks)) == ["new", None]


def test_other_controls_are_no_answers_and_a_typed_question_is_a_task():
    def asked(question, answer):
        values = {
            "question": {"text": [question]},
            "answer": {"text": [answer]},
            "answer_quality": {"rating": 3},
        }
        return {"result": [{"from_name": name, "value": value} for name, value in values.items()]}

    task = {
        "data": {"text": TEXT},
        "annotations": [asked("When?", "nine"), asked("Why?", "Repairs")],
    }
    found = [(e.question, e.answers) for e in questions(saved([task]))]
    assert found == [("When?", ("nine",)), ("Why?", ("Repairs",))]


def test_a_rejection_voids_whichever_column_is_the_label():
    rows = [{"text": v, "kind": "x", "answer": v, "_task_hash": v} for v in ("accept", "reject")]
    assert labels(saved(rows), label="kind") == ["x", None]


def test_ratings_are_averaged_for_regression():
    name = saved([flat(n, text="t", stars=[{"rating": n}]) for n in (4, 5)], "r.csv")
    [found] = read_texts("t", TaskSpec(kind="regression", train=name), "train")
    assert found.label == 4.5
