"""The experts that `compose-moe` chooses among, and the questions that it chooses on."""

from dataclasses import dataclass
from typing import Any

from fsqa.data.examples import by_domain
from fsqa.data.splits import Split, Splits, labelled, require_routable
from fsqa.engine.devices import choose_runtime
from fsqa.errors import InputError
from fsqa.models.cache import ModelCache
from fsqa.models.qa.expert import Expert
from fsqa.models.qa.mixture import Mixture
from fsqa.models.qa.model import QaModel
from fsqa.params import ComposeParams, QaData
from fsqa.recipes.execution import Config, stored_params
from fsqa.tracking.runs import ENTRY_POINT, PARENT, STAND_IN, WINNER, Run, find_runs


@dataclass(frozen=True)
class Candidate:
    run: Run
    # The expert alone on its base.
    model: QaModel

    @property
    def expert(self) -> Expert:
        return self.model.experts[0]


def load_candidates(params: ComposeParams, cache: ModelCache) -> list[Candidate]:
    candidates, runtime = [], choose_runtime(params)
    for run in _expert_runs(params):
        if run.tags.get(ENTRY_POINT) != "train-expert":
            raise InputError(f"experts: {run.id} is not a run of train-expert")
        candidates.append(Candidate(run, cache.mixture(run.id, runtime)))
    _require_compatible(candidates)
    return candidates


def _expert_runs(params: ComposeParams) -> list[Run]:
    if not params.study:
        ids = (name.strip() for name in str(params.experts).split(","))
        return [Run(run_id) for run_id in dict.fromkeys(ids) if run_id]
    if not (winners := find_runs(params.study, {WINNER: "true"})):
        raise InputError(f"study: no study called {params.study!r} has a finished trial")
    newest = winners[0].tags[PARENT]
    own = (run for run in reversed(winners) if run.tags[PARENT] == newest)
    return [Run(run.tags.get(STAND_IN, run.id)) for run in own]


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


def dev_and_test(
    params: ComposeParams, candidates: list[Candidate], data: Config, cache: ModelCache
) -> tuple[Split, Split | None]:
    def load(paths: str) -> Split:
        return labelled(paths, cache.read(paths, params.file_options()), None)

    test = load(params.test) if params.test else None
    if params.dev:
        dev = load(params.dev)
    else:
        own = [_own_splits(candidate, data, cache) for candidate in candidates]
        dev = _united([splits.dev for splits in own], "dev")
        tests = [splits.test for splits in own if splits.test]
        test = test or (_united(tests, "test") if tests else None)
    for candidate in candidates:
        require_routable(candidate.model.domains, dev)
    return dev, test


def _own_splits(candidate: Candidate, data: Config, cache: ModelCache) -> Splits[Split]:
    params = stored_params(candidate.run) | data
    settings = {name: params[name] for name in QaData.model_fields}
    parsed = QaData.parse(settings, source=f"run {candidate.run.id}")
    return cache.splits(parsed, candidate.model.base.seen)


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
