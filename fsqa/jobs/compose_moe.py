"""The `compose-moe` entry point."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any

from fsqa.data.examples import Example, Seen, by_domain
from fsqa.data.splits import Split, Splits, labelled
from fsqa.engine.devices import Runtime, choose_runtime
from fsqa.engine.task import Evaluation
from fsqa.errors import InputError
from fsqa.jobs import recording
from fsqa.jobs.context import Context
from fsqa.jobs.workbench import Workbench
from fsqa.params import ComposeParams, ExpertParams, QaData
from fsqa.qa.baselines import score_best_sentences
from fsqa.qa.gate import LearnedGate
from fsqa.qa.mixture import Mixture, base_expert
from fsqa.qa.panel import Baseline, Expert
from fsqa.qa.scores import best_null_threshold, score_answers, summarise
from fsqa.tracking.models import log_model
from fsqa.tracking.results import CANDIDATES, read_examples
from fsqa.tracking.runs import ENTRY_POINT, PARENT, STAND_IN, WINNER, Run, find_runs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    run: Run
    # The expert alone on its base.
    model: Mixture


def compose_moe(params: ComposeParams, context: Context) -> Run:
    bench, runtime = context.bench, choose_runtime(params)
    candidates = [_candidate(run, bench, runtime) for run in _expert_runs(params)]
    _require_compatible(candidates)
    seen = reduce(or_, (candidate.model.seen for candidate in candidates))
    dev, test = _dev_and_test(params, candidates, context)
    dev = dev.without(seen.trained, "in an expert's training data")
    seen |= Seen.of(chosen=dev.examples)
    test = test and test.without(seen.all, "in an expert's train or dev")
    first = candidates[0].model
    base, windowing = first.base, first.windowing
    experts = [candidate.model.experts[0] for candidate in candidates]
    fallback = base_expert(base, experts) if base.answers_questions else None

    with context.tracked(params) as run:
        recording.record_base(run, bench.checkpoint(base.source, base.revision), runtime)
        recording.record_data(run, {"dev": dev, "test": test})
        routes, rows, base_rows, table = {}, [], [], []
        stored: dict[Expert, Expert] = {}
        for domain, examples in by_domain(dev.examples).items():
            contenders = _contenders(domain, candidates)
            scores = {c.model.experts[0]: c.model.evaluate(examples) for c in contenders}
            if fallback:
                part = Split(dev.source, examples)
                own, scored = _domain_base(contenders[0].model, fallback, part, bench)
                scores = {own: scored} | scores
            base_rows += (scored if fallback else score_best_sentences(examples)).rows
            measure = contenders[0].run.stored_params()["select_by"].rpartition("/")[2]
            # The base comes first, so an expert has to beat it.
            best = max(scores, key=lambda expert: scores[expert].metrics[measure])
            routes[domain] = best
            if fallback and best.run_id:
                # An expert that answers for several domains is still stored once.
                baseline = Baseline(base.source, base.revision, windowing, own.decoding)
                routes[domain] = stored.setdefault(best, replace(best, baseline=baseline))
            rows += scores[best].rows
            table += [_row(domain, e, scored, chosen=e is best) for e, scored in scores.items()]
            log.info(
                "%s: chose %s", domain, f"the run {best.run_id}" if best.run_id else "the base"
            )
        train = [e for c in candidates for e in read_examples(c.run, "train") if e.domain in routes]
        gate = LearnedGate.fitted(list(dict.fromkeys(train)))
        mixture = Mixture(base, windowing, routes, fallback, seen, params.gate, gate)

        log_model(run, mixture)
        run.log_table(CANDIDATES, table)
        run.log_metrics({"gate/dev_accuracy": _routed_rightly(mixture, dev.examples)})
        by_label = params.gate != "learned"
        scored = summarise(rows) if by_label else mixture.evaluate(dev.examples)
        recording.record_scores(run, "dev", scored)
        recording.record_scores(run, "base/dev", summarise(base_rows))
        if test:
            recording.record_held_out(run, mixture, test.examples, bench)
    return run


def _domain_base(
    model: Mixture, fallback: Expert, dev: Split, bench: Workbench
) -> tuple[Expert, Evaluation]:
    """The base as the baseline of `model` has it, and its scores on one domain's questions."""
    [expert] = model.experts
    stored, decoding = expert.baseline, fallback.decoding
    if stored and stored.revision == model.base.revision and dev.domains[0] in model.domains:
        decoding = stored.decoding
    # Without a threshold these are the answers that epoch 0 already found.
    plain = replace(decoding, null_threshold=None)
    frozen = fallback.reader.encoder.frozen
    answers = bench.base_answers(model.base, frozen, dev, model.windowing, plain)
    if decoding.null_threshold is None and expert.decoding.null_threshold is not None:
        decoding = replace(decoding, null_threshold=best_null_threshold(dev.examples, answers))
    scored = score_answers(dev.examples, [a.or_nothing(decoding.null_threshold) for a in answers])
    return fallback if decoding == fallback.decoding else replace(
        fallback, decoding=decoding
    ), scored


