"""python tools/stored_set.py tests/stored/VERSION.tar.xz

Makes the tiny workspace that every later release has to open. Run it once for each release that
changes what is stored, and never again for that release.
"""

import json
import shutil
import sys
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from conftest import SAMPLE, build_tiny, task_files, with_gaps
from test_stored import extended, observed

import fsqa
from fsqa.data.writers import squad_document

READER = """
params: {model: reader, train: data/train, dev: data/dev, test: data/test, epochs: 3}
for_each: domain
search: {lr: [0.01, 0.003]}
trials: 1
compose: true
register: reader
"""
# Has unanswerable questions, and searches the size of a window.
GAPS = """
params:
  {model: reader, train: gaps-train.json, dev: gaps-dev.json, test: gaps-test.json,
   epochs: 2, lr: 0.003, overlap: 16}
search: {max_length: [48, 384], batch_size: [16, 8]}
sampler: grid
trials: 3
register: gaps
"""
TASKS = """
entry_point: train-smart
params: {model: encoder, tasks: tasks.yaml, epochs: 1}
search: {lr: [0.003, 0.001]}
trials: 1
"""
TOY = """
project: toy
search: {x: [1, 2]}
objective: {metric: error, direction: minimize}
trials: 1
"""
PROJECT = "name: toy\nentry_points: {main: {parameters: {x: float}, command: 'python t.py {x}'}}\n"
SCRIPT = """
import sys, mlflow
for step, error in enumerate([3, 1, 2]):
    mlflow.log_metric("error", error * float(sys.argv[1]), step)
"""


def fill():
    shutil.copytree(SAMPLE, "data", ignore=shutil.ignore_patterns("incidents.json"))
    build_tiny(Path("reader"), "distilbert", "ForQuestionAnswering")
    build_tiny(Path("encoder"), "bert", "")
    Path("reader.yaml").write_text(READER)
    fsqa.run_study("reader.yaml")
    fsqa.promote_model("reader", force=True, reason="It is the only one.")
    Path("tasks.yaml").write_text(json.dumps({"tasks": task_files(Path())}))
    run = fsqa.train_smart(model="encoder", tasks="tasks.yaml", epochs=1, lr=0.003)
    fsqa.register_model(run["run_id"], "tasks")
    Path("toy").mkdir()
    Path("toy/MLproject").write_text(PROJECT)
    Path("toy/t.py").write_text(SCRIPT)
    fsqa.register_project("toy")
    for split in ("train", "dev", "test"):
        Path(f"gaps-{split}.json").write_text(json.dumps(squad_document(with_gaps(split))))
    for name, text in {"gaps": GAPS, "smart": TASKS, "toy": TOY}.items():
        Path(f"{name}.yaml").write_text(text)
        fsqa.run_study(f"{name}.yaml")
    Path("observed.json").write_text(json.dumps(observed()))


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with TemporaryDirectory(prefix="fsqa-") as folder, TemporaryDirectory() as copy:
        with chdir(folder):
            fill()
        with chdir(shutil.copytree(folder, copy, dirs_exist_ok=True)):
            Path(folder, "extended.json").write_text(json.dumps(extended()))
        with chdir(folder), tarfile.open(archive, "x:xz") as tar:
            tar.add(".", filter=lambda file: None if "__pycache__" in file.name else file)
