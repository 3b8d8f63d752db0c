"""What a run or a study gives back: a plain dict, which prints briefly."""

from typing import Any

_LONGEST = 60


class Results(dict[str, Any]):
    """`dict(results)` prints all of it."""

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: {_brief(value)}" for key, value in self.items()) + "}"


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict | list) and len(shown := repr(value)) > _LONGEST:
        return f"<{len(value)} {'keys' if isinstance(value, dict) else 'items'}>"
    return shown if isinstance(value, dict | list) else repr(value)
