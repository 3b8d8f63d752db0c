"""Results in words, as the terminal, the report and the model card give them."""

from collections.abc import Collection, Mapping
from typing import Any

# The baselines: of a pretrained reader, of a reader from a bare encoder, and of a multitask model.
BASE = "base"
BEST_SENTENCE = "best-matching sentence"
USUAL_LABEL = "usual label"


def total_name(names: Collection[str]) -> str:
    """What to call the row for all the domains, when one of them may itself be called "all"."""
    name = "all"
    while name in names:
        name = f"({name})"
    return name


def digits_for(*scores: float) -> int:
    """The decimals to show: a reader's scores run to 100, and a task's to 1."""
    return 2 if max(map(abs, scores), default=0) > 1 else 4


def with_interval(estimate: Mapping[str, Any] | None, digits: int, sign: str = "") -> str:
    if not estimate:
        return ""
    value, low, high = (
        None if estimate[name] is None else f"{estimate[name]:{sign}.{digits}f}"
        for name in ("value", "low", "high")
    )
    same = estimate.get("verdict") == "no change"
    return f"{value} ({low} to {high})" if low and not same else str(value)


def is_reader(results: Mapping[str, Any]) -> bool:
    return results["entry_point"] == "train-expert"


def screen_words(results: Mapping[str, Any]) -> tuple[str, str]:
    """What a screen's bases were given, and what they were scored by."""
    return ("question", "F1") if is_reader(results) else ("example", "score")