def _routed_rightly(mixture: Mixture, examples: list[Example]) -> float:
    """The share of questions whose own domain's expert the learned gate weighs most."""
    weights = replace(mixture, gate="learned").weigh(examples)
    picks = zip(examples, (max(g, key=g.__getitem__) for g in weights), strict=True)
    return sum(pick is mixture.routes[example.domain] for example, pick in picks) / len(examples)


def _expert_runs(params: ComposeParams) -> list[Run]:
    if not params.study:
        ids = (name.strip() for name in str(params.experts).split(","))
        return [Run(run_id) for run_id in dict.fromkeys(ids) if run_id]
    if not (winners := find_runs(params.study, {WINNER: "true"})):
        raise InputError(f"study: no study called {params.study!r} has a finished trial")
    newest = winners[0].tags[PARENT]
    own = (run for run in reversed(winners) if run.tags[PARENT] == newest)
    return [Run(run.tags.get(STAND_IN, run.id)) for run in own]


def _candidate(run: Run, bench: Workbench, runtime: Runtime) -> Candidate:
    if run.tags.get(ENTRY_POINT) != ExpertParams.entry_point:
        raise InputError(f"experts: {run.id} is not a run of train-expert")
    return Candidate(run, bench.mixture(run.id, runtime))


def _require_compatible(candidates: list[Candidate]) -> None:
    def traits(model: Mixture) -> dict[str, Any]:
        return {
            "base": model.base.revision,
            "max_length": model.windowing.max_length,
            "overlap": model.windowing.overlap,
        }

    first, *others = candidates
    for other in others:
        for name, value in traits(other.model).items():
            if value != (expected := traits(first.model)[name]):
                raise InputError(
                    f"experts: they must share one {name}, but {first.run.id} has {expected} "
                    f"and {other.run.id} has {value}"
                )


def _contenders(domain: str, candidates: list[Candidate]) -> list[Candidate]:
    """Those trained on the domain; for a domain that none was trained on, all of them."""
    return [c for c in candidates if domain in c.model.domains] or candidates


def _dev_and_test(
    params: ComposeParams, candidates: list[Candidate], context: Context
) -> tuple[Split, Split | None]:
    def load(paths: str) -> Split:
        return labelled(paths, context.bench.read(paths, params.file_options()), None)

    test = load(params.test) if params.test else None
    if params.dev:
        dev = load(params.dev)
    else:
        own = [_own_splits(candidate, context) for candidate in candidates]
        dev = _united([splits.dev for splits in own], "dev")
        tests = [splits.test for splits in own if splits.test]
        test = test or (_united(tests, "test") if tests else None)
    for candidate in candidates:
        require_routable(candidate.model.domains, dev)
    return dev, test


def require_routable(domains: Sequence[str], dev: Split) -> None:
    if not set(domains) & set(dev.domains):
        raise InputError(
            f"a mixture is chosen domain by domain, but train has {', '.join(domains)} and dev "
            f"has {', '.join(dev.domains)}; give the files the same names, or a `domain` field"
        )


def _own_splits(candidate: Candidate, context: Context) -> Splits[Split]:
    params = context.stored_params(candidate.run)
    settings = {name: params[name] for name in QaData.model_fields}
    data = QaData.parse(settings, source=f"run {candidate.run.id}")
    return context.bench.splits(data, candidate.model.base.seen)


def _united(splits: list[Split], use: str) -> Split:
    """Each domain's questions once. If they differ, one expert may have trained on them."""
    domains: dict[str, list[Any]] = {}
    for split in splits:
        for domain, examples in by_domain(split.examples).items():
            if domains.setdefault(domain, examples) != examples:
                raise InputError(
                    f"the experts differ in their {use} questions for {domain}; give {use}"
                )
    source = ",".join(dict.fromkeys(split.source for split in splits))
    united = [example for examples in domains.values() for example in examples]
    return Split(source, united, left_out=sum({s.digest: s.left_out for s in splits}.values()))


def _row(domain: str, expert: Expert, scored: Evaluation, *, chosen: bool) -> dict[str, Any]:
    scores = {name: scored.metrics[name] for name in ("f1", "em")}
    return {
        "domain": domain,
        "expert": expert.name,
        "run_id": expert.run_id,
        "chosen": chosen,
    } | scores
