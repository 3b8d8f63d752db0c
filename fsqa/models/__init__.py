"""The models that fsqa trains, and what the rest of it may ask of any of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

from fsqa.data.documents import Documents
from fsqa.data.examples import Seen
from fsqa.engine.encoder import Encoder
from fsqa.engine.task import Evaluation
from fsqa.params import FileOptions, Gate
from fsqa.stats.comparison import Rows

# Loads a base model from its source and revision.
FindBase = Callable[[str, str], Any]


class Model(Protocol):
    """A reader or a multitask model. Its examples are `Example`s or `TextExample`s."""

    # As its manifest has it.
    kind: ClassVar[str]
    # The fields of a request for one prediction, and the MLflow type of each field of the reply.
    required_fields: ClassVar[tuple[str, ...]]
    optional_fields: ClassVar[tuple[str, ...]]
    output_types: ClassVar[dict[str, str | None]]

    @property
    def seen(self) -> Seen:
        """The examples that it was trained or chosen on."""

    @property
    def encoder(self) -> Encoder:
        """Its encoder, or the one whose trunk and micro-batches its experts share."""

    def predict(self, examples: Sequence[Any], top_k: int = 1) -> list[dict[str, Any]]:
        """A row for each example, in their order. With `top_k`, its `alternatives` are the rest."""

    def search(
        self, examples: Sequence[Any], documents: Documents, top_k: int
    ) -> list[dict[str, Any]]:
        """The rows of `predict`, for questions whose passage is anywhere in the documents."""

    def describe(self) -> str:
        """What it is, in a line."""

    def outcome(self, example: Any, row: Mapping[str, Any]) -> dict[str, Any]:
        """An example with its label beside its row of `evaluate`, for a person to read."""

    def evaluate(self, examples: Sequence[Any]) -> Evaluation:
        """Its scores on labelled examples."""

    def baseline(self, examples: Sequence[Any], find_base: FindBase) -> tuple[str, Evaluation]:
        """The name and the scores of what it has to beat."""

    def is_comparable(self, other: Model) -> bool:
        """Whether the two models' scores on the same examples would mean the same."""

    def defend(self, challenger: Any, examples: Sequence[Any]) -> tuple[Rows, set[str]]:
        """As the champion: its scores, and its domains or tasks that the challenger would drop."""

    def configured(self, gate: Gate | None, abstain: bool | None) -> Model:
        """With those of `load_model`'s options that apply to it."""

    def example(self, request: Mapping[str, Any], default_id: str) -> Any:
        """The example that a request describes. Raises `ValueError`."""

    def sample_request(self) -> dict[str, str]: ...

    def read_labelled(
        self, data: str, splits: Sequence[str], files: FileOptions, task: str | None = None
    ) -> list[Any]:
        """The examples in a user's files. A task gives the first of `splits` that it has."""

    def read_unlabelled(
        self,
        data: str,
        given: Mapping[str, str],
        split: str,
        files: FileOptions,
        *,
        passages: bool = True,
    ) -> Iterable[Any]:
        """The same without labels. `given` has the fields of a request that came beside `data`."""

    def save(self, folder: Path, *, standalone: bool) -> None:
        """Unless `standalone`, the folder may name its base and not hold it."""

    def export(self, folder: Path) -> list[str]:
        """Writes plain transformers folders inside `folder`, and gives their names."""

    def export_onnx(self, folder: Path, *, int8: bool) -> None:
        """Writes a folder whose predict.py runs without torch."""
