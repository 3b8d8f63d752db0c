"""python -m benchmarks.deployed MODEL FEWSHOT [onnx|int8|documents|server]...

A trained reader at work. FEWSHOT holds `labelled/` and `test/`, with a file for each domain.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

from transformers import AutoTokenizer

import fsqa
from benchmarks import usual_stack
from benchmarks.interfaces import served
from benchmarks.measure import timed
from fsqa.answering.onnx_reader import OnnxReader
from fsqa.data.questions import read_questions
from fsqa.models.qa.scores import score_answer
from fsqa.serving.server import MOST_CHARACTERS

SHORT, PAPERS = "relation_extraction.json", "covid.json"


def questions(path):
    return read_questions(str(path)).examples


def as_request(example):
    return {"question": example.question, "context": example.context, "domain": example.domain}


def onnx(model, data, scratch):
    """The export's script, in a new environment that has only the three libraries that it needs."""
    fsqa.export_model(model, scratch / "onnx", "onnx")
    subprocess.run([sys.executable, "-m", "venv", scratch / "env"], check=True)
    python = scratch / "env/bin/python"
    needed = ["-c", scratch / "onnx/requirements.txt", "numpy", "onnxruntime", "tokenizers"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *needed], check=True)
    asked = [*map(as_request, questions(data / "test")[::3])]
    lines = "".join(json.dumps(request) + "\n" for request in asked)
    printed = subprocess.check_output([python, scratch / "onnx/predict.py"], input=lines, text=True)
    pairs = zip(map(json.loads, printed.splitlines()), fsqa.predict(model, asked), strict=True)
    same = sum(a["answer"] == b["answer"] and a["expert"] == b["expert"] for a, b in pairs)
    return f"the same answer on {same} of {len(asked)} questions"


def int8(model, data, scratch):
    """Short questions one at a time, against a stock model with the same weights."""
    done = fsqa.export_model(
        model, scratch / "int8", "onnx", int8=True, data=data / "labelled" / SHORT
    )
    fsqa.export_model(model, scratch / "stock")
    index, asked = (
        json.loads((scratch / "stock/experts.json").read_text()),
        questions(data / "test" / SHORT),
    )
    folder = scratch / "stock" / index["domains"].get(asked[0].domain, index["other_domains"])
    stock, tokenizer = usual_stack.load(folder), AutoTokenizer.from_pretrained(folder)
    ways = {
        "stock": lambda one: usual_stack.Questions([one], tokenizer).answers(stock),
        "fsqa": lambda one, loaded=fsqa.load_model(model): loaded.predict([one]),  # noqa: B008
        "int8": lambda one, reader=OnnxReader(scratch / "int8"): reader.predict([one]),  # noqa: B008
    }
    times = {name: median(timed(ask, one) for one in asked[:100]) for name, ask in ways.items()}
    f1 = fmean(score_answer(ways["int8"](e)[0]["answer"], e.answers)[0] for e in asked)
    said = ", ".join(f"{name} {1000 * seconds:.1f} ms" for name, seconds in times.items())
    return f"{said}; its check: {done['int8']}; test F1 in int8: {f1:.1f}"


def documents(model, data, scratch):
    """Each question is asked of all the papers at once, and not of its own."""
    asked, names = questions(data / "test" / PAPERS), {}
    (folder := scratch / "papers").mkdir()
    for at, text in enumerate(dict.fromkeys(example.context for example in asked)):
        (path := folder / f"{at}.txt").write_text(text)
        names[text] = str(path)
    loaded, papers = fsqa.load_model(model), fsqa.Documents(folder)
    requests = [{"question": e.question, "domain": e.domain} for e in asked]
    first = timed(lambda: loaded.predict(requests[:1], documents=papers))
    started = time.perf_counter()
    pairs = list(zip(loaded.predict(requests, documents=papers), asked, strict=True))
    each = (time.perf_counter() - started) / len(asked)
    f1 = fmean(score_answer(row["answer"], e.answers)[0] for row, e in pairs)
    found = fmean(row["source"] == names[e.context] for row, e in pairs)
    return (
        f"{len(asked)} questions, {len(names)} papers, {len(papers.text):,} characters: "
        f"F1 {f1:.1f}, {found:.0%} from the right paper, {first:.1f} s for the first, "
        f"then {each:.2f} s each"
    )


def server(model, data, scratch):
    short = [[as_request(example)] for example in questions(data / "test" / SHORT)[:160]]
    text = " ".join({example.context: 0 for example in questions(data / "test" / PAPERS)})
    said = []
    with ThreadPoolExecutor(8) as clients, served(model) as post:
        post(short[0])
        alone = len(short) / timed(lambda: [*map(post, short)])
        together = len(short) / timed(lambda: [*clients.map(post, short)])
        # The largest that is allowed, as two huge passages and as many that are read whole.
        for rows in (2, 1000):
            size = MOST_CHARACTERS // rows - 20
            passages = ((text * 9)[at * 1000 :][:size] for at in range(rows))
            largest = [{"question": "What is found?", "context": one} for one in passages]
            running, waits = clients.submit(post, largest), []
            while not running.done() and len(waits) < 40:
                waits.append(timed(post, short[len(waits)]))
                time.sleep(0.2)
            said.append(
                f"beside {rows} passages, {len(waits)} short ones took {median(waits):.2f} s, "
                f"{max(waits):.2f} s at most"
            )
    rates = f"{alone:.1f} requests a second from one client, {together:.1f} from eight"
    return "; ".join([rates, *said])


if __name__ == "__main__":
    fsqa.tune_process()
    name, fewshot, *rows = sys.argv[1:]
    for row in (onnx, int8, documents, server):
        if not rows or row.__name__ in rows:
            with TemporaryDirectory() as temporary:
                print(f"{row.__name__}: {row(name, Path(fewshot), Path(temporary))}", flush=True)
