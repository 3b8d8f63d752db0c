"""What MLflow runs when it loads an fsqa model: a thin shim over the code saved beside it."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from fsqa.engine.devices import choose_runtime
from fsqa.params import Hardware
from fsqa.tracking.asking import predict_records
from fsqa.tracking.saved import load_saved


class Served(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.model: Any = load_saved(Path(context.artifacts["model"]), choose_runtime(Hardware()))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        rows = predict_records(self.model, model_input.to_dict("records"))
        # Left to pandas, one task's whole-number labels would turn into another's floats.
        frame = pd.DataFrame(rows, dtype=object)
        types = {"start": "int64", "end": "int64", "score": "float64"}
        return frame.astype({name: kind for name, kind in types.items() if name in frame})


set_model(Served())
