"""A trained reader, with its settings and what it had to beat."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from fsqa.answering.answerer import ExpertSettings
from fsqa.answering.calibration import Calibration
from fsqa.answering.decoding import Decoding
from fsqa.models.qa.reader import Reader
from fsqa.params import Windowing
from fsqa.stats.comparison import Rows


@dataclass(frozen=True)
class Baseline:
    """What an expert has to beat: an untrained base, with whatever takes no gradient."""

    source: str
    revision: str
    windowing: Windowing
    decoding: Decoding

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"windowing": self.windowing.model_dump()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Baseline:
        settings = Windowing(**fields["windowing"]), Decoding.from_json(fields["decoding"])
        return cls(fields["source"], fields["revision"], *settings)


@dataclass(frozen=True, eq=False, kw_only=True)
class Expert(ExpertSettings):
    reader: Reader
    # The run that trained it; None for the base itself.
    run_id: str | None = None
    trained_on: Sequence[str] = ()
    baseline: Baseline | None = None
    # How its own base reads untrained. That is not the baseline if the study chose among bases.
    untrained: Decoding | None = None

    def calibrated(self, rows: Rows) -> Self:
        """With confidences fitted on its dev or out-of-fold rows, for each domain and for all."""
        domains = list(dict.fromkeys(row["domain"] for row in rows))
        parts: dict[str, Rows] = {
            name: [row for row in rows if row["domain"] == name] for name in domains
        }
        parts = {"": rows, **parts} if len(parts) > 1 else {"": rows}
        return replace(self, calibrations={k: Calibration.fitted(v) for k, v in parts.items()})
