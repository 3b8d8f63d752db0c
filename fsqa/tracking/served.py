"""What MLflow runs when it loads an fsqa model: a thin shim over the code saved beside it."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from fsqa.data.examples import Example
from fsqa.engine.devices import choose_runtime
from fsqa.engine.manifest import read_manifest
from fsqa.params import Hardware
from fsqa.qa.saved import load_mixture


class Served(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        folder = Path(context.artifacts["model"])
        manifest = read_manifest(folder)
        assert manifest
        self.model = load_mixture(folder, manifest, choose_runtime(Hardware()))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        examples = [
            Example(
                row["question"], row["context"], row.get("id") or str(at), row.get("domain", "")
            )
            for at, row in enumerate(model_input.fillna("").to_dict("records"))
        ]
        return pd.DataFrame(self.model.predict(examples))


set_model(Served())
