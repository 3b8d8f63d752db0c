"""The `train-expert` recipe: fine-tuning a reader."""

from dataclasses import replace
from itertools import islice

from fsqa.answering.decoding import Answer, Decoding
from fsqa.answering.windows import cut_windows, fitted_budget
from fsqa.data.splits import Split, Splits, first_examples
from fsqa.engine.checkpoint import BestEpoch
from fsqa.engine.devices import choose_runtime
from fsqa.engine.loop import TRAIN_METRICS
from fsqa.engine.sparse_backward import skip_zero_rows
from fsqa.engine.task import Evaluation
from fsqa.errors import InputError, require_known
from fsqa.models.qa.baselines import score_best_sentences
from fsqa.models.qa.expert import Baseline, Expert
from fsqa.models.qa.gate import gate_sample
from fsqa.models.qa.lengths import answer_lengths, fitted_prior, up_to, usual_limit
from fsqa.models.qa.model import QaModel
from fsqa.models.qa.reader import Base
from fsqa.models.qa.scores import (
    metric_names,
    pool_folds,
    score_answers,
    score_with_fitted_threshold,
)
from fsqa.models.qa.task import QaTask
from fsqa.params import ExpertParams, Windowing
from fsqa.recipes.augment import augment_examples
from fsqa.recipes.cross_validation import Setup
from fsqa.recipes.execution import Prepared, Trial
from fsqa.recipes.training import Trainer
from fsqa.stats.comparison import Rows
from fsqa.stats.wording import BASE, BEST_SENTENCE
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import DevBaseline, log_examples

# Roughly the most that is read of a long passage, for estimating the time left.
_CHARACTERS_SELECTED = 3000


