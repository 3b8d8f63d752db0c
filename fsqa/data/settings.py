"""YAML files that people write: studies, tasks and projects."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from fsqa.data import limits
from fsqa.data.files import require_size
from fsqa.errors import InputError


class _CarefulLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuses a repeated key, which PyYAML would let replace the first."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != "tag:yaml.org,2002:merge":
                # A key is a name, though YAML reads `no` as false and `007` as 7.
                key.tag = "tag:yaml.org,2002:str"
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        """Limits the size, since aliases of aliases let a few lines stand for billions."""

        @cache
        def size(item: Any) -> int:
            inner = item if isinstance(item, tuple) else item.value
            return 1 if isinstance(inner, str) else sum(map(size, inner))

        if size(node) > limits.SETTINGS_VALUES:
            raise ValueError(f"holds more than the limit of {limits.SETTINGS_VALUES:,} values")
        return super().construct_document(node)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _CarefulLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{source}: {line}{error.problem}") from None
    except yaml.reader.ReaderError:
        raise InputError(f"{source}: not UTF-8 text; save it again as UTF-8") from None
    except RecursionError:
        raise InputError(f"{source}: is nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: {error}") from None


def read_settings(path: Path) -> dict[str, Any]:
    try:
        require_size(path, "is", path.stat().st_size, limits.SETTINGS_BYTES)
        settings = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected YAML lines of the form `key: value`")
    return settings
