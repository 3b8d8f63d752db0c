"""A study file: finding it, applying `--set`, and checking its shape."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fsqa.data.columns import listed
from fsqa.data.settings import Unquoted, by_yaml, literal, lossless, parse_yaml, typed
from fsqa.errors import InputError, require_known, suggest
from fsqa.folders import OWN_PROJECT
from fsqa.params import Gate
from fsqa.params.types import EnvManager, Name, Strict, Text, plain_name

SHIPPED = OWN_PROJECT / "studies"


def seconds(value: Any) -> float:
    if not re.fullmatch(r"(\d+(\.\d+)? ?[smhd]? ?)+", str(value)):
        raise ValueError(f"expected a duration such as 90s, 30m or 1h30m, not {value!r}")
    units = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
    return sum(float(n) * units[u] for n, u in re.findall(r"([\d.]+) ?([smhd]?)", str(value)))


Listed = BeforeValidator(listed)


class Dimension(Strict):
    """Choices or a range. With `when`, it is searched only while others have those values."""

    choices: list[Any] | None = Field(None, min_length=1)
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    step: float | None = Field(None, gt=0)
    when: dict[str, Annotated[list[Any], Listed]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.choices:
            if self.model_fields_set - {"choices", "when"}:
                raise ValueError("give choices or a range, not both")
        elif self.low is None or self.high is None:
            raise ValueError("give a list of choices, or both low and high")
        elif self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be under high ({self.high:g})")
        elif self.log and (self.low <= 0 or self.step):
            raise ValueError("a log range needs a low above 0, and takes no step")
        return self


class Objective(Strict):
    metric: Text | None = None
    direction: Literal["maximize", "minimize"] = "maximize"
    at: Literal["best", "last"] | None = None


class Constraint(Strict):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) must not be over max ({self.max:g})")
        return self

    def excess(self, value: float) -> float:
        """How far outside it the value is, which is negative inside."""
        under = [] if self.min is None else [self.min - value]
        return max(under + ([] if self.max is None else [value - self.max]))


class Screen(Strict):
    models: list[Text] = Field(min_length=1)
    # In milliseconds per question, on this machine.
    max_latency: float | None = Field(None, gt=0)


class Spec(Strict):
    name: Name
    project: Text = "fsqa"
    function: Text | None = None
    env_manager: EnvManager | None = None
    entry_point: str = "train-expert"
    params: dict[str, Any] = Field(default_factory=dict)
    screen: Screen | None = None
    for_each: Literal["domain"] | None = None
    configurations: list[dict[str, Any]] = Field(default_factory=list)
    search: dict[
        str,
        Annotated[Dimension, BeforeValidator(lambda v: {"choices": v} if type(v) is list else v)],
    ] = Field(default_factory=dict)
    objectives: Annotated[list[Objective], Listed] = Field(
        [Objective()], alias="objective", min_length=1
    )
    constraints: dict[str, Constraint] = Field(default_factory=dict)
    warm_start: Annotated[list[Name], Listed] = Field(default_factory=list)
    trials: int | None = Field(None, ge=1)
    timeout: Annotated[float, BeforeValidator(seconds)] | None = None
    patience: int | None = Field(None, ge=1)
    sampler: Literal["tpe", "gp", "random", "grid"] = "tpe"
    pruner: Literal["auto", "median", "hyperband", "none"] = "auto"
    seed: int = Field(0, ge=0, lt=2**31)
    repeats: int = Field(1, ge=1)
    keep: int = Field(3, ge=1)
    compose: bool = False
    register_as: Name | None = Field(None, alias="register")
    promote: bool = False
    gate: Gate = "auto"

    @property
    def objective(self) -> Objective:
        """The first, which decides pruning and the winner."""
        return self.objectives[0]


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}


def find_study(study: str | Path) -> Path:
    """A file, or the name of a shipped study."""
    if (path := Path(study).expanduser()).is_file():
        return path.absolute()
    if str(study) in (shipped := shipped_studies()):
        return shipped[str(study)]
    raise InputError(f"{study}: not a file, nor a shipped study; {suggest(str(study), shipped)}")


class _Overriding(Unquoted):
    """A value from `--set`."""


def overridden(settings: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    changed = deepcopy(dict(settings))
    for override in overrides:
        apply_override(changed, override)
    return changed


def parse_spec(settings: dict[str, Any], source: str, *, format_1: bool = False) -> Spec:
    """A function declares no types, so there a value's look decides. Elsewhere its parameter does.

    A study that began in format 1 goes on with the values that YAML gave it.
    """

    def as_it_began(text: Unquoted) -> Any:
        return str(text) if isinstance(text, _Overriding) else by_yaml(text)

    values = typed(settings, as_it_began if format_1 else lossless)
    for key in ("params", "search", "configurations") if settings.get("function") else ():
        values |= {key: typed(settings[key], literal)} if key in settings else {}
    try:
        return Spec.parse(values, source=source)
    except InputError as error:
        lone = not isinstance(settings.get("objective"), list)
        raise InputError(str(error).replace("objective[0]", "objective", lone)) from None


def apply_override(settings: dict[str, Any], override: str) -> None:
    """Applies `KEY=VALUE`, with a dotted key. An empty or null value removes the key."""
    key, equals, text = override.partition("=")
    if not key or not equals:
        raise InputError(f"--set {override}: expected KEY=VALUE, such as params.epochs=2")
    *parents, last = key.strip().split(".")
    for parent in parents:
        settings[parent] = settings.get(parent) or {}
        if not isinstance(settings := settings[parent], dict):
            raise InputError(f"--set {key}: {parent} has no keys inside it")
    if text in ("", "null"):
        if parents == ["params"] or last not in settings:
            settings[last] = None  # Kept, so that a misspelt key is still reported.
        else:
            del settings[last]
    elif text.startswith(("[", "{")):
        settings[last] = parse_yaml(text, f"--set {key}")
    else:
        settings[last] = _Overriding(text)


def init_study(name: str, output: Path | None = None, template: str | None = None) -> Path:
    """Copies a shipped study with its files: `template`, else that of this name, else `robustqa`.

    The templates `function` and `project` are for code of your own.
    """
    try:
        plain_name(name)
    except ValueError as error:
        raise InputError(f"study name: {error}") from None
    shipped = shipped_studies()
    require_known("--template", template or "robustqa", shipped)
    source = shipped.get(template or name, shipped["robustqa"])
    target = output or Path(f"{name}.yaml")
    text = re.sub(
        rf"(?m)^(name|register): {source.stem}\b", rf"\1: {name}", source.read_text("utf-8")
    )
    files = {target: text.encode()}
    for path in sorted(source.with_suffix("").rglob("*")):
        if path.is_file() and path.suffix != ".pyc":
            files[target.parent / path.relative_to(SHIPPED)] = path.read_bytes()
    if taken := [path for path in files if path.exists()]:
        raise InputError(f"{taken[0]} already exists; nothing was written")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return target