class TrainExpert(Trainer[ExpertParams]):
    def prepare(self, params: ExpertParams) -> Prepared[ExpertParams]:
        splits, base = self._splits(params), self.base(params)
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
        read = None if params.context_budget == "all" else _CHARACTERS_SELECTED
        return Prepared(
            **self.described(params.with_lr(encoder.trained_share(frozen))),
            data=data,
            metrics=[*TRAIN_METRICS, *metrics],
            digests=self.digests(params, data),
            cost=sum(len(example.question) + len(example.context[:read]) for example in examples),
        )

    def data_paths(self, params: ExpertParams) -> list[str | None]:
        return [params.train, params.dev, params.test]

    def folds(self, params: ExpertParams) -> int:
        return len(self._splits(params).folds)

    def pool(self, params: ExpertParams, folds: list[Rows]) -> Evaluation:
        return pool_folds(folds, may_abstain=self._splits(params).train.has_unanswerable)

    def set_up(
        self, prepared: Prepared[ExpertParams], run: Run, trial: Trial | None, fold: int | None
    ) -> Setup:
        params = prepared.params
        splits, base = self._splits(params), self.base(params)
        reader = base.student(params.train_layers, params.seed)
        self.cache.once(("room", id(base), splits.train.digest), reader.encoder.cache.make_room)
        task = self._task(params, run, fold)
        if task.gradient_floor:
            skip_zero_rows(reader.encoder.trained_modules())

        def model_of(best: BestEpoch) -> QaModel:
            domains = splits.train.domains
            name = domains[0] if len(domains) == 1 else "all"
            threshold = best.report.dev.metrics.get("null_threshold")
            decoding = replace(task.decoding, null_threshold=threshold)
            untrained = self._untrained(params)[1] if base.answers_questions else None
            if untrained and not best.report.epoch:
                name, decoding = BASE, untrained
            weights = base.reader.variant(reader.encoder.frozen, best.tensors)
            stored = ((trial and trial.baseline) or self.baseline(prepared)).reader
            baseline = Baseline.from_json(stored) if stored else None
            expert = Expert(
                name,
                decoding,
                reader=weights,
                run_id=run.id,
                trained_on=domains,
                baseline=baseline,
                untrained=untrained,
            ).calibrated(best.report.dev.rows)
            log_examples(run, "train", gate_sample(splits.train.examples))
            return QaModel(base, params, {}, expert, splits.seen)

        start = self.score_untrained(params, fold) if base.answers_questions else None
        return Setup(reader, task, start, model_of)

    def baseline(self, prepared: Prepared[ExpertParams]) -> DevBaseline:
        params, base = prepared.params, self.base(prepared.params)
        if not base.answers_questions:
            return DevBaseline(BEST_SENTENCE, score_best_sentences(prepared.examples("dev")).rows)
        scored, decoding = self._untrained(params)
        windowing = Windowing(max_length=params.max_length, overlap=params.overlap)
        reader = Baseline(base.source, base.revision, windowing, decoding)
        return DevBaseline(BASE, scored.rows, reader.to_json())

    def score_untrained(self, params: ExpertParams, fold: int | None) -> Evaluation:
        """Epoch 0 on dev, or with no threshold on one fold."""
        if fold is None:
            return self._untrained(params)[0]
        return score_answers(
            self._splits(params).fold(fold).dev.examples, self._base_answers(params, fold)
        )

    def untrained_model(self, params: ExpertParams) -> QaModel:
        base = self.base(params)
        reader = base.reader.variant(base.reader.encoder.frozen)
        expert = Expert(BASE, self._decoding(params, None), reader=reader)
        return QaModel(replace(base, reader=reader), params, {}, expert)

    def require_screenable(self, params: ExpertParams) -> None:
        if not self.base(params).answers_questions:
            raise InputError(
                f"screen.models: {params.model} is a bare encoder, which cannot answer untrained"
            )

    def base(self, params: ExpertParams) -> Base:
        return self.cache.base(params.model, choose_runtime(params))

    def _splits(self, params: ExpertParams) -> Splits[Split]:
        return self.cache.splits(params, self.cache.seen(params.model))

    def _train(self, params: ExpertParams, fold: int | None) -> Split:
        """All that is fitted is fitted on this."""
        train = self._splits(params).fold(fold).train
        key = ("first", train.digest, params.train_size)
        return self.cache.once(key, lambda: first_examples(train, params.train_size))

    def _task(self, params: ExpertParams, run: Run, fold: int | None) -> QaTask:
        splits, base = self._splits(params), self.base(params)
        train, dev = self._train(params, fold), splits.fold(fold).dev
        decoding, runtime = self._decoding(params, fold), base.reader.encoder.runtime
        budget = decoding.context_budget
        windows = self.cache.windows(base, train, params, budget, training=True)
        copies = augment_examples(train.examples, params, runtime, self.cache, run)
        edited = [copy.example for group in copies for copy in group]
        others = iter(cut_windows(edited, base.tokenizer, params, budget, training=True))
        # SMART's terms have a gradient at every token, and picking rows would make a GPU wait.
        is_sparse = runtime.device.type == "cpu" and not (params.smart_lambda or params.bregman_mu)
        return QaTask(
            [
                [own, *islice(others, len(group))]
                for own, group in zip(windows, copies, strict=True)
            ],
            dev.examples,
            self.cache.windows(base, dev, params, budget),
            params.batch_size,
            decoding,
            may_abstain=splits.train.has_unanswerable and not splits.folds,
            answerless_windows=params.answerless_windows,
            gradient_floor=params.gradient_floor if is_sparse and params.train_layers else 0,
        )

    def _decoding(
        self, params: ExpertParams, fold: int | None, *, trained: bool = True
    ) -> Decoding:
        train, base = self._train(params, fold), self.base(params)
        key = ("answer lengths", base.revision, train.digest)
        lengths = self.cache.once(key, lambda: answer_lengths(train.examples, base.tokenizer))
        asked = params.max_answer_length
        limit = min(usual_limit(lengths) if isinstance(asked, str) else asked, params.max_length)
        fitted_on = [] if params.length_prior == "none" else lengths
        prior = fitted_prior(fitted_on, limit, short=params.length_prior == "short")
        if params.length_prior == "short" and not trained:
            prior = up_to(base.decoding.length_prior, limit)
        suited = "likeliest" if params.select_by.endswith("/em") else "expected_f1"
        decoder = suited if params.decoder == "auto" else params.decoder
        return Decoding(prior, decoder, params.answer_spans, None, self._budget(params, train))

    def _budget(self, params: ExpertParams, train: Split) -> int | None:
        if params.context_budget != "auto":
            return None if params.context_budget == "all" else int(params.context_budget)
        base = self.base(params)
        key = ("budget", base.revision, train.digest, params.max_length, params.overlap)
        return self.cache.once(
            key, lambda: fitted_budget(gate_sample(train.examples), base.tokenizer, params)
        )

    def _base_answers(self, params: ExpertParams, fold: int | None) -> list[Answer]:
        base, dev = self.base(params), self._splits(params).fold(fold).dev
        frozen = base.reader.encoder.frozen_for(params.train_layers, adapting=True)
        return self.cache.base_answers(
            base, frozen, dev, params, self._decoding(params, fold, trained=False)
        )

    def _untrained(self, params: ExpertParams) -> tuple[Evaluation, Decoding]:
        """Scores epoch 0: the base on dev, with all that is fitted without a gradient."""
        splits = self._splits(params)
        if splits.folds:
            scored = self.epoch_zero(params)
        else:
            score = score_with_fitted_threshold if splits.train.has_unanswerable else score_answers
            scored = score(splits.dev.examples, self._base_answers(params, None))
        threshold = scored.metrics.get("null_threshold")
        return scored, replace(
            self._decoding(params, None, trained=False), null_threshold=threshold
        )
