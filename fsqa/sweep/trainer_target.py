"""Sweeping one of fsqa's trainers, inside the worker's own warm process."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter

from fsqa.data.files import list_files
from fsqa.data.splits import labelled
from fsqa.data.texts import read_tasks
from fsqa.engine.loop import TRAIN_METRICS
from fsqa.engine.task import EpochReport
from fsqa.errors import InputError, Stopped, located, require_known
from fsqa.jobs.compose_moe import require_routable
from fsqa.jobs.context import Context
from fsqa.jobs.train_expert import expert_splits
from fsqa.jobs.trainers import TRAINERS
from fsqa.jobs.workbench import Workbench
from fsqa.params import ExpertParams, Hardware, QaData, Windowing, implied_values
from fsqa.params.types import split_paths
from fsqa.sweep.record import Record
from fsqa.sweep.space import Config
from fsqa.sweep.spec import Spec
from fsqa.sweep.target import ALL, REVISION, Part, Target, Watch
from fsqa.tracking.results import DevBaseline
from fsqa.tracking.runs import Run
from fsqa.tracking.snapshot import files_under

_DATA = {*QaData.model_fields, "tasks"}
_MODELS = {"model", "augment_model"}


class TrainerTarget(Target):
    def __init__(self, spec: Spec, root: Path, began: Record | None) -> None:
        require_known("entry_point", spec.entry_point, TRAINERS)
        self.trainer = TRAINERS[spec.entry_point]
        super().__init__(spec, root)
        fields, given = self.trainer.params.model_fields, self.given
        self.metric = spec.objective.metric or given.get("select_by") or fields["select_by"].default
        self.fixed = {name: f.default for name, f in fields.items() if not f.is_required()}
        if self.metric.startswith("train/") and self.metric.endswith("loss"):
            self.require_direction()
        self.parameters = began.parameters if began else list(fields)
        self.implied = implied_values(spec.entry_point, self.parameters)
        self.fixed |= self.implied
        if selects := self.metric.startswith("dev/") and spec.objective.direction == "maximize":
            if given.get("select_by", self.metric) != self.metric:
                raise InputError(
                    f"params.select_by: the kept weights must be those that scored the best "
                    f"{self.metric}, the objective; leave it out"
                )
            self.fixed["select_by"] = self.metric
        usual = began.at if began else "best" if selects else "last"
        self.at = spec.objective.at or given.get("keep_epoch") or usual
        if given.get("keep_epoch", self.at) != self.at:
            raise InputError("params.keep_epoch: it must agree with objective.at; leave it out")
        self.fixed |= {"seed": spec.seed, "keep_epoch": self.at} | given

    def coerce(self, name: str, value: Any, place: str) -> Any:
        fields = self.trainer.params.model_fields
        require_known(place, name, fields)
        kind: Any = Annotated[fields[name].annotation, fields[name]]
        with located(key=place):
            return TypeAdapter(kind).validate_python(value, context=self.root)

    def parts(self, probes: list[Config], bench: Workbench) -> list[Part]:
        """Also tries each of `probes` against the data and the model."""
        varied = {name for probe in probes for name in probe}
        self._require_comparable(varied)
        first, names = probes[0] if probes else {}, [ALL]
        if self.spec.for_each:
            params = self._params(None, first)
            reading = bench.read(params.train, params.file_options())
            names = labelled(params.train, reading, params.domain).domains
        for probe in probes:
            self.trainer.survey(self._params(names[0], probe), bench)
        models = {probe[name] for probe in probes for name in _MODELS & probe.keys()}
        revisions = {REVISION + name: bench.checkpoint(name).revision for name in sorted(models)}
        parts = (self._part(name, self._params(name, first), varied, bench) for name in names)
        return [replace(part, identity=part.identity | revisions) for part in parts]

    def allows(self, config: Config) -> bool:
        try:
            return bool(self._params(None, config))
        except InputError:
            return False

    def baseline(self, part: str, config: Config, bench: Workbench) -> DevBaseline:
        return self.trainer.baseline(self._params(part, config), bench)

    def inputs(self, probes: list[Config], bench: Workbench) -> dict[Path, list[Path]]:
        configs = [self.fixed, *probes]
        models = [Path(config[name]) for config in configs for name in _MODELS & config.keys()]
        found = {path: files_under(path) for path in models if path.is_absolute()}
        sources = [self.fixed.get(use) for use in ("train", "dev", "test")]
        if tasks := self.fixed.get("tasks"):
            sources = [s for t in read_tasks(tasks).values() for s in (t.train, t.dev, t.test)]
            sources += [] if tasks.startswith("{") else [tasks]
        paths = [path for source in sources if source for path in split_paths(source)]
        # Each worker fetches a URL for itself.
        local = (path for path in paths if isinstance(path, Path))
        return found | {path: [*map(Path, list_files(str(path)))] for path in local}

    def run(self, part: str, config: Config, repeat: int, context: Context, watch: Watch) -> Run:
        params = self._params(part, config)

        def listen(report: EpochReport) -> None:
            if report.epoch:  # Epoch 0 says nothing about a configuration.
                value, loss = report.metrics[self.metric], report.metrics["train/task_loss"]
                if watch(report.epoch, value, params.epochs, loss):
                    raise Stopped(f"pruned after epoch {report.epoch}")

        seeded = params.model_copy(update={"seed": params.seed + repeat})
        return self.trainer.train(seeded, replace(context, listeners=[listen]))

    def data_settings(self) -> Config:
        return {name: self.fixed[name] for name in _DATA & self.fixed.keys() - {"domain"}}

    def _params(self, part: str | None, config: Config) -> Any:
        domain = {"domain": part} if self.spec.for_each and part else {}
        return self.trainer.params.parse(self.fixed | config | domain, key="params")

    def _part(self, name: str, params: Any, varied: set[str], bench: Workbench) -> Part:
        survey = self.trainer.survey(params, bench)
        require_known("objective.metric", self.metric, [*TRAIN_METRICS, *survey.metrics])
        if self.spec.compose:
            splits = expert_splits(params, bench)
            require_routable(splits.train.domains, splits.dev)
        ignored = varied | _DATA | Hardware.model_fields.keys()
        identity = {f"params.{k}": v for k, v in params.model_dump().items() if k not in ignored}
        identity |= {f"{use} data": split.digest for use, split in survey.without_test().items()}
        for model in _MODELS & params.model_fields_set - varied:
            # A moved folder is the same model, and a moved alias is another.
            if model == "model" or Path(getattr(params, model)).is_absolute():
                identity[f"params.{model}"] = bench.checkpoint(getattr(params, model)).revision
        sizes = {use: len(split.examples) for use, split in survey.data.items()}
        if self.spec.promote and not survey.only_test():
            raise InputError("promote: the gate needs held-out data; give test, or a holdout")
        dev = [
            e for use, split in survey.data.items() if use.startswith("dev") for e in split.examples
        ]
        tests = [split.digest for split in survey.only_test().values()]
        return Part(name, identity | survey.settings, sizes, survey.cost, dev, tests)

    def _require_comparable(self, varied: set[str]) -> None:
        spec = self.spec
        for name in ("for_each", "compose") if self.trainer.params is not ExpertParams else ():
            if getattr(spec, name):
                raise InputError(f"{name}: only train-expert has domains")
        if "keep_epoch" in varied:
            raise InputError("search.keep_epoch: objective.at sets it for every trial")
        for name in varied & _DATA:
            raise InputError(f"search.{name}: trials on different data cannot be compared")
        for name in varied & {"model", *Windowing.model_fields} if spec.compose else ():
            raise InputError(f"search.{name}: the experts of a mixture must share it; pin it")
        if spec.promote and not spec.register_as:
            raise InputError("promote: give `register` too, the name of the model to promote")
        if spec.register_as and spec.for_each and not spec.compose:
            raise InputError("register: with for_each there is one model only if compose is true")