def with_overall(results: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Each search's winner by name, and then their whole, if there are several."""
    winners = [*results["best"].items(), (total_name(results["best"]), results["overall"])]
    return [(name, best) for name, best in winners if best]


def aims(study: Mapping[str, Any]) -> str:
    """Its objectives and its constraints."""
    said = " and ".join(f"{one['direction']} {one['metric']}" for one in study["objectives"])
    limits = [
        f"{metric} at {'least' if side == 'min' else 'most'} {bound:g}"
        for metric, bounds in study["constraints"].items()
        for side, bound in bounds.items()
    ]
    return f"{said}, with {' and '.join(limits)}" if limits else said


def headline(results: Mapping[str, Any]) -> str | None:
    """Whether the study's model is better, or else how far the study has come."""
    if not results["ended"]:
        return (
            f"This study is unfinished, at {results['finished']} of {results['budget']} trials. "
            "Its figures are those so far, and there is no verdict yet."
        )
    [best, *others] = results["best"].values() or [None]
    said = _against_baseline(results)
    if best and results["first_is_plain"] and (gain := best["gain_over_first"]):
        evidence = "On dev, corrected for selection bias"
        plain = _verdict(evidence, gain, digits_for(best["value"]), "plain training of trial 0")
        return f"{plain} {said or ''}".strip()
    if said or not best or others:
        return said
    return (
        f"The best {results['objective']['metric']} is {best['value']:.4g}, in trial "
        f"{best['number']} of {results['finished']}. It was picked for that figure, so expect "
        "somewhat worse on new data."
    )


def standing(results: Mapping[str, Any]) -> str | None:
    """Whether the study's model is the champion now."""
    model, now = results["model"], results["standing"]
    if not (model and model["version"]):
        return None
    name = f"Version {model['version']} of {model['name']}"
    if not now:
        return f"{name} has been deleted."
    last = now["decisions"][-1] if now["decisions"] else None
    when = f"{last['outcome']} on {last['time'][:10]}" if last else "never put up for promotion"
    if "champion" in now["aliases"]:
        by_hand = not last or last["outcome"] in ("refused", "rolled back")
        return f"{name} is the champion: " + (
            "the alias was set by hand." if by_hand else f"it was {when}."
        )
    holder = f" Version {now['champion']} is." if now["champion"] else ""
    objections = "".join(f" {line}" for line in last["objections"]) if last else ""
    return f"{name} is not the champion: it was {when}.{objections}{holder}"


def _against_baseline(results: Mapping[str, Any]) -> str | None:
    """By held-out examples wherever there are any."""
    winners, baseline = list(results["best"].values()), results["baseline"]
    if tested := results["comparisons"]["test"]:
        whole = tested[-1]
        evidence = f"On {whole['examples']:,} held-out test examples"
        said = _verdict(evidence, whole["gain"], digits_for(whole["old"], whole["new"]), baseline)
        if (silence := results["over_never_answering"]) and silence["gain"]["verdict"] != "better":
            return (
                f"{evidence}, the model ({silence['new']:.2f} F1) is not clearly better than "
                f"never answering ({silence['old']:.2f} F1)."
            )
        return said
    whole = results["overall"] or (winners[0] if len(winners) == 1 else None)
    if not (whole and whole["gain"]):
        return None
    measure = "cross-validation" if results["out_of_fold"] else results["objective"]["metric"]
    evidence = f"By {measure}, corrected for selection bias"
    return _verdict(evidence, whole["gain"], digits_for(whole["value"]), baseline)


def _verdict(evidence: str, gain: Mapping[str, Any], digits: int, baseline: str) -> str:
    amount, verdict = with_interval(gain, digits, "+"), gain["verdict"]
    if verdict in ("better", "worse"):
        return f"{evidence}, the model is {verdict} than the {baseline}: {amount}."
    if verdict == "no change":
        return f"{evidence}, the model scores the same as the {baseline}."
    return f"{evidence}, the model may be no better than the {baseline}: {amount}, {verdict}."


def caveats(results: Mapping[str, Any]) -> list[str]:
    """What a study's tables would otherwise leave a reader to guess."""
    winners, said = results["best"], []
    if results["base_kept"] and results["entry_point"] == "train-smart":
        said.append(
            "The base was kept as it is, under linear heads: "
            "fine-tuning showed no gain once corrected for selection bias."
        )
    elif kept := results["base_kept"]:
        # Where bases are searched, the one that won may be another than the baseline.
        gains = (best["gain"] for best in winners.values() if best["base_kept"])
        base = (
            "chosen base" if results["screen"] or any(gain["value"] for gain in gains) else "base"
        )
        said.append(
            f"The {base} was kept, untrained, for {', '.join(kept)}: "
            "training it showed no gain once corrected for selection bias."
        )
    latest = {trial["domain"]: trial for trial in results["trials"]}
    if short := [name for name, trial in latest.items() if trial["given_up"]]:
        said.append(
            f"The time ran out for {', '.join(short)} before training was judged. "
            "Run it again with more time to give training a whole trial."
        )
    uncorrected = [name for name, best in winners.items() if best["corrected"] is None]
    if uncorrected and results["entry_point"] in ("train-expert", "train-smart"):
        said.append(
            f"No corrected score for {', '.join(uncorrected)}: that takes several dev passages, "
            "and F1, EM, accuracy or Pearson r as the objective."
        )
    if deleted := [f"{t['domain']} #{t['number']}" for t in results["trials"] if t["deleted"]]:
        said.append(f"Passed over, as their MLflow runs were deleted: {', '.join(deleted)}.")
    for change in results["changes"]:
        lines = (f"{key} from {was} to {now}" for key, (was, now) in change["settings"].items())
        said.append(f"After {change['trials']} trials of {change['search']}: {'; '.join(lines)}.")
    if results["model"] and not results["scores"]:
        said.append("The run of the study's model was deleted, so its scores are not shown.")
    return said


def evidence_in_words(data: Mapping[str, Any]) -> str:
    said = f"Held-out data: {data['examples']:,} examples from {data['source']}."
    if data.get("evidence") == "cross-validation":
        count = data["examples"]
        said = f"Cross-validated scores on {count:,} examples, corrected for selection bias."
    if data["left_out"]:
        said += (
            f" Another {data['left_out']:,} were left out: a model was trained or chosen on them."
        )
    if data["uses"] > 1:
        uses = f"They have judged {data['uses']} promotions"
        return f"{said} {uses}, and each makes a false pass likelier."
    return f"{said} This is the first promotion that they have judged."


def fit_summary(results: Mapping[str, Any]) -> list[str]:
    """What `fit` chose, what to expect of it, and what to do next."""
    winners, model, screen = results["best"], results["model"], results["screen"]
    reads = is_reader(results)
    trained = [name for name in winners if name not in results["base_kept"]]
    chosen, said = next((base for base in screen if base["outcome"] == "chosen"), None), []
    if chosen:
        each = screen_words(results)[0]
        said.append(f"The base is {chosen['model']}, at {chosen['latency_ms']:.0f} ms per {each}.")
    if reads:
        said.append(
            f"It was trained for {', '.join(trained)}."
            if trained
            else "Training did not improve it."
        )
    else:
        said.append("It was fine-tuned." if trained else "Fine-tuning did not improve it.")
    whole = results["overall"] or (next(iter(winners.values())) if len(winners) == 1 else None)
    if not (whole and whole["interval"] and whole["interval"]["low"] is not None):
        few = "passages" if reads else "texts"
        said.append(f"There are too few labelled {few} to judge it. It can be used all the same.")
    else:
        digits, new = (1, "questions") if reads else (3, "texts")
        measure = "an F1" if reads else _task_measure(results["scores"])
        said.append(f"Expect {measure} of {with_interval(whole['interval'], digits)} on new {new}.")
        if chosen:
            first = screen[0]
            from_training = max(whole["corrected"] - chosen["score"], 0) if trained else 0
            said.append(
                f"Against {first['model']} {'untrained' if reads else 'frozen'}, at "
                f"{first['score']:.{digits}f}, the choice of base gave "
                f"{chosen['score'] - first['score']:+.{digits}f}, "
                f"and training {from_training:+.{digits}f}."
            )
    if model and model["version"]:
        promoted = results["promotion"] and results["promotion"]["promoted"]
        address = f"models:/{model['name']}@{'champion' if promoted else 'challenger'}"
        asking = '--question "..." --context "..."' if reads else "--data FILE"
        said.append(f"Next: fsqa predict {address} {asking}")
    return said


def _task_measure(metrics: Collection[str]) -> str:
    names = {"accuracy": "an accuracy", "pearson": "a Pearson r"}
    ends = [key.rpartition("/")[2] for key in metrics if key.startswith("dev/")]
    found = [names[end] for end in ends if end in names]
    return found[0] if len(found) == 1 else "a mean score"
