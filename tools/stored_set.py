"""python tools/stored_set.py tests/stored/VERSION.tar.xz

Makes the tiny workspace that every later release has to open. Run it once for each release that
changes what is stored, and never again for that release.
"""

import json
import os
import shutil
import sys
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from conftest import SAMPLE, build_tiny, task_files
from test_stored import observed

import fsqa

READER = """
params: {model: reader, train: data/train, dev: data/dev, test: data/test, epochs: 3}
for_each: domain
search: {lr: [0.01, 0.003]}
trials: 1
compose: true
register: reader
"""
PROJECT = "name: toy\nentry_points: {main: {parameters: {x: float}, command: 'echo {x}'}}\n"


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
    fsqa.register_project("toy")
    Path("observed.json").write_text(json.dumps(observed()))


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with TemporaryDirectory(prefix="fsqa-") as folder, chdir(folder):
        os.environ["FSQA_HOME"] = folder
        fill()
        with tarfile.open(archive, "x:xz") as tar:
            tar.add(".", filter=lambda file: None if "__pycache__" in file.name else file)
