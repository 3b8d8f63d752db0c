"""What a tasks file says."""

import json
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
)

from fsqa.params.types import Encoding, Paths, Strict, Text, absolute_paths


class TaskSpec(Strict):
    kind: Literal["classification", "regression"]
    train: Paths | None = None
    dev: Paths | None = None
    test: Paths | None = None
    # The column of a single text, or the two of a pair.
    text: Annotated[list[Text], BeforeValidator(lambda v: v if isinstance(v, list) else [v])] = (
        Field(["text"], min_length=1, max_length=2)
    )
    label: Text = "label"
    # Unset, a column called `id` if there is one.
    id: Text | None = None
    encoding: Encoding = "utf-8"
    batch_size: int = Field(16, ge=1)


class TasksFile(Strict):
    tasks: dict[Text, TaskSpec] = Field(min_length=1)


def _tasks(value: Any, info: ValidationInfo) -> str:
    """A file's path, or the tasks themselves, which are kept as JSON with absolute paths."""
    if isinstance(value, str) and value.startswith("{"):
        value = json.loads(value)
    if isinstance(value, dict):
        tasks = TypeAdapter(dict[Text, TaskSpec]).validate_python(value, context=info.context)
        return json.dumps(
            {name: task.model_dump(exclude_none=True) for name, task in tasks.items()}
        )
    return absolute_paths(str(value), info)


Tasks = Annotated[str, PlainValidator(_tasks)]
