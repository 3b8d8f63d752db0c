"""Parquet and Arrow files."""

from collections.abc import Iterator
from typing import Any

from fsqa.data import limits
from fsqa.data.columns import Record, TableRow
from fsqa.data.files import File, require_size
from fsqa.errors import InputError

_PARQUET, _ARROW_FILE, _ARROW_STREAM = ARROW_STARTS = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
# Few, because one stored passage may stand in every row.
_ROWS_AT_ONCE = 64


def arrow_records(file: File) -> Iterator[Record]:
    import pyarrow

    limit, number, size = limits.unpacked_bytes(file.path.stat().st_size), 0, 0
    kind = "Parquet" if file.starts_with(_PARQUET) else "Arrow"
    try:
        with file.path.open("rb") as stream:
            for batch in _batches(file, stream, limit):
                require_size(file, "unpacks to", size := size + batch.nbytes, 4 * limit)
                batch.validate(full=True)  # Arrow trusts a file's offsets, and would crash on them.
                for start in range(0, len(batch), _ROWS_AT_ONCE):
                    for row in batch.slice(start, _ROWS_AT_ONCE).to_pylist():
                        yield f"row {(number := number + 1)}", TableRow(row)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{file}: not a readable {kind} file: {error}") from None


def _batches(file: File, stream: Any, limit: int) -> Iterator[Any]:
    from pyarrow import ipc, parquet

    if file.starts_with(_ARROW_STREAM):
        return iter(ipc.open_stream(stream))
    if file.starts_with(_ARROW_FILE):
        reader = ipc.open_file(stream)
        return map(reader.get_batch, range(reader.num_record_batches))
    table = parquet.ParquetFile(stream)
    groups = map(table.metadata.row_group, range(table.num_row_groups))
    require_size(file, "unpacks to", sum(group.total_byte_size for group in groups), limit)
    return table.iter_batches(_ROWS_AT_ONCE)
