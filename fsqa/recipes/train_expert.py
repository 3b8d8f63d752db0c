"""The `train-expert` recipe: fine-tuning a reader."""

from dataclasses import replace
from itertools import islice

from fsqa.data.splits import Split, Splits
from fsqa.engine.checkpoint import BestEpoch
from fsqa.engine.devices import choose_runtime
from fsqa.engine.loop import TRAIN_METRICS
from fsqa.engine.task import Evaluation
from fsqa.errors import require_known
from fsqa.models.qa.answers import Decoding
from fsqa.models.qa.baselines import score_best_sentences
from fsqa.models.qa.ensemble import Baseline, Expert
from fsqa.models.qa.gate import gate_sample
from fsqa.models.qa.lengths import answer_lengths, fitted_prior, up_to, usual_limit
from fsqa.models.qa.model import QaModel
from fsqa.models.qa.reader import Base
from fsqa.models.qa.scores import metric_names, score_answers, score_with_fitted_threshold
from fsqa.models.qa.task import QaTask
from fsqa.models.qa.windows import cut_windows
from fsqa.params import ExpertParams, Windowing
from fsqa.recipes.augment import augment_examples
from fsqa.recipes.execution import Prepared, Trial
from fsqa.recipes.training import Setup, Trainer
from fsqa.stats.wording import BASE, BEST_SENTENCE
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import DevBaseline, log_examples


class TrainExpert(Trainer[ExpertParams]):
    def prepare(self, params: ExpertParams) -> Prepared[ExpertParams]:
        splits, base = self._splits(params), self._base(params)
        metrics = [f"dev/{name}" for name in metric_names(splits.dev.domains)]
        require_known("select_by", params.select_by, metrics)
        encoder, examples = base.reader.encoder, splits.train.examples
        encoder.require_fit(params.max_length)
        frozen = encoder.frozen_for(params.train_layers, adapting=base.answers_questions)
        self.cache.once(
            ("readable", base.revision, splits.train.digest),
            lambda: base.tokenizer.require_readable((e.domain, e.context) for e in examples),
        )
        if params.augment_count:
            self.cache.pretrained(params.augment_model)
        data = {use: split for use in ("train", "dev", "test") if (split := getattr(splits, use))}
        return Prepared(
            **self.described(params.with_lr(encoder.trained_share(frozen))),
            data=data,
            metrics=[*TRAIN_METRICS, *metrics],
            digests=self.digests(params, data),
            cost=sum(len(example.question) + len(example.context) for example in examples),
        )

    def data_paths(self, params: ExpertParams) -> list[str | None]:
        return [params.train, params.dev, params.test]

    def set_up(self, prepared: Prepared[ExpertParams], run: Run, trial: Trial | None) -> Setup:
        params = prepared.params
        splits, base = self._splits(params), self._base(params)
        reader = base.student(params.train_layers, params.seed)
        self.cache.once(("room", id(base), splits.train.digest), reader.encoder.cache.make_room)
        task = self._task(params, run)
        untrained = self._untrained(params) if base.answers_questions else None
        baseline = ((trial and trial.baseline) or self.baseline(prepared)).reader
        log_examples(run, "train", gate_sample(splits.train.examples))

        def model_of(best: BestEpoch) -> QaModel:
            domains = splits.train.domains
            name = domains[0] if len(domains) == 1 else "all"
            threshold = best.report.dev.metrics.get("null_threshold")
            decoding = replace(task.decoding, null_threshold=threshold)
            if untrained and not best.report.epoch:
                name, decoding = BASE, untrained[1]
            weights = base.reader.variant(reader.encoder.frozen, best.tensors)
            to_beat = Baseline.from_json(baseline) if baseline else None
            expert = Expert(name, weights, decoding, run.id, domains, to_beat)
            return QaModel(base, params, {}, expert, splits.seen)

        return Setup(reader, task, untrained[0] if untrained else None, model_of)

    def baseline(self, prepared: Prepared[ExpertParams]) -> DevBaseline:
        params, base = prepared.params, self._base(prepared.params)
        if not base.answers_questions:
            return DevBaseline(BEST_SENTENCE, score_best_sentences(prepared.examples("dev")).rows)
        scored, decoding = self._untrained(params)
        windowing = Windowing(max_length=params.max_length, overlap=params.overlap)
        reader = Baseline(base.source, base.revision, windowing, decoding)
        return DevBaseline(BASE, scored.rows, reader.to_json())

    def _base(self, params: ExpertParams) -> Base:
        return self.cache.base(params.model, choose_runtime(params))

    def _splits(self, params: ExpertParams) -> Splits[Split]:
        return self.cache.splits(params, self.cache.seen(params.model))

    def _task(self, params: ExpertParams, run: Run) -> QaTask:
        splits, base = self._splits(params), self._base(params)
        runtime, windows = (
            base.reader.encoder.runtime,
            self.cache.windows(base, splits.train, params),
        )
        copies = augment_examples(splits.train.examples, params, runtime, self.cache, run)
        edited = [copy.example for group in copies for copy in group]
        edited_windows = iter(cut_windows(edited, base.tokenizer, params))
        return QaTask(
            [
                [own, *islice(edited_windows, len(g))]
                for own, g in zip(windows, copies, strict=True)
            ],
            splits.dev.examples,
            self.cache.windows(base, splits.dev, params),
            params.batch_size,
            self._decoding(params),
            may_abstain=splits.train.has_unanswerable,
            answerless_windows=params.answerless_windows,
        )

    def _decoding(self, params: ExpertParams) -> Decoding:
        train, base = self._splits(params).train, self._base(params)
        key = ("answer lengths", base.revision, train.digest)
        lengths = self.cache.once(key, lambda: answer_lengths(train.examples, base.tokenizer))
        asked = params.max_answer_length
        limit = min(usual_limit(lengths) if isinstance(asked, str) else asked, params.max_length)
        fitted_on = [] if params.length_prior == "none" else lengths
        prior = fitted_prior(fitted_on, limit, short=params.length_prior == "short")
        suited = "likeliest" if params.select_by.endswith("/em") else "expected_f1"
        decoder = suited if params.decoder == "auto" else params.decoder
        return Decoding(prior, decoder, params.answer_spans)

    def _untrained(self, params: ExpertParams) -> tuple[Evaluation, Decoding]:
        """Scores epoch 0: the base on dev, with all that is fitted without a gradient."""
        splits, base, decoding = self._splits(params), self._base(params), self._decoding(params)
        if params.length_prior == "short":
            prior = up_to(base.decoding.length_prior, len(decoding.length_prior))
            decoding = replace(decoding, length_prior=prior)
        frozen = base.reader.encoder.frozen_for(params.train_layers, adapting=True)
        answers = self.cache.base_answers(base, frozen, splits.dev, params, decoding)
        score = score_with_fitted_threshold if splits.train.has_unanswerable else score_answers
        scored = score(splits.dev.examples, answers)
        return scored, replace(decoding, null_threshold=scored.metrics.get("null_threshold"))
