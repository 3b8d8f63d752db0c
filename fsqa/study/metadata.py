"""What is stored about a study as a whole, on the Optuna study that bears its name."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import optuna

from fsqa.data.examples import digest
from fsqa.errors import InputError
from fsqa.study.storage import Storage
from fsqa.tracking.attempts import RunKey
from fsqa.tracking.runs import PARENT, STUDY, Run
from fsqa.tracking.scores import DevBaseline, log_examples, read_examples

FORMAT = 2
_KEY = "fsqa.study"
# On each search: what has to stay the same for its trials to be comparable.
FINGERPRINT = "fsqa.fingerprint"


@dataclass
class StudyMetadata:
    name: str
    # Tags the study's runs, and tells them from those of an earlier study with the same name.
    key: str
    run_id: str | None = None
    entry_point: str = ""
    metric: str = ""
    direction: str = "maximize"
    # Each search's name, and its Optuna study's.
    searches: dict[str, str] | None = None
    budget: int = 0
    model: dict[str, Any] | None = None
    # The promotion decision on that model, if the study asked for one.
    promotion: dict[str, Any] | None = None
    # Whether a trial's value is its "best" or its "last".
    at: str = "best"
    # The parameters that its entry point had when it began. Later ones keep their earlier values.
    parameters: list[str] = field(default_factory=list)
    # True of a format 1 model, which holds each search's winner even where the base did as well.
    holds_winners: bool = False
    # Each base that was screened, with its scores, its latency and its `outcome`.
    screen: list[dict[str, Any]] = field(default_factory=list)
    # The searches that it had when it last ran to its end.
    concluded: list[str] = field(default_factory=list)
    # The objectives after the first, each with its `metric` and `direction`.
    further_objectives: list[dict[str, Any]] = field(default_factory=list)
    constraints: dict[str, dict[str, float]] = field(default_factory=dict)
    # By search: the configurations that `warm_start` gave it.
    carried: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    # What an unset `pruner` stands for, and the format that the study began in.
    default_pruner: str = "median"
    first_format: int = FORMAT
    # Whether it runs one of fsqa's own trainers, and not a project or a function.
    trains: bool = True
    # Of such a study: the digest of the data that each parameter names.
    data: dict[str, str] = field(default_factory=dict)
    # The parameters that have had a continuous range, which stay continuous however it is written.
    continuous: list[str] = field(default_factory=list)
    # False from when it takes up new trials until it has its winners and its model.
    ended: bool = False
    format: int = FORMAT

    @property
    def run(self) -> Run | None:
        """The study's own run, unless it was deleted."""
        return Run(self.run_id) if self.run_id and Run(self.run_id).exists else None

    def run_key(
        self, work: Any, name: str, parent: str | None, tags: Mapping[str, str] | None = None
    ) -> RunKey:
        """The key of the run that does `work` for this study."""
        own = {STUDY: self.name} | ({PARENT: parent} if parent else {})
        return RunKey(self.name, name, digest([self.key, work]), own | dict(tags or {}))

    def save(self, storage: Storage) -> None:
        optuna.load_study(study_name=self.name, storage=storage.optuna).set_user_attr(
            _KEY, asdict(self)
        )


def store_dev_examples(metadata: StudyMetadata, search: str, examples: list[Any]) -> None:
    """Stores them once for all of a search's trials, whose scores are in the same order."""
    log_examples(Run(str(metadata.run_id)), f"dev-{digest(search)}", examples)


def dev_examples(metadata: StudyMetadata, search: str) -> list[Any]:
    """Empty once the study's run is deleted."""
    return read_examples(run, f"dev-{digest(search)}") if (run := metadata.run) else []


def store_baseline(metadata: StudyMetadata, search: str, baseline: DevBaseline) -> None:
    Run(str(metadata.run_id)).log_json(f"baselines/{digest(search)}.json", asdict(baseline))


def stored_baseline(metadata: StudyMetadata, search: str) -> DevBaseline | None:
    path, run = f"baselines/{digest(search)}.json", metadata.run
    return (
        DevBaseline(**run.read_json(path)) if run and path in run.list_files("baselines") else None
    )


def read_studies(storage: Storage) -> dict[str, StudyMetadata]:
    stored = [s.user_attrs[_KEY] for s in storage.optuna.get_all_studies() if _KEY in s.user_attrs]
    for fields in stored:
        if fields["format"] > FORMAT:
            raise InputError(f"the study {fields['name']!r} was made by a newer fsqa; upgrade")
        if fields["format"] == 1:
            fields |= _from_format_1(fields, storage)
    return {fields["name"]: StudyMetadata(**fields) for fields in stored}


def _from_format_1(fields: Mapping[str, Any], storage: Storage) -> dict[str, Any]:
    """The fields that format 1 lacks. Each of its parameters is in a fingerprint or in a trial."""
    parameters, finished = set(), []
    for name in (fields["searches"] or {}).values():
        study = optuna.load_study(study_name=name, storage=storage.optuna)
        parameters |= {key.partition(".")[2] for key in study.user_attrs.get(FINGERPRINT, ())}
        parameters |= {key for trial in study.trials for key in trial.user_attrs["config"]}
        finished.append(sum(trial.state.is_finished() for trial in study.trials))
    return {"format": FORMAT, "first_format": 1, "parameters": sorted(parameters)} | {
        "holds_winners": bool(fields["model"]),
        "trains": fields["entry_point"] in ("train-expert", "train-smart"),
        "ended": bool(fields["model"]) or min(finished, default=0) >= fields["budget"],
    }
