"""What MLflow runs when it loads an fsqa model: a thin shim over the code saved beside it."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from fsqa.data.examples import Example
from fsqa.data.texts import TextExample
from fsqa.engine.devices import choose_runtime
from fsqa.multitask.model import MultitaskModel
from fsqa.params import Hardware
from fsqa.tracking.saved import load_saved


class Served(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.model: Any = load_saved(Path(context.artifacts["model"]), choose_runtime(Hardware()))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        rows = enumerate(model_input.fillna("").to_dict("records"))
        examples = [self._example(row, row.get("id") or str(at)) for at, row in rows]
        # Left to pandas, one task's whole-number labels would turn into another's floats.
        frame = pd.DataFrame(self.model.predict(examples), dtype=object)
        types = {"start": "int64", "end": "int64", "score": "float64"}
        return frame.astype({name: kind for name, kind in types.items() if name in frame})

    def _example(self, row: dict[str, str], name: str) -> Example | TextExample:
        if not isinstance(self.model, MultitaskModel):
            return Example(row["question"], row["context"], name, row.get("domain", ""))
        pair = [row["text_pair"]] if row.get("text_pair") else []
        return TextExample(row["task"], (row["text"], *pair), id=name)


set_model(Served())
