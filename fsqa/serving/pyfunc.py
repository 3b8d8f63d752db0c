"""A saved model as an MLflow pyfunc. Logged models name this class, so it must not move."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.pyfunc import PythonModel, PythonModelContext

from fsqa.engine.devices import choose_runtime
from fsqa.models.loading import load_saved
from fsqa.params import Hardware
from fsqa.serving.requests import answer_requests, read_requests


class FsqaModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.model: Any = load_saved(Path(context.artifacts["model"]), choose_runtime(Hardware()))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        asked = read_requests(self.model, model_input.to_dict("records"), params)
        rows = answer_requests(self.model, asked)
        # Left to pandas, one task's whole-number labels would turn into another's floats.
        frame = pd.DataFrame(rows, dtype=object)
        types = {"start": "int64", "end": "int64", "score": "float64", "confidence": "float64"}
        return frame.astype({name: kind for name, kind in types.items() if name in frame})
