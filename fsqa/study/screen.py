"""Choosing a study's base: each candidate is timed and scored untrained, and the best one wins."""

import logging
import math
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from fsqa import progress
from fsqa.engine.devices import choose_runtime
from fsqa.errors import InputError
from fsqa.models.costs import latencies_ms, size_mb
from fsqa.models.qa.scores import summarise
from fsqa.params import Hardware
from fsqa.stats.comparison import Rows, compare, example_values, groups_of, whole_score
from fsqa.stats.wording import BASE
from fsqa.study.metadata import StudyMetadata
from fsqa.study.plan import CHOSEN, Plan
from fsqa.tracking.attempts import ending
from fsqa.tracking.scores import DevBaseline, compare_scores

log = logging.getLogger(__name__)

_TIMED_EXAMPLES = 12
# With fewer, one odd passage could drop the best base.
_FEWEST_TO_DROP = 40


@dataclass
class _Candidate:
    model: str
    latency_ms: float
    # The rows of each search's folds so far.
    folds: dict[str, list[Rows]] = field(default_factory=dict)
    # Empty while it is still in the running.
    outcome: str = ""
    rows: list[Any] = field(default_factory=list)

    @property
    def score(self) -> float:
        return whole_score(self.rows)


def screen_bases(plan: Plan, metadata: StudyMetadata) -> list[dict[str, Any]]:
    """Gives each candidate's figures and outcome, and logs a run for each.

    They are scored in rounds, and one is dropped once a paired comparison shows it behind. The
    first is scored to the end whatever happens, since the others' gains are told against it.
    """
    assert plan.spec.screen
    limit = plan.spec.screen.max_latency or math.inf
    candidates = [_Candidate(model, _latency_ms(plan, model)) for model in plan.bases]
    if (fastest := min(candidates, key=lambda c: c.latency_ms)).latency_ms > limit:
        raise InputError(
            f"screen.max_latency: no model answers within {limit:g} ms here; the fastest, "
            f"{fastest.model}, takes {fastest.latency_ms:.0f} ms"
        )
    rounds = sorted(
        (fold, search)
        for search, prepared in plan.searches.items()
        for fold in range(max(plan.trainer.folds(prepared.params), 1))
    )
    with progress.bar("screening", len(rounds)) as advance:
        for fold, search in rounds:
            for candidate in candidates:
                # One that is too slow gets the first folds, to show what the limit costs.
                if candidate.latency_ms > limit and fold:
                    candidate.outcome = "too slow"
                if not candidate.outcome or candidate is candidates[0]:
                    _score(plan, candidate, search, fold)
            running = [c for c in candidates if not c.outcome and c.latency_ms <= limit]
            leader = max(running, key=lambda c: c.score)
            for other in running if len(leader.rows) >= _FEWEST_TO_DROP else ():
                if compare(leader.rows, other.rows)[-1]["gain"]["verdict"] == "worse":
                    other.outcome = "behind"
                    log.info("screen: %s is behind after %d examples", other.model, len(other.rows))
            advance(1)
    for candidate in candidates:
        unfinished = "too slow" if candidate.latency_ms > limit else "runner-up"
        candidate.outcome = CHOSEN if candidate is leader else candidate.outcome or unfinished
    log.info("screen: chose %s, which scores %.3g untrained", leader.model, leader.score)
    return [_record(plan, metadata, candidate, leader) for candidate in candidates]


def _params(plan: Plan, search: str, model: str) -> Any:
    return plan.params(search, plan.space.first() | {"model": model})


def _score(plan: Plan, candidate: _Candidate, search: str, fold: int) -> None:
    params, recipe = _params(plan, search, candidate.model), plan.trainer
    if not params.folds:
        candidate.rows += recipe.score_untrained(params, None).rows
        return
    candidate.folds.setdefault(search, []).append(recipe.score_untrained(params, fold).rows)
    pooled = (recipe.pool(_params(plan, s, candidate.model), f) for s, f in candidate.folds.items())
    candidate.rows = [row for scores in pooled for row in scores.rows]


def _latency_ms(plan: Plan, model: str) -> float:
    """The mean time of one example on its own, over a few of each search's, as it is served."""
    times: list[float] = []
    for search, prepared in plan.searches.items():
        untrained = plan.trainer.untrained_model(params := _params(plan, search, model))
        untrained.encoder.runtime = choose_runtime(Hardware(device=params.device))
        count = -(-_TIMED_EXAMPLES // len(plan.searches))
        times += latencies_ms(untrained, prepared.examples("dev"), count)
    return fmean(times)


def _record(
    plan: Plan, metadata: StudyMetadata, candidate: _Candidate, chosen: _Candidate
) -> dict[str, Any]:
    params, rows = _params(plan, next(iter(plan.searches)), candidate.model), candidate.rows
    encoder, is_reader = plan.trainer.untrained_model(params).encoder, "f1" in rows[0]
    if candidate.outcome != CHOSEN:
        plan.trainer.cache.release(encoder)
    figures = {
        "latency_ms": candidate.latency_ms,
        "size_mb": size_mb(encoder.model),
        "examples": len(rows),
        # One that was dropped saw other examples than the chosen one did in all.
        "over_chosen": compare_scores(chosen.rows, rows)[-1]["gain"]["value"],
    }
    scores = summarise(rows) if is_reader else plan.trainer.pool(params, [rows])
    key = metadata.run_key(
        ["screen", candidate.model], f"screen {candidate.model}", metadata.run_id
    )
    if not (run := key.finished()):
        with ending(key.open()) as run:
            revision = plan.trainer.cache.pretrained(candidate.model).revision
            tags = {"fsqa.screen": candidate.outcome, "fsqa.base.revision": revision}
            run.log_params({"model": candidate.model}, tags)
            run.log_metrics(figures | scores.named("dev"))
    values = example_values(rows)
    sums = {name: float(values[group].sum()) for name, group in groups_of(rows).items()}
    about = {"model": candidate.model, "score": candidate.score, "outcome": candidate.outcome}
    about |= {"f1": candidate.score} if is_reader else {}
    return about | figures | {"sums": sums, "run_id": run.id}


def screened_baseline(plan: Plan, search: str, screen: list[dict[str, Any]]) -> DevBaseline:
    """The baseline under the first candidate, with those that the choice of a base was between."""

    def elsewhere(at: int) -> float:
        return sum(total for domain, total in screen[at]["sums"].items() if domain not in own)

    config = plan.space.first() | {"model": plan.bases[0]}
    baseline = plan.trainer.baseline(plan.prepare(search, config))
    assert baseline
    own, outcomes = groups_of(baseline.rows), [candidate["outcome"] for candidate in screen]
    chosen = outcomes.index(CHOSEN)
    finalists = [chosen, *(at for at, outcome in enumerate(outcomes) if outcome == "runner-up")]
    bases = [
        {
            "is_baseline": not at and baseline.name == BASE,
            "rows": plan.trainer.epoch_zero(_params(plan, search, plan.bases[at])).rows,
            "lead": (elsewhere(at) - elsewhere(chosen)) / len(baseline.rows),
        }
        for at in finalists
    ]
    return replace(baseline, bases=bases)
