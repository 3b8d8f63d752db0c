"""What a study tells a job beyond its parameters, and how a job gets its run."""

import os
import socket
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from filelock import FileLock, Timeout

from fsqa import folders
from fsqa.data.examples import digest
from fsqa.engine.task import Listener
from fsqa.jobs.workbench import Workbench
from fsqa.params import EntryPoint
from fsqa.tracking.provenance import code_tags
from fsqa.tracking.results import DevBaseline
from fsqa.tracking.runs import CONFIG, ENTRY_POINT, Run
from fsqa.tracking.slots import Place, ending


@dataclass(frozen=True)
class Context:
    """The default is a job on its own."""

    bench: Workbench = field(default_factory=Workbench)
    place: Place | None = None
    listeners: Sequence[Listener] = ()
    # A trial never sees test data: only its study's final model does.
    is_trial: bool = False
    on_start: Callable[[Run], None] = lambda run: None
    # A study's present data settings. Its files may have moved, or its test changed, since a trial.
    data: Mapping[str, Any] = field(default_factory=dict)
    # A study's one baseline. Unset, a run's baseline is its own epoch 0.
    baseline: DevBaseline | None = None

    def stored_params(self, run: Run) -> dict[str, Any]:
        return run.stored_params() | dict(self.data)

    @contextmanager
    def tracked(self, params: EntryPoint, inputs: Sequence[str] = ()) -> Iterator[Run]:
        """The run of one of fsqa's entry points. `inputs` are digests of its data and model."""
        name = " ".join(filter(None, [params.entry_point, getattr(params, "domain", None)]))
        config = {"entry_point": params.entry_point, "params": params.model_dump()}
        with self.running(name, config, code_tags(), inputs) as run:
            yield run

    @contextmanager
    def running(
        self, name: str, config: dict[str, Any], tags: Mapping[str, str], inputs: Sequence[str] = ()
    ) -> Iterator[Run]:
        with ExitStack() as stack:
            if self.place:
                run = self.place.open()
            elif inherited := os.environ.pop("MLFLOW_RUN_ID", None):  # Under `mlflow run`.
                run = Run(inherited)
            else:
                run = stack.enter_context(_own_place(name, [config, inputs])).open()
            with ending(run):
                self.on_start(run)
                run.set_tags({**tags, ENTRY_POINT: config["entry_point"]})
                run.log_params(config["params"])
                run.log_json(CONFIG, config)
                yield run


@contextmanager
def _own_place(name: str, work: Any) -> Iterator[Place]:
    """The same command in the same folder gets the same slot, unless it is running there now."""
    slot = digest([work, socket.gethostname(), str(folders.home())])
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folders.state() / "locks" / slot, blocking=False))
        except Timeout:
            slot = uuid.uuid4().hex
        yield Place(os.environ.get("MLFLOW_EXPERIMENT_NAME") or "fsqa", name, slot)
