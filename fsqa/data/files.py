"""Finding the user's files, and getting at their bytes."""

import gzip
import hashlib
import logging
import os
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TextIO
from urllib.parse import unquote, urlsplit

from fsqa.data import limits
from fsqa.data.downloads import download
from fsqa.errors import DISK_FULL, InputError
from fsqa.folders import locate, written_whole
from fsqa.params.types import split_paths

log = logging.getLogger(__name__)

# A path, or a URL as text.
Source = Path | str

# Also what Office and Windows hide, and what describes a data set.
_HIDDEN = re.compile(r"(\.|~\$).*|thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\.md|\.txt)?", re.I)
_EXTENSIONS = re.compile(
    r"(\.(json|jsonl|ndjson|csv|tsv|txt|xlsx|xlsm|parquet|arrow|feather|gz))+$", re.I
)
# A data file of Hugging Face's `save_to_disk`, and the names of its folder that are no domain.
_SHARD = re.compile(r"(data-\d+-of-\d+|dataset)\.arrow")
_SPLITS = ("train", "dev", "val", "valid", "validation", "test")


def list_files(paths: str) -> list[Source]:
    """Each file that `paths` names, once. A folder gives the visible files directly inside it."""
    try:
        named = split_paths(paths)
    except ValueError as error:
        raise InputError(str(error)) from None
    files: list[Source] = []
    for source in named:
        if isinstance(source, str):
            files.append(source)
        else:
            files += _inside(path) if (path := locate(source)).is_dir() else [path]
    return list(dict.fromkeys(files))


def _inside(folder: Path) -> list[Path]:
    visible = sorted(path for path in folder.iterdir() if not _HIDDEN.fullmatch(path.name))
    folders = ", ".join(path.name for path in visible if path.is_dir())
    if (folder / "dataset_dict.json").exists():
        raise InputError(f"{folder}: holds the splits {folders}; give the folder of one of them")
    if (folder / "state.json").exists() and (
        shards := [p for p in visible if _SHARD.fullmatch(p.name)]
    ):
        return shards
    if not (files := [path for path in visible if not path.is_dir()]):
        raise InputError(f"{folder}: holds no files" + (f", only {folders}" if folders else ""))
    if folders:
        log.warning("%s: the folders inside it are not read: %s", folder, folders)
    return files


def file_name(source: Source) -> str:
    return source.name if isinstance(source, Path) else unquote(Path(urlsplit(source).path).name)


def bare_name(source: Source) -> str:
    """The name without its format's extensions: "notes.v2.jsonl.gz" gives "notes.v2".

    A saved data set's files go by their folder's name.
    """
    if isinstance(source, Path) and _SHARD.fullmatch(source.name):
        source = Path("data") if source.parent.name in _SPLITS else source.parent
    return unicodedata.normalize("NFC", _EXTENSIONS.sub("", file_name(source)))


@dataclass(frozen=True)
class File:
    """A source's plain bytes on this disk. Messages name the source."""

    source: Source
    path: Path
    encoding: str

    def __str__(self) -> str:
        return str(self.source)

    def starts_with(self, *magic: bytes) -> bool:
        with self.path.open("rb") as stream:
            return stream.read(8).startswith(magic)

    @contextmanager
    def text(self, newline: str | None = "") -> Iterator[TextIO]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with self.path.open(encoding=encoding, newline=newline) as stream:
                yield stream
        except UnicodeError:
            raise InputError(
                f"{self}: not {self.encoding.upper()} text; save it as UTF-8, or name its encoding "
                "with the `encoding` option (Excel on Windows often writes cp1252)"
            ) from None


@contextmanager
def opened(source: Source, encoding: str = "utf-8") -> Iterator[File]:
    """The source as a plain file, downloaded or unpacked for the block if need be."""
    with ExitStack() as stack:

        def spooled(chunks: Iterable[bytes], limit: int, verb: str) -> File:
            copy = stack.enter_context(NamedTemporaryFile())
            for chunk in chunks:
                copy.write(chunk)
                require_size(source, verb, copy.tell(), limit)
            copy.flush()
            return File(source, Path(copy.name), encoding)

        try:
            if isinstance(source, str):
                file = spooled(download(source), limits.FILE_BYTES, "is")
            else:
                file = File(source, source, encoding)
            require_size(source, "is", size := file.path.stat().st_size, limits.FILE_BYTES)
            if file.starts_with(b"\x1f\x8b"):
                with gzip.open(file.path) as packed:
                    chunks = iter(partial(packed.read, limits.MIB), b"")
                    file = spooled(chunks, limits.unpacked_bytes(size), "unpacks to")
        except (OSError, EOFError, zlib.error) as error:
            if getattr(error, "errno", None) in DISK_FULL:
                raise
            raise InputError(f"{source}: cannot be read: {error}") from None
        yield file


@contextmanager
def replacing(
    output: str | Path, is_earlier_output: Callable[[Path], bool], inputs: Iterable[Source] = ()
) -> Iterator[Path]:
    """A draft that takes the place of `output` once the block ends well."""
    with written_whole(require_replaceable(output, is_earlier_output, inputs)) as draft:
        yield draft


def require_replaceable(
    output: str | Path, is_earlier_output: Callable[[Path], bool], inputs: Iterable[Source] = ()
) -> Path:
    """The output's path. A file that is there must be empty, or pass `is_earlier_output`."""
    path = Path(output).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise InputError(f"output: {path} is not a file")
    if path.exists() and any(isinstance(s, Path) and path.samefile(s) for s in inputs):
        raise InputError(f"output: {path} is an input file, and would be overwritten")
    if path.exists() and path.stat().st_size and not is_earlier_output(path):
        raise InputError(
            f"output: {path} exists, and is not an earlier output of this command; "
            "give another name, or delete it first"
        )
    if not os.access(next(folder for folder in path.parents if folder.exists()), os.W_OK | os.X_OK):
        raise InputError(f"output: cannot write {path}, as its folder is not writable")
    return path


def require_size(source: object, verb: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{source}: {verb} more than the limit of {limit // limits.MIB:,} MiB")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
