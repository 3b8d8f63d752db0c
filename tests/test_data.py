import gzip
import json
from pathlib import Path

import pytest
from conftest import SAMPLE, example, refusal, sample

from fsqa.data.examples import by_domain, examples_digest
from fsqa.data.splits import load_labelled, load_splits, trainable
from fsqa.data.squad import read_questions, squad_document
from fsqa.params import QaData

CONTEXT = "The mill is in Oslo, and the port is in Oslo too."


def squad(*qas, name="mills.json"):
    Path(name).write_text(
        json.dumps({"data": [{"paragraphs": [{"context": CONTEXT, "qas": qas}]}]})
    )
    return name


def qa(text="Oslo", start=15, **fields):
    return {"question": "Where?", "answers": [{"text": text, "answer_start": start}]} | fields


def test_the_domain_is_the_field_else_the_files_name():
    name = squad(qa(id=7), qa(domain="ports"), name="mills.v2.json")
    first, second = read_questions(name).examples
    assert (first.id, first.domain, first.spans) == ("7", "mills.v2", ((15, 19),))
    assert (second.id, second.domain) == ("mills.v2-1", "ports")


def test_mrqa_trains_on_the_span_and_scores_against_the_answers():
    question = {"qid": "q", "id": "other", "question": "Where?", "answers": ["oslo city"]}
    question["detected_answers"] = [{"text": "oslo city", "char_spans": [[15, 18]]}]
    lines = [{"header": {}}, {"context": CONTEXT, "qas": [question]}]
    Path("a.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, lines)).encode()))
    [read] = read_questions("a.jsonl.gz").examples
    assert (read.id, read.domain, read.answers, read.spans) == (
        "q",
        "a",
        ("oslo city",),
        ((15, 19),),
    )


def test_a_wrong_offset_moves_to_the_nearest_occurrence_and_is_counted():
    reading = read_questions(squad(qa(start=17), qa(start=38), qa(" Oslo", 14), qa(start=999)))
    assert [e.spans[0][0] for e in reading.examples] == [15, 40, 15, 40]
    assert reading.repaired == 3


def test_unanswerable_is_not_unlabelled():
    split = load_labelled(squad(qa(answers=[], is_impossible=True), qa(answers=[])))
    assert [e.unanswerable for e in split.examples] == [True]
    assert split.skipped == 1
    assert "no labels" in refusal(load_labelled, squad(qa(answers=[])))


def test_an_answer_that_is_nowhere_is_skipped_unless_most_are():
    split = trainable(load_labelled(squad(qa(), qa(), qa("Rome"))))
    assert (len(split.examples), split.skipped) == (2, 1)
    assert "2 of 3" in refusal(trainable, load_labelled(squad(qa(), qa("Rome"), qa("Rome"))))


def test_how_a_file_was_saved_does_not_change_its_digest():
    plain = read_questions(squad(qa())).examples
    text = json.dumps(json.loads(Path("mills.json").read_text()), indent=2).replace("\n", "\r\n")
    Path("mills").write_bytes(text.encode("utf-8-sig"))
    assert examples_digest(read_questions("mills").examples) == examples_digest(plain)
    assert examples_digest(read_questions(squad(qa(start=40))).examples) != examples_digest(plain)


def test_folders_lists_and_commas_in_names():
    Path("Q&A, final").mkdir()
    for name in ("Q&A, final/a.json", "b.json"):
        squad(qa(), name=name)
    Path("Q&A, final/.DS_Store").write_bytes(b"\xff")
    assert [e.domain for e in read_questions("Q&A, final, b.json").examples] == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no questions"),
        (b'{"data": [', "not valid JSON"),
        (b"[1]", "expected SQuAD JSON"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b'{"data": [{"paragraphs": [{"qas": []}]}]}', "data[0].paragraphs[0].context"),
        (b'{"header": 1}\n\n{"context": "c", "qas": [{}]}', "line 3: qas[0].question"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(content, cause):
    Path("bad.json").write_bytes(content)
    message = refusal(read_questions, "bad.json")
    assert "bad.json" in message and cause in message


def test_written_questions_read_back_with_distinct_ids():
    examples = [
        example("Where?", CONTEXT, "Oslo", id=name, domain="d") for name in ("a", "a-2", "a")
    ]
    Path("out.json").write_text(json.dumps(squad_document(examples)))
    read = read_questions("out.json").examples
    assert len({e.id for e in read}) == 3
    assert {(e.domain, e.spans) for e in read} == {("d", ((15, 19),))}


def test_dev_and_holdout_take_whole_passages_of_every_domain():
    splits = load_splits(QaData(train=SAMPLE / "train", holdout=0.34))
    parts = [splits.train, splits.dev, splits.test]
    sizes = [{len(group) for group in by_domain(part.examples).values()} for part in parts]
    assert sizes == [{36}, {8}, {4}]
    passages = [{e.context for e in part.examples} for part in parts]
    assert sum(map(len, passages)) == len({e.context for e in sample()})
    alone = load_splits(QaData(train=SAMPLE / "train", holdout=0.34, domain="parcels"))
    assert alone.test.examples == by_domain(splits.test.examples)["parcels"]


def test_one_passage_cannot_be_split_and_an_unknown_domain_gets_a_suggestion():
    assert "give a dev file" in refusal(load_splits, QaData(train=squad(qa())))
    assert "did you mean 'parcels'" in refusal(load_labelled, str(SAMPLE / "dev"), "parcel")
