"""What a study sweeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fsqa.errors import InputError
from fsqa.jobs.context import Context
from fsqa.jobs.workbench import Workbench
from fsqa.sweep.space import Config
from fsqa.sweep.spec import Spec
from fsqa.tracking.runs import Run

ALL = "all"

# Takes a step, the objective there, the share of the run that is done, and the training loss if it
# is known. It may raise.
Watch = Callable[[int, float, float, float | None], None]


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
    # The steps in a run, where that is known.
    epochs: int | None = None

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


def files_under(path: Path) -> list[Path]:
    """Leaves out hidden files, and any store that a project's folder holds."""
    if path.is_file():
        return [path]
    inside = (child for child in sorted(path.iterdir()) if not child.name.startswith("."))
    stores = ("mlruns", "mlartifacts", "mlflow.db", "__pycache__")
    wanted = (
        c for c in inside if not c.name.startswith(stores) and not (c / "pyvenv.cfg").exists()
    )
    return [file for child in wanted if child.exists() for file in files_under(child)]
