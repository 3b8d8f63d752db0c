"""A study on PostgreSQL, an MLflow server and Dask, all of them real and on 127.0.0.1."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from conftest import SAMPLE, cli, eventually, free_port, is_gone, started
from test_projects import toy_project, toy_study

import fsqa
from fsqa.tracking import store
from fsqa.tracking.runs import Run, all_runs

pytestmark = pytest.mark.cluster

HOST = "127.0.0.1"
PASSWORD = "not-to-be-logged"


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def service(command, folder, port=None, env=None, **options):
    folder.mkdir(exist_ok=True)
    with (folder / "service.log").open("w") as log:
        environment = {k: v for k, v in os.environ.items() if k != "MLFLOW_TRACKING_URI"}
        environment |= {"FSQA_CACHE": str(folder / "cache")} | (env or {})
        process = psutil.Popen(
            [*map(str, command)], cwd=folder, env=environment, stdout=log, stderr=log, **options
        )
    try:
        eventually(lambda: not port or listening(port) or process.poll() is not None)
        assert process.poll() is None, (folder / "service.log").read_text()
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            family = [*process.children(recursive=True), process]
            process.terminate()
            for survivor in psutil.wait_procs(family, timeout=5)[1]:
                survivor.kill()


@contextmanager
def postgres():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    assert found[-1], "PostgreSQL is not installed (on Debian: apt-get install postgresql)"
    programs, port = Path(found[-1]).parent, free_port()
    # PostgreSQL refuses to run as root.
    user = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if user:
            shutil.chown(folder, **user)
        (folder / "password").write_text(PASSWORD)
        setup = [
            "-D",
            "data",
            "-U",
            "fsqa",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
        ]
        subprocess.run([programs / "initdb", *setup], cwd=folder, check=True, **user)
        with service(
            [programs / "postgres", "-D", "data", "-h", HOST, "-p", port, "-k", ""],
            folder,
            port,
            **user,
        ):
            ready = [programs / "pg_isready", "-q", "-h", HOST, "-p", str(port)]
            eventually(lambda: subprocess.run(ready).returncode == 0)
            yield f"postgresql://fsqa:{PASSWORD}@{HOST}:{port}/postgres"


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    root, python = tmp_path_factory.mktemp("cluster"), [sys.executable, "-m"]
    web, scheduler = free_port(), free_port()
    address = f"tcp://{HOST}:{scheduler}"
    # Without a host, Dask looks for its own by asking for the route to a public address.
    local = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    with ExitStack() as stack:
        storage = stack.enter_context(postgres())
        server = ["mlflow", "server", "--host", HOST, "--port", web, "--workers", 1]
        server += ["--backend-store-uri", "sqlite:///mlflow.db", "--artifacts-destination", "files"]
        light = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
        stack.enter_context(service([*python, *server], root / "mlflow", web, light))
        command = [*python, "dask", "scheduler", *local, "--port", scheduler]
        stack.enter_context(service(command, root / "scheduler", scheduler))
        command = [*python, "dask", "worker", address, *local, "--no-nanny", "--nthreads", 1]
        workers = [stack.enter_context(service(command, root / name)) for name in ("one", "two")]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{HOST}:{web}")
        options = ["--storage", storage, "--scheduler", address, "--json"]
        yield SimpleNamespace(root=root, storage=storage, workers=workers, options=options)


def running_trials():
    return [r for r in all_runs() if r.info.status == "RUNNING" and "fsqa.trial" in r.data.tags]


def test_a_study_outlives_a_worker_and_its_model_loads(
    cluster, study_file, quick, home, monkeypatch
):
    inputs = home / "inputs"
    params = {
        name: shutil.copytree(quick[name], inputs / name) for name in ("model", "train", "dev")
    }
    params = {name: str(path) for name, path in params.items()} | {"epochs": 8}
    path = study_file(params, for_each="domain", pruner="none", keep=1, compose=True, register="m")

    with started("study", "run", path, *cluster.options) as process:
        # The workers must manage without the submitter's disk.
        eventually(lambda: process.poll() or any(worker.children() for worker in cluster.workers))
        inputs.rename(home / "hidden")
        eventually(lambda: process.poll() or len(running_trials()) == 2)
        assert process.poll() is None, process.stderr.read()
        (home / "hidden").rename(inputs)
        [lost] = cluster.workers[0].children()
        lost.kill()
        cluster.workers[0].kill()
        output, errors = process.communicate()
    assert process.returncode == 0, errors

    results = json.loads(output)
    assert [trial["state"] for trial in results["trials"]] == ["COMPLETE"] * 6
    causes = [(run.info.status, run.data.tags.get("fsqa.cause")) for run in all_runs()]
    assert sorted(causes) == [*[("FINISHED", None)] * 8, ("KILLED", "its process died")]
    assert fsqa.show_study("s", cluster.storage) == results
    assert sum("weights" in Run(t["run_id"]).list_files() for t in results["trials"]) == 3
    assert len(store.client().search_model_versions()) == 1
    eventually(lambda: all(map(is_gone, cluster.workers[1].children())))

    shutil.rmtree(inputs)
    monkeypatch.setenv("FSQA_CACHE", str(home / "another cache"))
    found = cli("evaluate", "models:/m@challenger", "--data", SAMPLE / "dev", "--json").stdout
    for domain, best in results["best"].items():
        assert json.loads(found)["metrics"][f"{domain}/f1"] == pytest.approx(best["value"])

    fsqa.register_project(str(toy_project(home / "toy")))
    toy = json.loads(cli("study", "run", toy_study([1.0]), *cluster.options).stdout)
    assert toy["best"]["all"]["value"] == pytest.approx(1 / 3)

    (home / "twice.py").write_text("def run(params, report):\n    return 2 * params['x']\n")
    study = {"name": "f", "function": "twice.py:run", "search": {"x": [1, 2]}}
    (home / "f.yaml").write_text(json.dumps(study | {"objective": {"direction": "maximize"}}))
    assert (
        json.loads(cli("study", "run", "f.yaml", *cluster.options).stdout)["best"]["all"]["value"]
        == 4
    )

    wrong = cluster.storage.replace(PASSWORD, f"{PASSWORD}-wrong")
    refused = cli("study", "list", "--storage", wrong, status=2).stderr
    assert "password authentication failed" in refused
    written = [file.read_bytes() for file in cluster.root.rglob("*") if file.is_file()]
    assert PASSWORD.encode() not in b"".join(written) + (output + errors + refused).encode()
