"""Finding the user's files and turning them into text or settings."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from fsqa.errors import InputError
from fsqa.folders import locate
from fsqa.params.types import split_paths


def list_files(paths: str) -> list[Path]:
    """Each file that `paths` names, once. A folder gives the visible files directly inside it."""
    try:
        named = split_paths(paths)
    except ValueError as error:
        raise InputError(str(error)) from None
    files: list[Path] = []
    for path in map(locate, named):
        if not path.is_dir():
            files.append(path)
        elif inside := sorted(p for p in path.iterdir() if p.is_file() and p.name[0] != "."):
            files += inside
        else:
            raise InputError(f"{path}: the folder holds no files")
    return list(dict.fromkeys(files))


def read_text(path: Path) -> str:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it again as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None


def json_values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """The file's top-level values with their line numbers: one for JSON, many for JSON Lines."""
    decoder, visible = json.JSONDecoder(), re.compile(r"\S")
    line, start, end = 1, 0, 0
    while found := visible.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}: not valid JSON: {error}") from None
        yield line, value


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML would let a repeated key silently replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse_yaml(text: str, source: str) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{source}: {line}{error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: {error}") from None


def read_settings(path: Path) -> dict[str, Any]:
    settings = parse_yaml(read_text(path), str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected YAML lines of the form `key: value`")
    return settings
