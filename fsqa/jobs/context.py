"""What a study tells a job beyond its parameters."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from fsqa.engine.task import Listener
from fsqa.jobs.workbench import Workbench
from fsqa.params import EntryPoint
from fsqa.tracking.runs import Place, Run, tracked


@dataclass(frozen=True)
class Context:
    """The default is a job on its own."""

    bench: Workbench = field(default_factory=Workbench)
    place: Place | None = None
    listeners: Sequence[Listener] = ()
    # A trial never sees test data: only its study's final model does.
    is_trial: bool = False
    on_start: Callable[[Run], None] = lambda run: None

    @contextmanager
    def tracked(self, params: EntryPoint) -> Iterator[Run]:
        with tracked(params, self.place) as run:
            self.on_start(run)
            yield run
