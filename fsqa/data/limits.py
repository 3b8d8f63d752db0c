"""The most that fsqa reads. Each is far above real use, and is met by a refusal, not a crash."""

MIB = 2**20

FILE_BYTES = 8192 * MIB
# One JSON document or line has to be held whole, at several times its size.
DOCUMENT_CHARACTERS = 1024 * MIB
TEXT_CHARACTERS = 1_000_000
# All the documents that one question is asked of.
DOCUMENTS_CHARACTERS = 100_000_000
NESTING = 50
SETTINGS_BYTES = MIB
SETTINGS_VALUES = 100_000


def unpacked_bytes(packed: int) -> int:
    """What a compressed file may grow to. Real text shrinks by 20 times at most."""
    return min(max(256 * MIB, 100 * packed), FILE_BYTES)
