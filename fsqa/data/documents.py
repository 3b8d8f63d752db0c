"""Files of text, Markdown, HTML or PDF, as one text to ask questions of."""

import logging
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from fsqa import progress
from fsqa.data import limits
from fsqa.data.examples import mended
from fsqa.data.files import File, opened
from fsqa.errors import InputError
from fsqa.params import FileOptions

log = logging.getLogger(__name__)

_HTML = (".html", ".htm", ".xhtml")
_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst", ".pdf", *_HTML)
_BETWEEN = "\n\n"


@dataclass(frozen=True)
class Document:
    source: str
    text: str
    # For a PDF, where each page's text begins.
    pages: tuple[int, ...] = ()


class Documents:
    """A file, or the files in a folder and below it. A model indexes them when first asked."""

    def __init__(self, path: str | Path, encoding: str | None = None) -> None:
        encoding, self.path = FileOptions.parse({"encoding": encoding}).encoding, Path(path)
        self.files: list[Document] = []
        size = 0
        for source in progress.each("reading", _sources(self.path.expanduser())):
            with opened(source, encoding) as file:
                document = _read(file)
            if (size := size + len(document.text)) > limits.DOCUMENTS_CHARACTERS:
                raise InputError(
                    f"{path}: holds over {limits.DOCUMENTS_CHARACTERS:,} characters of text; "
                    "give a smaller folder"
                )
            if document.text.strip():
                self.files.append(document)
            else:
                log.warning("%s: holds no text, so it is passed over; a scan needs OCR", source)
        if not self.files:
            raise InputError(f"{path}: holds no text")
        self.text = _BETWEEN.join(file.text for file in self.files)
        self.starts = _starts([file.text for file in self.files])
        # What each model has made of them.
        self.indexes: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return f"<Documents {self.path}: {len(self.files):,} files, {len(self.text):,} characters>"

    def located(self, row: dict[str, Any]) -> dict[str, Any]:
        """An answer in `text`, with its `source` and `page`, and its offsets within that source."""
        if "alternatives" in row:
            row = row | {"alternatives": [*map(self.located, row["alternatives"])]}
        if not row["answer"]:
            return row | {"source": None, "page": None}
        at = bisect_right(self.starts, row["start"]) - 1
        file, offsets = self.files[at], {k: row[k] - self.starts[at] for k in ("start", "end")}
        page = bisect_right(file.pages, offsets["start"]) or None
        return row | offsets | {"source": file.source, "page": page}


def _starts(texts: list[str]) -> list[int]:
    return [0, *accumulate(len(text) + len(_BETWEEN) for text in texts[:-1])]


def _sources(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"documents: no such file or folder: {path}")
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and not any(p.startswith((".", "~$")) for p in file.relative_to(path).parts)
    ]
    kept = [file for file in files if file.suffix.lower() in _SUFFIXES]
    if others := sorted({file.suffix.lower() or file.name for file in {*files} - {*kept}}):
        log.warning(
            "%s: only text, Markdown, HTML and PDF are read, not %s", path, ", ".join(others)
        )
    return kept


def _read(file: File) -> Document:
    if file.starts_with(b"%PDF"):
        pages = list(_pdf_pages(file))
        return Document(str(file), _BETWEEN.join(pages), tuple(_starts(pages)))
    if file.starts_with(b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or str(file).lower().endswith(".pdf"):
        raise InputError(f"{file}: is not text, Markdown, HTML or PDF; save it as one of those")
    with file.text(newline=None) as stream:
        text = stream.read(limits.DOCUMENTS_CHARACTERS + 1)
        if "\0" in text[:4]:
            raise UnicodeError
    if str(file).lower().endswith(_HTML):
        from html_text import extract_text

        text = extract_text(text)
    return Document(str(file), text)


def _pdf_pages(file: File) -> Iterator[str]:
    import pypdf

    try:
        for page in pypdf.PdfReader(file.path).pages:
            # A PDF ends a line wherever the page does, which would end a sentence there.
            yield mended(re.sub(r"\s+", " ", page.extract_text()).strip())
    except (pypdf.errors.PyPdfError, pypdf.errors.DependencyError, ValueError, KeyError) as error:
        raise InputError(f"{file}: not a readable PDF ({error}); save it again, unlocked") from None
