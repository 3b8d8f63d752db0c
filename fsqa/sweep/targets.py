"""What a study sweeps: one of fsqa's trainers, run inside the worker's own process."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter

from fsqa.data.splits import load_labelled
from fsqa.engine.loop import TRAIN_METRICS
from fsqa.errors import InputError, located, require_known
from fsqa.jobs.compose_moe import require_routable
from fsqa.jobs.context import Context
from fsqa.jobs.trainers import TRAINERS
from fsqa.jobs.workbench import Workbench
from fsqa.params import ExpertParams, Hardware, QaData, Windowing
from fsqa.sweep.space import Config
from fsqa.sweep.spec import Spec
from fsqa.tracking.runs import Run

ALL = "all"
_DATA = {*QaData.model_fields, "tasks"}


@dataclass(frozen=True)
class Part:
    """What one search runs on."""

    # A domain, or `ALL`.
    name: str
    # The settings and data that its trials depend on.
    identity: dict[str, Any]
    # Examples in each split.
    sizes: dict[str, int] = field(default_factory=dict)
    # A trial's cost relative to other parts', for the time left.
    cost: float = 1
    test_digests: list[str] = field(default_factory=list)


class Target:
    def __init__(self, spec: Spec, root: Path) -> None:
        require_known("entry_point", spec.entry_point, TRAINERS)
        self.spec, self.root, self.trainer = spec, root, TRAINERS[spec.entry_point]
        fields = self.trainer.params.model_fields
        given = {k: self.coerce(k, v, f"params.{k}") for k, v in spec.params.items()}
        given = {name: value for name, value in given.items() if value is not None}
        self.metric = spec.objective.metric or given.get("select_by") or fields["select_by"].default
        self.fixed = {name: f.default for name, f in fields.items() if not f.is_required()}
        if self.metric.startswith("dev/") and spec.objective.direction == "maximize":
            self.fixed["select_by"] = self.metric
        self.fixed |= {"seed": spec.seed} | given

    def coerce(self, name: str, value: Any, place: str) -> Any:
        fields = self.trainer.params.model_fields
        require_known(place, name, fields)
        if value in (None, ""):
            return None
        with located(key=place):
            adapter: TypeAdapter[Any] = TypeAdapter(
                Annotated[fields[name].annotation, fields[name]]
            )
            return adapter.validate_python(value, context=self.root)

    def parts(self, probes: list[Config], bench: Workbench) -> list[Part]:
        """Also tries each of `probes` against the data and the model."""
        varied = {name for probe in probes for name in probe}
        self._require_comparable(varied)
        first, names = probes[0] if probes else {}, [ALL]
        if self.spec.for_each:
            params = self._params(None, first)
            names = load_labelled(params.train, params.domain).domains
        for probe in probes:
            self.trainer.survey(self._params(names[0], first | probe), bench)
        return [self._part(name, self._params(name, first), varied, bench) for name in names]

    def epochs(self, config: Config) -> int:
        return (self.fixed | config)["epochs"]

    def run(self, part: str, config: Config, repeat: int, context: Context) -> Run:
        params = self._params(part, config)
        return self.trainer.train(params.model_copy(update={"seed": params.seed + repeat}), context)

    def _params(self, part: str | None, config: Config) -> Any:
        domain = {"domain": part} if self.spec.for_each and part else {}
        return self.trainer.params.parse(self.fixed | config | domain, key="params")

    def _part(self, name: str, params: Any, varied: set[str], bench: Workbench) -> Part:
        survey = self.trainer.survey(params, bench)
        require_known("objective.metric", self.metric, [*TRAIN_METRICS, *survey.metrics])
        if self.spec.compose:
            splits = bench.splits(params)
            require_routable(splits.train.domains, splits.dev)
        ignored = varied | _DATA | Hardware.model_fields.keys()
        identity = {f"params.{k}": v for k, v in params.model_dump().items() if k not in ignored}
        identity |= {f"{use} data": split.digest for use, split in survey.without_test().items()}
        for model in {"model", "augment_model"} & params.model_fields_set - varied:
            # A moved folder is the same model, and a moved alias is another.
            if model == "model" or Path(getattr(params, model)).is_dir():
                identity[f"params.{model}"] = bench.checkpoint(getattr(params, model)).revision
        sizes = {use: len(split.examples) for use, split in survey.data.items()}
        tests = [split.digest for split in survey.only_test().values()]
        return Part(name, identity | survey.settings, sizes, survey.cost, tests)

    def _require_comparable(self, varied: set[str]) -> None:
        spec = self.spec
        for name in ("for_each", "compose") if self.trainer.params is not ExpertParams else ():
            if getattr(spec, name):
                raise InputError(f"{name}: only train-expert has domains")
        for name in varied & _DATA:
            raise InputError(f"search.{name}: trials on different data cannot be compared")
        for name in varied & {"model", *Windowing.model_fields} if spec.compose else ():
            raise InputError(f"search.{name}: the experts of a mixture must share it; pin it")
        if spec.register_as and spec.for_each and not spec.compose:
            raise InputError("register: with for_each there is one model only if compose is true")


def make_target(spec: Spec, root: Path) -> Target:
    require_known("project", spec.project, ["fsqa"])
    return Target(spec, root)
