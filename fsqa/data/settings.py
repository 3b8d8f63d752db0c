"""YAML files that people write: studies, tasks and projects."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from fsqa.data import limits
from fsqa.data.files import require_size
from fsqa.errors import InputError

_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")


class Unquoted(str):
    """A bare value as it was written. YAML would make `no` false, `010` 8 and `12:30` 750."""


def literal(text: str) -> Any:
    """A plain number, true or false. Anything else is text."""
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    return {"true": True, "false": False}.get(text.lower(), str(text))


def lossless(text: str) -> Any:
    """`literal` only where it prints as it was written, so that what it is for can type it."""
    return value if str(value := literal(text)) == text else str(text)


def by_yaml(text: str) -> Any:
    with suppress(yaml.YAMLError, ValueError):
        if isinstance(value := yaml.safe_load(text), int | float):
            return value
    return str(text)


def typed(value: Any, rule: Callable[[Unquoted], Any]) -> Any:
    """With the rule applied to each `Unquoted` value in it."""
    if type(value).__module__ == "numpy":
        return value.tolist()
    if isinstance(value, dict):
        return {str(key): typed(item, rule) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [typed(item, rule) for item in value]
    return rule(value) if isinstance(value, Unquoted) else value


class _Loader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode) and not node.style and node.tag not in _KEPT_TAGS:
            return Unquoted(node.value)
        return super().construct_object(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        """Limits the size, since aliases of aliases let a few lines stand for billions."""

        @cache
        def size(item: Any) -> int:
            inner = item if isinstance(item, tuple) else item.value
            return 1 if isinstance(inner, str) else sum(map(size, inner))

        if size(node) > limits.SETTINGS_VALUES:
            raise ValueError(f"holds more than the limit of {limits.SETTINGS_VALUES:,} values")
        return super().construct_document(node)


class _StrictLoader(_Loader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuses a repeated key, which PyYAML would let replace the first."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes, source: str, *, strict: bool = True) -> Any:
    """Its bare values are `Unquoted`."""
    try:
        return yaml.load(text, _StrictLoader if strict else _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{source}: {line}{error.problem}") from None
    except yaml.reader.ReaderError:
        raise InputError(f"{source}: not UTF-8 text; save it again as UTF-8") from None
    except RecursionError:
        raise InputError(f"{source}: is nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: {error}") from None


def read_settings(path: Path, *, strict: bool = True) -> dict[str, Any]:
    try:
        require_size(path, "is", path.stat().st_size, limits.SETTINGS_BYTES)
        settings = parse_yaml(path.read_bytes(), str(path), strict=strict)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected YAML lines of the form `key: value`")
    return settings
