"""The `train-expert` entry point."""

from fsqa.data.examples import by_domain
from fsqa.data.splits import Split, Splits
from fsqa.engine.devices import choose_runtime
from fsqa.engine.loop import train
from fsqa.errors import require_known
from fsqa.jobs import recording
from fsqa.jobs.augment import augment_examples
from fsqa.jobs.context import Context
from fsqa.jobs.survey import Survey, require_readable
from fsqa.jobs.workbench import Workbench
from fsqa.params import ExpertParams
from fsqa.qa.gate import gate_sample
from fsqa.qa.lengths import answer_lengths, fitted_prior, up_to, usual_limit
from fsqa.qa.mixture import Mixture
from fsqa.qa.panel import Expert
from fsqa.qa.reader import Base
from fsqa.qa.saved import save_mixture
from fsqa.qa.scores import metric_names
from fsqa.qa.task import QaTask
from fsqa.qa.windows import cut_windows
from fsqa.tracking.models import WEIGHTS
from fsqa.tracking.results import log_examples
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
        untrained, first_prior = None, task.length_prior
        if base.answers_questions:
            # Epoch 0 is the base as it came: the fitted prior is part of what training gains.
            first_prior = up_to(base.length_prior, len(task.length_prior))
            untrained = task.score(
                bench.base_answers(base, frozen, splits.dev, params, first_prior)
            )

        listeners = [recording.epoch_recorder(run, params.select_by), *context.listeners]
        kept = train(reader, task, params, listeners, untrained, RunKeeper(run))

        domains = splits.train.domains
        log_examples(run, "train", gate_sample(splits.train.examples))
        expert = Expert(
            name=domains[0] if len(domains) == 1 else "all",
            reader=base.reader.variant(frozen, kept.tensors),
            length_prior=task.length_prior if kept.report.epoch else first_prior,
            null_threshold=kept.report.dev.metrics.get("null_threshold"),
            run_id=run.id,
            trained_on=domains,
        )
        model = Mixture(base, params, {}, expert, splits.seen)
        with run.logging_folder(WEIGHTS) as folder:
            save_mixture(model, folder, with_base=False)
        recording.record_best(run, kept)
        if not context.is_trial:
            recording.record_test(run, model, survey)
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
    key = ("answer lengths", base.revision, splits.train.digest)
    lengths = bench.once(key, lambda: answer_lengths(examples, base.tokenizer))
    asked = params.max_answer_length
    limit = min(usual_limit(lengths) if isinstance(asked, str) else asked, params.max_length)
    return QaTask(
        variants,
        splits.dev.examples,
        bench.windows(base, splits.dev, params),
        params.batch_size,
        fitted_prior(lengths, limit),
        may_abstain=any(example.unanswerable for example in examples),
        answerless_windows=params.answerless_windows,
    )
