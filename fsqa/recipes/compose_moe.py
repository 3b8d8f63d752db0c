"""The `compose-moe` recipe: choosing each domain's expert, and logging them as one model."""

import logging
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any

from fsqa.data.examples import Example, Seen, by_domain
from fsqa.data.splits import Split
from fsqa.engine.devices import choose_runtime
from fsqa.engine.task import Evaluation
from fsqa.errors import InputError
from fsqa.models.cache import ModelCache
from fsqa.models.qa.baselines import score_best_sentences
from fsqa.models.qa.expert import Baseline, Expert
from fsqa.models.qa.gate import fitted_gate
from fsqa.models.qa.mixture import Mixture, base_expert
from fsqa.models.qa.model import QaModel
from fsqa.models.qa.scores import best_null_threshold, score_answers, summarise
from fsqa.params import ComposeParams
from fsqa.recipes.built_in import BuiltIn, log_base, log_data, log_scores, log_test
from fsqa.recipes.candidates import Candidate, dev_and_test, load_candidates
from fsqa.recipes.execution import Config, Prepared, Result, Trial, stored_params
from fsqa.registry.logged_models import log_model
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import (
    CANDIDATES,
    OUT_OF_FOLD,
    kept_scores,
    log_answers,
    log_examples,
    read_examples,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PreparedMixture(Prepared[ComposeParams]):
    candidates: list[Candidate]
    seen: Seen
    # Whether the experts are judged by their stored out-of-fold scores, having trained on dev.
    out_of_fold: bool


class ComposeMoe(BuiltIn[ComposeParams]):
    def prepare(self, params: ComposeParams, data: Config | None = None) -> PreparedMixture:
        """`data` overrides the experts' data settings: their files may have moved since."""
        candidates = load_candidates(params, self.cache)
        seen = reduce(or_, (candidate.model.seen for candidate in candidates))
        dev, test = dev_and_test(params, candidates, data or {}, self.cache)
        folded = {OUT_OF_FOLD in candidate.run.tags for candidate in candidates}
        if len(folded) > 1 and not params.dev:
            raise InputError("experts: only some of them were cross-validated; give dev")
        out_of_fold = folded == {True} and not params.dev
        splits = {
            "dev": dev if out_of_fold else dev.without(seen.trained, "in an expert's training data")
        }
        seen |= Seen.of(chosen=splits["dev"].examples)
        if test:
            splits["test"] = test.without(seen.all, "in an expert's train or dev")
        return PreparedMixture(
            **self.described(params),
            data=splits,
            candidates=candidates,
            seen=seen,
            out_of_fold=out_of_fold,
        )

    def run(self, prepared: Prepared[ComposeParams], run: Run, trial: Trial | None) -> Result:
        assert isinstance(prepared, PreparedMixture)
        params, candidates, dev = prepared.params, prepared.candidates, prepared.data["dev"]
        base, windowing = candidates[0].model.base, candidates[0].model.windowing
        runtime, experts = choose_runtime(params), [c.expert for c in candidates]
        fallback = base_expert(base, experts) if base.answers_questions else None
        log_base(run, self.cache.pretrained(base.source, base.revision), runtime)
        log_data(run, prepared.data)

        # A study that chose among bases has another model as its baseline.
        revisions = {e.baseline.revision if e.baseline else base.revision for e in experts}
        elsewhere = len(revisions) == 1 and revisions != {base.revision}
        routes, rows, base_rows, table = {}, [], [], []
        chosen: dict[tuple[Expert, Baseline | None], Expert] = {}
        for domain, examples in by_domain(dev.examples).items():
            contenders = [c for c in candidates if domain in c.model.domains] or candidates
            part, first = Split(dev.source, examples), contenders[0]
            scores = {c.expert: _score(c, part, "dev", prepared) for c in contenders}
            baseline = first.expert.baseline if elsewhere else None
            if fallback:
                own, scored = _domain_base(first, fallback, part, prepared, self.cache)
                scores = {own: scored} | scores  # It comes first, so an expert has to beat it.
                baseline = baseline or Baseline(base.source, base.revision, windowing, own.decoding)
            measure = stored_params(first.run)["select_by"].rpartition("/")[2]
            best = max(scores, key=lambda expert: scores[expert].metrics[measure])
            # An expert that answers for several domains is still stored once.
            key = best, None if best.run_id else baseline
            keeps_plain = best is fallback and not elsewhere
            routes[domain] = (
                best if keeps_plain else chosen.setdefault(key, replace(best, baseline=baseline))
            )
            rows += scores[best].rows
            if prepared.out_of_fold:
                base_rows += _score(first, part, "base/dev", prepared).rows
            else:
                base_rows += (scored if fallback else score_best_sentences(examples)).rows
            table += [_row(domain, e, found, chosen=e is best) for e, found in scores.items()]
            log.info(
                "%s: chose %s", domain, f"the run {best.run_id}" if best.run_id else "the base"
            )

        train = [e for c in candidates for e in read_examples(c.run, "train") if e.domain in routes]
        gate = fitted_gate(list(dict.fromkeys(train)))
        model = QaModel(base, windowing, routes, fallback, prepared.seen, params.gate, gate)
        model = model.with_experts(
            lambda expert: expert.calibrated([r for r in rows if routes[r["domain"]] is expert])
        )
        log_model(run, model)
        run.log_table(CANDIDATES, table)
        log_examples(run, "dev", dev.examples)
        if prepared.out_of_fold:
            run.set_tags({OUT_OF_FOLD: candidates[0].run.tags[OUT_OF_FOLD]})
        else:
            run.log_metrics({"gate/dev_accuracy": _routed_rightly(model, dev.examples)})
            if params.gate == "learned":
                rows = model.evaluate(dev.examples).rows
            if elsewhere:
                base_rows = model.baseline(dev.examples, self.cache.base_finder(runtime))[1].rows
        log_scores(run, "dev", whole := summarise(rows))
        run.log_metrics({f"best/dev/{name}": whole.metrics[name] for name in ("f1", "em")})
        log_answers(run, "dev", dev.examples, rows)
        run.share_datasets([candidate.run for candidate in candidates], "train")
        log_scores(run, "base/dev", summarise(base_rows))
        if test := prepared.examples("test"):
            log_test(run, model, test, self.cache.base_finder(runtime))
        return Result(run)


def _score(candidate: Candidate, dev: Split, kind: str, prepared: PreparedMixture) -> Evaluation:
    """An expert's scores on one domain, or if they are out-of-fold its stored ones of that kind."""
    if not prepared.out_of_fold:
        return candidate.model.evaluate(dev.examples)
    return summarise(
        [dict(r) for r in kept_scores(candidate.run, kind) if r["domain"] == dev.domains[0]]
    )


def _domain_base(
    candidate: Candidate, fallback: Expert, dev: Split, prepared: PreparedMixture, cache: ModelCache
) -> tuple[Expert, Evaluation]:
    """The candidate's base, untrained, and its scores on one domain's questions."""
    model, expert, decoding = candidate.model, candidate.expert, fallback.decoding
    is_baseline = expert.baseline and expert.baseline.revision == model.base.revision
    if dev.domains[0] in model.domains:
        decoding = (
            expert.baseline.decoding if expert.baseline and is_baseline else expert.untrained
        ) or decoding
    if prepared.out_of_fold:
        kind = "base/dev" if is_baseline else "dev-epoch-0"
        return replace(fallback, decoding=decoding), _score(candidate, dev, kind, prepared)
    # Without a threshold these are the answers that epoch 0 already found.
    plain = replace(decoding, null_threshold=None)
    frozen = fallback.reader.encoder.frozen
    answers = cache.base_answers(model.base, frozen, dev, model.windowing, plain)
    if decoding.null_threshold is None and expert.decoding.null_threshold is not None:
        decoding = replace(decoding, null_threshold=best_null_threshold(dev.examples, answers))
    scored = score_answers(dev.examples, [a.or_nothing(decoding.null_threshold) for a in answers])
    own = fallback if decoding == fallback.decoding else replace(fallback, decoding=decoding)
    return own, scored


def _routed_rightly(mixture: Mixture, examples: list[Example]) -> float:
    """The share of questions whose own domain's expert the learned gate weighs most."""
    weights = replace(mixture, gate="learned").weigh(examples)
    picks = zip(examples, (max(g, key=g.__getitem__) for g in weights), strict=True)
    return sum(pick is mixture.routes[example.domain] for example, pick in picks) / len(examples)


def _row(domain: str, expert: Expert, scored: Evaluation, *, chosen: bool) -> dict[str, Any]:
    about = {"domain": domain, "expert": expert.name, "run_id": expert.run_id, "chosen": chosen}
    return about | {name: scored.metrics[name] for name in ("f1", "em")}
