"""What a study sweeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

from fsqa.errors import InputError
from fsqa.jobs.context import Context
from fsqa.jobs.workbench import Workbench
from fsqa.sweep.space import Config
from fsqa.sweep.spec import Spec
from fsqa.tracking.results import DevBaseline
from fsqa.tracking.runs import Run

ALL = "all"

# Starts the fingerprint's key for a model that only some trials use.
REVISION = "the revision of "

# Takes a step, the objective there, and if they are known the run's last step and its training
# loss. It says whether to prune the run.
Watch = Callable[[int, float, int | None, float | None], bool]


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
    # The examples that each epoch is scored on.
    dev: list[Any] = field(default_factory=list)
    test_digests: list[str] = field(default_factory=list)


class Target(ABC):
    metric: str
    # The value of every parameter that is not searched.
    fixed: Config
    # Whether a trial's value is its "best" or its "last".
    at: str
    # The parameters that the entry point has, and values for those that the study predates.
    parameters: Sequence[str] = ()
    implied: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, spec: Spec, root: Path) -> None:
        self.spec, self.root = spec, root
        # The study's `params`, with their types and with absolute paths.
        self.given = {
            name: self.coerce(name, value, f"params.{name}")
            for name, value in spec.params.items()
            if value not in (None, "")
        }

    @abstractmethod
    def coerce(self, name: str, value: Any, place: str) -> Any:
        """A value in its parameter's type. An error names `place`."""

    @abstractmethod
    def parts(self, probes: list[Config], bench: Workbench) -> list[Part]:
        """Also refuses any of `probes`, the edges of the search space, that cannot run."""

    @abstractmethod
    def inputs(self, probes: list[Config], bench: Workbench) -> dict[Path, list[Path]]:
        """Each local file or folder that a worker needs, with the files to send for it."""

    @abstractmethod
    def run(
        self, part: str, config: Config, repeat: int, context: Context, watch: Watch
    ) -> Run: ...

    def allows(self, config: Config) -> bool:
        """Whether these values go together."""
        return True

    def baseline(self, part: str, config: Config, bench: Workbench) -> DevBaseline | None:
        return None

    def freeze_code(self, key: str) -> Path | None:
        """Has every trial of the study `key` run the code as it is now. Gives the copy, if any."""
        return None

    def data_settings(self) -> Config:
        """Where the data is now, which may not be where an earlier trial found it."""
        return {}

    def require_direction(self) -> None:
        """A guess could keep the worst trials and delete the weights of the best."""
        if "direction" not in self.spec.objective.model_fields_set:
            raise InputError(
                f"objective.direction: say whether to maximize or minimize {self.metric}"
            )

    def project_entry(self) -> dict[str, Any] | None:
        """The catalog's entry, for a worker that has no catalog."""
        return None
