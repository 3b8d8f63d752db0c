"""What a study sweeps: one of fsqa's trainers, run inside the worker's own process."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter

from fsqa.data.splits import load_labelled
from fsqa.engine.devices import choose_runtime
from fsqa.engine.loop import TRAIN_METRICS
from fsqa.errors import InputError, located, require_known
from fsqa.jobs.compose_moe import require_routable
from fsqa.jobs.context import Context
from fsqa.jobs.train_expert import check_expert, train_expert
from fsqa.jobs.workbench import Workbench
from fsqa.params import ExpertParams, QaData, Windowing
from fsqa.qa.scores import metric_names
from fsqa.sweep.space import Config
from fsqa.sweep.spec import Spec
from fsqa.tracking.runs import Run

ALL = "all"


@dataclass(frozen=True)
class Part:
    """What one search runs on."""

    # A domain, or `ALL`.
    name: str
    # The settings and data that its trials depend on.
    identity: dict[str, Any]
    # Examples in each split.
    sizes: dict[str, int]
    # A trial's cost relative to other parts', for the time left.
    cost: float = 1
    test_digest: str | None = None


class Target:
    def __init__(self, spec: Spec, root: Path) -> None:
        require_known("entry_point", spec.entry_point, [ExpertParams.entry_point])
        self.spec, self.root = spec, root
        fields = ExpertParams.model_fields
        given = {k: self.coerce(k, v, f"params.{k}") for k, v in spec.params.items() if v != ""}
        given = {name: value for name, value in given.items() if value is not None}
        self.metric = spec.objective.metric or given.get("select_by") or fields["select_by"].default
        self.fixed = {name: f.default for name, f in fields.items() if not f.is_required()}
        if self.metric.startswith("dev/") and spec.objective.direction == "maximize":
            self.fixed["select_by"] = self.metric
        self.fixed |= {"seed": spec.seed} | given

    def coerce(self, name: str, value: Any, place: str) -> Any:
        require_known(place, name, ExpertParams.model_fields)
        if value is None:
            return None
        field = ExpertParams.model_fields[name]
        with located(key=place):
            adapter: TypeAdapter[Any] = TypeAdapter(Annotated[field.annotation, field])
            return adapter.validate_python(value, context=self.root)

    def parts(self, probes: list[Config], bench: Workbench) -> list[Part]:
        """Also tries each of `probes` against the data and the model."""
        varied = {name for probe in probes for name in probe}
        self._require_comparable(varied)
        shared = self._params(ALL, probes[0] if probes else {})
        names = [ALL]
        if self.spec.for_each:
            names = load_labelled(shared.train, shared.domain).domains
        parts = [self._part(name, shared, varied, bench) for name in names]
        for probe in probes or [{}]:
            params = self._params(names[0], (probes[0] if probes else {}) | probe)
            check_expert(params, bench, choose_runtime(params))
        return parts

    def epochs(self, config: Config) -> int:
        return (self.fixed | config)["epochs"]

    def run(self, part: str, config: Config, repeat: int, context: Context) -> Run:
        params = self._params(part, config)
        return train_expert(params.model_copy(update={"seed": params.seed + repeat}), context)

    def _params(self, part: str, config: Config) -> ExpertParams:
        domain = {"domain": part} if self.spec.for_each and part != ALL else {}
        return ExpertParams.parse(self.fixed | config | domain, key="params")

    def _part(self, name: str, shared: ExpertParams, varied: set[str], bench: Workbench) -> Part:
        params = shared.model_copy(update={"domain": name}) if self.spec.for_each else shared
        splits = bench.splits(params)
        logged = [*TRAIN_METRICS, *(f"dev/{key}" for key in metric_names(splits.dev.domains))]
        require_known("objective.metric", self.metric, logged)
        if self.spec.compose:
            require_routable(splits.train.domains, splits.dev)
        ignored = {*varied, *QaData.model_fields, "device", "precision"}
        identity = {f"params.{k}": v for k, v in params.model_dump().items() if k not in ignored}
        identity |= {"train data": splits.train.digest, "dev data": splits.dev.digest}
        if "model" not in varied:
            identity["params.model"] = bench.checkpoint(params.model).revision
        used = {"train": splits.train, "dev": splits.dev, "test": splits.test}
        sizes = {use: len(split.examples) for use, split in used.items() if split}
        cost = sum(len(e.question) + len(e.context) for e in splits.train.examples)
        return Part(name, identity, sizes, cost, splits.test.digest if splits.test else None)

    def _require_comparable(self, varied: set[str]) -> None:
        spec = self.spec
        for name in varied & QaData.model_fields.keys():
            raise InputError(f"search.{name}: trials on different data cannot be compared")
        for name in varied & {"model", *Windowing.model_fields} if spec.compose else ():
            raise InputError(f"search.{name}: the experts of a mixture must share it; pin it")
        if spec.register_as and spec.for_each and not spec.compose:
            raise InputError("register: with for_each there is one model only if compose is true")


def make_target(spec: Spec, root: Path) -> Target:
    require_known("project", spec.project, ["fsqa"])
    return Target(spec, root)
