"""The `train-expert` entry point."""

from dataclasses import replace

from fsqa.data.examples import by_domain
from fsqa.data.splits import Split, Splits
from fsqa.engine.devices import choose_runtime
from fsqa.engine.loop import train
from fsqa.engine.task import Evaluation
from fsqa.errors import require_known
from fsqa.jobs import recording
from fsqa.jobs.augment import augment_examples
from fsqa.jobs.context import Context
from fsqa.jobs.survey import Survey, require_readable
from fsqa.jobs.workbench import Workbench
from fsqa.params import ExpertParams, Windowing
from fsqa.qa.answers import Decoding
from fsqa.qa.baselines import score_best_sentences
from fsqa.qa.gate import gate_sample
from fsqa.qa.lengths import FLAT, answer_lengths, fitted_prior, up_to, usual_limit
from fsqa.qa.mixture import Mixture
from fsqa.qa.panel import Baseline, Expert
from fsqa.qa.reader import Base
from fsqa.qa.saved import save_mixture
from fsqa.qa.scores import metric_names, score_answers, score_with_fitted_threshold
from fsqa.qa.task import QaTask
from fsqa.qa.windows import cut_windows
from fsqa.stats.wording import BASE, BEST_SENTENCE
from fsqa.tracking.models import WEIGHTS
from fsqa.tracking.results import DevBaseline, log_examples
from fsqa.tracking.runs import Run
from fsqa.tracking.slots import RunKeeper


def train_expert(params: ExpertParams, context: Context) -> Run:
    bench, runtime = context.bench, choose_runtime(params)
    survey = survey_expert(params, bench)
    splits, base = expert_splits(params, bench), bench.base(params.model, runtime)
    reader = base.student(params.train_layers, params.seed)
    params = params.with_lr(reader.encoder.trained_share)
    frozen = reader.encoder.frozen

    with context.tracked(params, [base.revision, *survey.digests()]) as run:
        recording.record_base(run, bench.checkpoint(params.model), runtime)
        recording.record_data(run, survey.without_test())
        bench.once(("room", id(base), splits.train.digest), reader.encoder.cache.make_room)
        task = _task(params, splits, base, bench, run)
        untrained, first = None, task.decoding
        if base.answers_questions:
            untrained, first = _score_untrained(params, bench)

        listeners = [recording.epoch_recorder(run, params.select_by), *context.listeners]
        kept = train(reader, task, params, listeners, untrained, RunKeeper(run))

        domains = splits.train.domains
        log_examples(run, "train", gate_sample(splits.train.examples))
        is_trained = bool(kept.report.epoch) or not base.answers_questions
        threshold = kept.report.dev.metrics.get("null_threshold")
        baseline = (context.baseline or expert_baseline(params, bench)).reader
        expert = Expert(
            name=(domains[0] if len(domains) == 1 else "all") if is_trained else BASE,
            reader=base.reader.variant(frozen, kept.tensors),
            decoding=replace(task.decoding, null_threshold=threshold) if is_trained else first,
            run_id=run.id,
            trained_on=domains,
            baseline=Baseline.from_json(baseline) if baseline else None,
        )
        model = Mixture(base, params, {}, expert, splits.seen)
        with run.logging_folder(WEIGHTS) as folder:
            save_mixture(model, folder, with_base=False)
        recording.record_best(run, kept)
        if not context.is_trial:
            recording.record_test(run, model, survey, bench)
    return run


def expert_splits(params: ExpertParams, bench: Workbench) -> Splits[Split]:
    return bench.splits(params, bench.seen(params.model))


def survey_expert(params: ExpertParams, bench: Workbench) -> Survey:
    """Loads the data and the model, and refuses the settings that they cannot meet."""
    splits = expert_splits(params, bench)
    metrics = [f"dev/{name}" for name in metric_names(splits.dev.domains)]
    require_known("select_by", params.select_by, metrics)
    base = bench.base(params.model, choose_runtime(params))
    base.reader.encoder.require_fit(params.max_length)
    base.reader.encoder.frozen_for(params.train_layers, adapting=base.answers_questions)
    passages = {
        name: [e.context for e in group] for name, group in by_domain(splits.train.examples).items()
    }
    bench.once(
        ("readable", base.revision, splits.train.digest),
        lambda: require_readable(base.tokenizer, passages),
    )
    if params.augment_count:
        bench.checkpoint(params.augment_model)
    data = {use: split for use in ("train", "dev", "test") if (split := getattr(splits, use))}
    return Survey(data, metrics, sum(len(e.question + e.context) for e in splits.train.examples))


def _task(
    params: ExpertParams, splits: Splits[Split], base: Base, bench: Workbench, run: Run
) -> QaTask:
    examples = splits.train.examples
    copies = augment_examples(examples, params, base.reader.encoder.runtime, bench, run)
    edited = [copy.example for group in copies for copy in group]
    edited_windows = iter(cut_windows(edited, base.tokenizer, params))
    variants = [
        [original, *(next(edited_windows) for _ in group)]
        for original, group in zip(bench.windows(base, splits.train, params), copies, strict=True)
    ]
    return QaTask(
        variants,
        splits.dev.examples,
        bench.windows(base, splits.dev, params),
        params.batch_size,
        _decoding(params, base, splits.train, bench),
        may_abstain=_may_abstain(splits),
        answerless_windows=params.answerless_windows,
    )


def _may_abstain(splits: Splits[Split]) -> bool:
    return any(example.unanswerable for example in splits.train.examples)


def _decoding(params: ExpertParams, base: Base, train: Split, bench: Workbench) -> Decoding:
    key = ("answer lengths", base.revision, train.digest)
    lengths = bench.once(key, lambda: answer_lengths(train.examples, base.tokenizer))
    asked = params.max_answer_length
    limit = min(usual_limit(lengths) if isinstance(asked, str) else asked, params.max_length)
    prior = fitted_prior(lengths, limit, short=params.length_prior == "short")
    if params.length_prior == "none":
        prior = up_to(FLAT, limit)
    suited = "likeliest" if params.select_by.endswith("/em") else "expected_f1"
    return Decoding(
        prior, suited if params.decoder == "auto" else params.decoder, params.answer_spans
    )


def _score_untrained(params: ExpertParams, bench: Workbench) -> tuple[Evaluation, Decoding]:
    """Epoch 0: the base on dev, with all that is fitted without a gradient."""
    splits, base = expert_splits(params, bench), bench.base(params.model, choose_runtime(params))
    decoding = _decoding(params, base, splits.train, bench)
    if params.length_prior == "short":
        prior = up_to(base.decoding.length_prior, len(decoding.length_prior))
        decoding = replace(decoding, length_prior=prior)
    frozen = base.reader.encoder.frozen_for(params.train_layers, adapting=True)
    answers = bench.base_answers(base, frozen, splits.dev, params, decoding)
    score = score_with_fitted_threshold if _may_abstain(splits) else score_answers
    scored = score(splits.dev.examples, answers)
    return scored, replace(decoding, null_threshold=scored.metrics.get("null_threshold"))


def expert_baseline(params: ExpertParams, bench: Workbench) -> DevBaseline:
    base = bench.base(params.model, choose_runtime(params))
    if not base.answers_questions:
        dev = expert_splits(params, bench).dev
        return DevBaseline(BEST_SENTENCE, score_best_sentences(dev.examples).rows)
    scored, decoding = _score_untrained(params, bench)
    windowing = Windowing(max_length=params.max_length, overlap=params.overlap)
    reader = Baseline(base.source, base.revision, windowing, decoding)
    return DevBaseline(BASE, scored.rows, reader.to_json())
