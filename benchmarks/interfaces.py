"""python -m benchmarks.interfaces DATA

The same work through each interface, on small and large inputs that nothing was tuned on.
"""

import json
import socket
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import requests

import fsqa
from benchmarks.measure import ROOT, run, timed
from benchmarks.ours import MODEL
from fsqa.data.questions import read_questions
from fsqa.data.writers import squad_document

SHORT, NEWS, PAPERS = (
    "robustqa/oodomain_test/relation_extraction",
    "mrqa/NewsQA.jsonl.gz",
    "other/covid-qa.json",
)
ASKED = {
    "one short question": (SHORT, slice(1)),
    "400 short questions": (SHORT, slice(400)),
    "20 NewsQA questions": (NEWS, slice(0, 2000, 100)),
    "2 COVID-QA questions": (PAPERS, slice(2)),
}


def written(examples, name):
    Path(name).write_text(json.dumps(squad_document(examples)))
    return Path(name).absolute()


@contextmanager
def served(model=MODEL):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "fsqa", "model", "serve", model, "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stderr if "serving" in line)
            yield lambda rows: requests.post(
                f"http://127.0.0.1:{port}/invocations", json=rows, timeout=600
            ).raise_for_status()
        finally:
            server.terminate()


def show(work, **seconds):
    cells = (seconds.get(name) for name in ("cli", "mlflow", "python", "http"))
    print(f"| {work} | " + " | ".join(f"{s:.3g} s" if s else "" for s in cells) + " |", flush=True)


def command(*arguments):
    return run("-m", *arguments, folder=str(Path.cwd())).seconds


def predicting(data):
    model = fsqa.load_model(MODEL)
    with served() as post:
        model.predict([fsqa.Example("Who?", "Me.")])
        post([{"question": "Who?", "context": "Me."}])
        for title, (file, part) in ASKED.items():
            examples = read_questions(str(data / file)).examples[part]
            path = written(examples, "asked.json")
            show(
                f"`predict`, {title}",
                cli=command("fsqa", "predict", MODEL, "--data", path, "--output", "answers.csv"),
                python=timed(model.predict, examples),
                http=timed(
                    post, [{"question": e.question, "context": e.context} for e in examples]
                ),
            )


def training(data):
    examples = read_questions(str(data / NEWS)).examples
    params = {"train": written(examples[:800:100], "train.json"), "epochs": 1, "model": MODEL}
    params["dev"] = written(examples[1000:1400:100], "dev.json")
    fsqa.train_expert(**params | {"epochs": 0})  # Makes the store.
    project = ["mlflow", "run", ROOT, "-e", "train-expert", "--env-manager", "local"]
    show(
        "`train-expert`, an epoch on 8 NewsQA questions",
        cli=command("fsqa", "train-expert", *(f"--{k}={v}" for k, v in params.items())),
        mlflow=command(*project, *(f"-P{k}={v}" for k, v in params.items())),
        python=timed(lambda: fsqa.train_expert(**params)),
    )
    files = [data / name for name in (NEWS, PAPERS, "robustqa/oodomain_test")]
    show(
        "`data check`, NewsQA, COVID-QA and RobustQA's test files",
        cli=command("fsqa", "data", "check", *files),
        python=timed(fsqa.check_data, *files),
    )
    show("`run list`", cli=command("fsqa", "run", "list"), python=timed(fsqa.list_runs))


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    print("| work | CLI | `mlflow run` | Python, warm | HTTP |\n" + "| --- " * 5 + "|")
    with TemporaryDirectory() as scratch, chdir(scratch):
        predicting(folder)
        training(folder)
