"""A study's files, sent through its run's artifacts to workers that share no disk with it."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from fsqa.data.examples import digest
from fsqa.data.files import file_digest
from fsqa.tracking import store
from fsqa.tracking.runs import Run

_FOLDER = "inputs"
_SENT = "sent.json"


def send_inputs(run: Run, inputs: Mapping[Path, Iterable[Path]]) -> dict[str, str]:
    """Takes each file or folder with the files to send, and gives what `fetch_inputs` takes."""
    addresses = {}
    for path, listed in inputs.items():
        files = {str(file.relative_to(path.parent)): file for file in listed}
        folder_name = (
            f"{_FOLDER}/{digest({name: file_digest(file) for name, file in files.items()})}"
        )
        if f"{folder_name}/{_SENT}" not in run.list_files(folder_name):
            with run.logging_folder(f"{folder_name}/files") as folder:
                for name, file in files.items():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file, folder / name)
            run.log_json(f"{folder_name}/{_SENT}", str(path))
        addresses[str(path)] = f"{run.fetch().info.artifact_uri}/{folder_name}/files"
    return addresses


def fetch_inputs(addresses: Mapping[str, str]) -> dict[Path, Path]:
    """This machine's copy of each of the submitter's paths."""
    return {Path(p): store.local_folder(uri) / Path(p).name for p, uri in addresses.items()}
