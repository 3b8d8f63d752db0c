"""Turning a trainer's run into a model that stands alone."""

from fsqa.engine.devices import choose_runtime
from fsqa.jobs import recording
from fsqa.jobs.workbench import Workbench
from fsqa.params import ExpertParams
from fsqa.qa.saved import save_mixture
from fsqa.tracking.models import QA_SIGNATURE, has_model, logging_model
from fsqa.tracking.runs import CONFIG, Run


def publish_trial(run: Run, bench: Workbench) -> None:
    """Scores a study's winner on test, which as a trial it never saw, and logs its model."""
    if has_model(run):
        return
    params = ExpertParams.parse(run.read_json(CONFIG)["params"], source=f"run {run.id}")
    model = bench.model(run.id, choose_runtime(params))
    if test := bench.splits(params).test:
        recording.record_data(run, {"test": test})
        epoch = int(run.fetch().data.metrics["best/epoch"])
        recording.record_scores(run, "test", model.evaluate(test.examples), epoch)
    with logging_model(run, QA_SIGNATURE) as folder:
        save_mixture(model, folder, with_base=True)
