import gzip
import json
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import SAMPLE, example, refusal, sample

from fsqa.data.examples import by_domain, examples_digest
from fsqa.data.offsets import find_answer
from fsqa.data.questions import read_questions
from fsqa.data.splits import load_labelled, load_splits, trainable
from fsqa.data.writers import squad_document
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
        (b'["a"]', "[0]: expected a JSON object"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b'{"data": [{"paragraphs": [{"qas": []}]}]}', "holds no questions"),
        (b'{"data": [{"paragraphs": [{"qas": [{"question": "Q"}]}]}]}', "qas[0]: has no 'context'"),
        (b'{"header": 1}\n\n{"context": "c", "qas": [{}]}', "line 3.qas[0]: has no 'question'"),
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


@pytest.mark.parametrize(
    ("context", "answer", "offset", "marked"),
    [
        ("a\r\n\r\n\r\nb a a", "a", 6, "a\r\n\r\n\r\nb [a] a"),
        ("\U0001f600" * 3 + " ab ab", "ab", 10, "\U0001f600" * 3 + " ab [ab]"),
        ("éééééé ab ab ab ab.", "ab ab ab", 13, "éééééé [ab ab ab] ab."),
        ("x     ab y ab", "ab", 7, "x     ab y [ab]"),
        ("in New  York now", "New York", 3, "in [New  York] now"),
        ("in Oslo now", " Oslo ", 2, "in [Oslo] now"),
        ("It\u2019s Oslo", "it's", None, "[It\u2019s] Oslo"),
        ("cafe\u0301 open", "café", None, "[cafe\u0301] open"),
        ("A party for art.", "art", None, "A party for [art]."),
        ("In 2019, 1.5 or 1.", "1", None, "In 2019, 1.5 or [1]."),
        ("他在北京市", "北京", None, "他在[北京]市"),
        ("The female and the male", "male", 9, "The female and the [male]"),
        ("I know.", "no", None, None),
        ("", "no", 0, None),
    ],
)
def test_the_right_span_is_found(context, answer, offset, marked):
    if found := find_answer(answer, context, offset):
        (start, end), _ = found
        found = f"{context[:start]}[{context[start:end]}]{context[end:]}"
    assert found == marked


def test_examples_in_two_splits_are_scored_in_neither_later_one(caplog):
    names = {"train": "ABC", "dev": "cDE", "test": "AEF"}
    files = {use: squad(*(qa(question=q) for q in qs), name=use) for use, qs in names.items()}
    splits = load_splits(QaData(**files))
    assert [e.question for e in splits.dev.examples + splits.test.examples] == ["D", "E", "F"]
    assert (splits.dev.left_out, splits.test.left_out) == (1, 2)
    assert "also in the training data: 1" in caplog.text
    assert "none can be scored" in refusal(load_splits, QaData(train="train", dev="train"))


def test_an_augmented_copy_is_never_parted_from_its_original():
    copies = [replace(e, id=f"{e.id}-aug1", context=e.context + " So.") for e in sample()]
    Path("augmented.json").write_text(json.dumps(squad_document([*sample(), *copies])))
    splits = load_splits(QaData(train="augmented.json"))
    assert len(splits.dev.examples) == len(sample()) / 4
    assert not {e.id.removesuffix("-aug1") for e in splits.train.examples} & {
        e.id for e in splits.dev.examples
    }
