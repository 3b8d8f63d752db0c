"""What is stored about a study as a whole, on the Optuna study that bears its name."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import optuna

from fsqa.data.examples import digest
from fsqa.errors import InputError
from fsqa.sweep.storage import Storage
from fsqa.tracking.results import log_examples, read_examples
from fsqa.tracking.runs import PARENT, STUDY, Run
from fsqa.tracking.slots import Place

FORMAT = 1
_KEY = "fsqa.study"


@dataclass
class Record:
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
    # The gate's decision on that model, if the study asked for one.
    promotion: dict[str, Any] | None = None
    format: int = FORMAT

    def place(
        self, work: Any, name: str, parent: str | None, tags: Mapping[str, str] | None = None
    ) -> Place:
        """The place of the run that does `work` for this study."""
        own = {STUDY: self.name} | ({PARENT: parent} if parent else {})
        return Place(self.name, name, digest([self.key, work]), own | dict(tags or {}))

    def save(self, storage: Storage) -> None:
        optuna.load_study(study_name=self.name, storage=storage.optuna).set_user_attr(
            _KEY, asdict(self)
        )


def store_dev_examples(record: Record, search: str, examples: list[Any]) -> None:
    """Once for all of a search's trials, whose scores are in the same order."""
    log_examples(Run(str(record.run_id)), f"dev-{digest(search)}", examples)


def dev_examples(record: Record, search: str) -> list[Any]:
    return read_examples(Run(str(record.run_id)), f"dev-{digest(search)}")


def read_records(storage: Storage) -> dict[str, Record]:
    stored = [s.user_attrs[_KEY] for s in storage.optuna.get_all_studies() if _KEY in s.user_attrs]
    for fields in stored:
        if fields["format"] > FORMAT:
            raise InputError(f"the study {fields['name']!r} was made by a newer fsqa; upgrade")
    return {fields["name"]: Record(**fields) for fields in stored}
