"""What fsqa's own recipes share: typed parameters, a cache of models, and what they log."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter

from fsqa.data.splits import Split
from fsqa.data.texts import TextSplit
from fsqa.engine.devices import Runtime
from fsqa.engine.pretrained import Pretrained
from fsqa.engine.task import Evaluation
from fsqa.errors import located, require_known
from fsqa.models import FindBase, Model
from fsqa.models.cache import RUN_ID, ModelCache
from fsqa.params import Hardware
from fsqa.recipes.execution import Config, Recipe
from fsqa.tracking.provenance import code_tags
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import BASELINE_NAME, log_answers, log_examples, scores_file
from fsqa.tracking.weights import protect_weights

# The parameters that do nothing while another is 0.
_SWITCHES = {
    "smart_lambda": ("smart_epsilon", "smart_iterations", "smart_dropout"),
    "bregman_mu": ("bregman_beta",),
    "augment_count": ("augment_mode", "augment_model", "augment_passes"),
}


class BuiltIn[B: Hardware](Recipe[B]):
    is_sole_writer = True

    def __init__(self, name: str, params: type[B], cache: ModelCache | None = None) -> None:
        self.name, self.Params, self.cache = name, params, cache or ModelCache()
        self.defaults = {
            k: f.default for k, f in params.model_fields.items() if not f.is_required()
        }

    def coerce(self, name: str, value: Any, place: str, root: Path) -> Any:
        require_known(place, name, fields := self.Params.model_fields)
        kind: Any = Annotated[fields[name].annotation, fields[name]]
        with located(key=place):
            return TypeAdapter(kind).validate_python(value, context=root)

    def parse(self, values: Config, source: str = "", key: str = "") -> B:
        return self.Params.parse(values, source=source, key=key)

    def described(self, params: B) -> dict[str, Any]:
        """The fields of `Prepared` that follow from the parameters."""
        name = " ".join(filter(None, [self.name, getattr(params, "domain", None)]))
        config = {"entry_point": self.name, "params": params.model_dump()}
        switches = (switch for switch in _SWITCHES if not getattr(params, switch, True))
        unused = [name for switch in switches for name in _SWITCHES[switch]]
        return {
            "params": params,
            "run_name": name,
            "tags": code_tags(),
            "config": config,
            "unused": unused,
        }


def log_data(run: Run, splits: Mapping[str, Split | TextSplit]) -> None:
    described = {}
    for use, split in splits.items():
        counts = {"examples": len(split.examples), "repaired": split.repaired}
        counts |= {"skipped": split.skipped, "left_out": split.left_out}
        described[use] = split.source, split.digest, counts
    run.log_datasets(described)


def log_base(run: Run, base: Pretrained, runtime: Runtime) -> None:
    tags = {f"fsqa.base.{name}": getattr(base, name) for name in ("source", "revision", "on_hub")}
    run.set_tags(tags | {"fsqa.device": runtime.device, "fsqa.precision": runtime.precision})
    if RUN_ID.fullmatch(base.source):
        protect_weights(Run(base.source))


def log_scores(run: Run, prefix: str, evaluation: Evaluation, step: int = 0) -> None:
    run.log_table(scores_file(prefix), evaluation.rows)
    run.log_metrics(evaluation.named(prefix), step)


def log_test(run: Run, model: Model, examples: list[Any], find_base: FindBase) -> None:
    """Scores the model and its baseline. The examples stay with the run, for promotion."""
    step = int(run.fetch().data.metrics.get("best/epoch", 0))
    log_examples(run, "test", examples)
    log_scores(run, "test", scored := model.evaluate(examples), step)
    log_answers(run, "test", examples, scored.rows)
    name, baseline = model.baseline(examples, find_base)
    log_scores(run, "base/test", baseline, step)
    run.set_tags({BASELINE_NAME: name})
