"""The kinds of value that settings are made of, and the checks that all settings share."""

import codecs
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from fsqa.errors import located, require_no_secret, suggest
from fsqa.folders import locate

DISTILBERT_READER = "distilbert/distilbert-base-uncased-distilled-squad"
DEFAULT_MODELS = {
    "reader": "deepset/tinyroberta-squad2",
    "masked LM": "distilbert/distilbert-base-uncased",
    "encoder": "google-bert/bert-base-uncased",
}


class Strict(BaseModel):
    """Settings that a user writes: an unknown key is an error, and an empty value is unset."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values:
            if key not in known:
                raise ValueError(f"unknown key {key!r}; {suggest(str(key), known)}")
        # MLproject has no optional parameters, so an empty string stands for one left out.
        return {key: value for key, value in values.items() if value not in ("", None)}

    @classmethod
    def parse(
        cls, values: dict[str, Any], root: Path | None = None, source: str = "", key: str = ""
    ) -> Self:
        """Checks `values`, taking relative paths from `root`. Errors name `source` and `key`."""
        with located(source, key):
            return cls.model_validate(values, context=root)


def split_paths(text: str, root: Path = Path()) -> list[Path | str]:
    """The URLs and existing paths in a comma-separated list. A comma may be part of a path."""
    pieces = text.split(",")
    paths: list[Path | str] = []
    while pieces:
        if re.match(r"(https?|hf)://", url := pieces[0].strip()):
            require_no_secret(url, "put it in ~/.netrc or HF_TOKEN, or download the file first")
            paths.append(pieces.pop(0).strip())
            continue
        for count in range(len(pieces), 0, -1):
            name = ",".join(pieces[:count]).strip()
            path = (root / Path(name).expanduser()).absolute()
            if name and locate(path).exists():
                break
        else:
            raise ValueError(f"no such file or folder: {path}")
        paths.append(path)
        del pieces[:count]
    return paths


def _joined(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, Path | int) else value


def absolute_paths(text: str, info: ValidationInfo) -> str:
    return ",".join(map(str, split_paths(text, info.context or Path())))


def _absolute_if_folder(text: str, info: ValidationInfo) -> str:
    root = info.context or Path()
    if locate(folder := (root / Path(text).expanduser()).absolute()).is_dir():
        return str(folder)
    require_hub_name(text, root)
    return text


def require_hub_name(name: str, root: Path) -> None:
    """Raises `ValueError` for what looks like a mistyped folder, which the Hub must not be sent."""
    is_known = name in (DISTILBERT_READER, *DEFAULT_MODELS.values())
    if is_known or re.fullmatch(r"models:/.*|[^/~.]+(/[^/]+)?@[^/]+", name):
        return
    path = (root / Path(name).expanduser()).absolute()
    beside = [entry.name for entry in path.parent.glob("*") if entry.is_dir()]
    close = get_close_matches(path.name, beside, n=1, cutoff=0.8)
    is_path = name.startswith(("/", ".", "~")) or name.count("/") > 1
    if not (is_path or close or ("/" in name and path.parent.is_dir())):
        return
    from huggingface_hub import try_to_load_from_cache

    if is_path or not try_to_load_from_cache(name, "config.json"):
        hint = f"; did you mean {close[0]!r}?" if close else ""
        escape = "" if is_path else f" (for the Hub's model of that name, write {name}@main)"
        raise ValueError(f"no such folder: {path}{hint}{escape}")


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; try cp1252 or utf-16") from None
    return codecs.lookup(name).name


def plain_name(value: Any) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", str(value)):
        raise ValueError(f"use letters, digits, '.', '_' and '-', not {value!r}")
    return str(value)


def count_or(*words: str, least: int) -> PlainValidator:
    def check(value: Any) -> int | str:
        if value in words:
            return str(value)
        if (digits := str(value).removesuffix(".0")).isdecimal() and int(digits) >= least:
            return int(digits)
        raise ValueError(f"must be {', '.join(words)} or a number from {least} up, not {value!r}")

    return PlainValidator(check)


def with_default(owner: type[BaseModel], name: str, default: Any) -> Any:
    """An inherited parameter's help, with another default. Bounds belong in its type."""
    return Field(default, description=owner.model_fields[name].description)


Text = Annotated[str, BeforeValidator(_joined)]
Paths = Annotated[Text, AfterValidator(absolute_paths)]
Encoding = Annotated[str, AfterValidator(_encoding)]
Name = Annotated[str, BeforeValidator(plain_name)]
EnvManager = Literal["local", "conda", "virtualenv", "uv"]
CopyCount = Annotated[int, Field(ge=0, le=100)]
ModelName = Annotated[Text, AfterValidator(_absolute_if_folder)]
