"""Exporting a model: as plain transformers folders, or as ONNX with the code to run it."""

import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args

from fsqa.answering.onnx_reader import OnnxReader
from fsqa.data.examples import Example
from fsqa.data.tables import Data, as_files
from fsqa.errors import InputError, require_known
from fsqa.folders import written_whole
from fsqa.models import Model
from fsqa.models.cache import RUN_ID
from fsqa.models.qa.scores import score_answers
from fsqa.params import FileOptions
from fsqa.serving.evaluate import open_model

ExportFormat = Literal["transformers", "onnx"]

MOST_F1_LOST = 1.0
_TIMED_QUESTIONS = 20


def export_model(
    model: str | Path,
    output: str | Path,
    format: ExportFormat = "transformers",
    *,
    int8: bool = False,
    data: Data | None = None,
) -> dict[str, Any]:
    """Writes plain transformers folders, or a reader as ONNX with a predict.py that runs it.

    `int8` is scored and timed against fp32 on `data`, by default the model's own dev questions.
    It is refused where it loses more than 1 F1.
    """
    require_known("format", format, get_args(ExportFormat))
    if int8 and format != "onnx":
        raise InputError("--int8 needs --format onnx")
    folder = Path(output).expanduser().absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--output: {folder} exists and is not an empty folder; give a new one")
    loaded, names, checks = open_model(model, device="cpu"), [""], {}
    # The folder itself may be the working one, or a mount point, so it is not replaced.
    with written_whole(draft := folder / ".export") as scratch:
        if int8:
            checks["int8"] = _checked_int8(
                loaded, _dev_questions(str(model), loaded, data), scratch
            )
        elif format == "onnx":
            loaded.export_onnx(scratch, int8=False)
        else:
            names = loaded.export(scratch)
    # safetensors makes its files private. A new folder's mode shows what the umask allows.
    mode = draft.stat().st_mode & 0o666
    for path in draft.rglob("*.safetensors"):
        path.chmod(mode)
    for path in draft.iterdir():
        path.rename(folder / path.name)
    draft.rmdir()
    return {"output": str(folder), "folders": [str(folder / name) for name in names]} | checks


def _dev_questions(name: str, model: Model, data: Data | None) -> list[Example]:
    if data is not None:
        with as_files(data) as paths:
            return model.read_labelled(paths, ["dev"], FileOptions())
    if name.startswith("models:/") or RUN_ID.fullmatch(name):
        from fsqa.tracking.scores import model_examples  # MLflow is slow to load.

        if examples := model_examples(name, "dev"):
            return examples
    raise InputError(
        f"--int8 is checked on labelled questions, and {name} has no dev questions stored with it; "
        "give some with --data"
    )


def _checked_int8(model: Model, examples: list[Example], folder: Path) -> dict[str, Any]:
    with TemporaryDirectory(dir=folder.parent) as scratch:
        model.export_onnx(exact := Path(scratch, "fp32"), int8=False)
        before = _measured(OnnxReader(exact), examples)
    model.export_onnx(folder, int8=True)
    after = _measured(OnnxReader(folder), examples)
    if before["f1"] - after["f1"] > MOST_F1_LOST:
        raise InputError(
            f"--int8: on {len(examples)} questions F1 falls from {before['f1']:.2f} to "
            f"{after['f1']:.2f}, by more than {MOST_F1_LOST:g}, while a question's time goes from "
            f"{before['latency_ms']:.0f} to {after['latency_ms']:.0f} ms; export without --int8"
        )
    return {"questions": len(examples), "fp32": before, "int8": after}


def _measured(reader: OnnxReader, examples: Sequence[Example]) -> dict[str, float]:
    f1, seconds = score_answers(examples, reader.answer(examples)).metrics["f1"], []
    for example in examples[:: -(-len(examples) // _TIMED_QUESTIONS)]:
        started = time.perf_counter()
        reader.answer([example])
        seconds.append(time.perf_counter() - started)
    return {"f1": f1, "latency_ms": 1000 * median(seconds)}
