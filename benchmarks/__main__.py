"""python -m benchmarks DATA [ROW...]

DATA holds robustqa/, minbert/ and mrqa/. Run it with nothing else busy: each side uses every core.
"""

import argparse
import json
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.measure import ROOT, Measured, call, run
from fsqa.params.types import DISTILBERT_READER as MODEL

SHORT = "relation_extraction"
RATES = 1e-5, 5e-4
IN_BF16 = "The same in bf16, against the baseline in fp32"
ROWS = {}


def row(function):
    """A row takes DATA, and yields (title, fsqa's side, the baseline's side, remarks)."""
    ROWS[function.__name__] = function
    return function


def train(data, domain=SHORT):
    return data / "robustqa/oodomain_train" / domain


def dev(data, domain=SHORT):
    return data / "robustqa/oodomain_val" / domain


def fsqa_study(data, trials, epochs, **more):
    params = {
        "train": str(train(data)),
        "dev": str(dev(data)),
        "epochs": epochs,
        "model": MODEL,
    } | more
    search = {"lr": {"low": RATES[0], "high": RATES[1], "log": True}}
    with TemporaryDirectory() as folder:
        settings = {"params": params, "search": search, "trials": trials}
        Path(folder, "s.yaml").write_text(json.dumps(settings))
        return run("-m", "fsqa", "study", "run", "s.yaml", "--json", folder=folder)


def learning(*sides):
    for side in sides:
        assert side.facts["losses"][1] < side.facts["losses"][0], "a side did not learn"
    return "loss " + " and ".join(
        "{:.2f} to {:.2f}".format(*side.facts["losses"]) for side in sides
    )


@row
def study(data):
    ours = fsqa_study(data, 12, 4)
    theirs = call("usual_stack.study", train(data), dev(data), 12, 4, *RATES)

    def remarks(side):
        pruned = sum(trial["state"] == "PRUNED" for trial in side.facts["trials"])
        return (
            f"best F1 {side.facts['best']['all']['value']:.2f} with {pruned} pruned, "
            f"and {theirs.facts['f1']:.2f} in {theirs.facts['epochs']} epochs"
        )

    yield "A study: 12 trials of 4 epochs", ours, theirs, remarks(ours)
    if call("measure.cpu_has_bf16").facts["native"]:
        halved = fsqa_study(data, 12, 4, precision="bf16")
        yield IN_BF16, halved, theirs, remarks(halved)


@row
def short(data):
    ours, top = (call("ours.epoch", train(data), None, layers) for layers in ("all", "auto"))
    theirs = call("usual_stack.epoch", train(data), None)
    yield "An epoch, all layers, short passages", ours, theirs, learning(ours, theirs)
    yield "An epoch, top layers, against all", top, ours, learning(top)


@row
def long(data):
    path, count = train(data, "duorc"), 16
    ours, theirs = call("ours.epoch", path, count, "all"), call("usual_stack.epoch", path, count)
    yield "An epoch, all layers, long passages", ours, theirs, learning(ours, theirs)


@row
def smart(data):
    ours, theirs = (call("smart.step", data / "minbert", side) for side in ("fsqa", "padded"))
    yield "A SMART and Bregman step", ours, theirs, ""


@row
def augment(data):
    folder = train(data).parent
    ours, theirs = (
        run("-m", "fsqa", "augment", "--train", folder),
        call("augmenting.direct", folder),
    )
    found = call("augmenting.agreement", folder, 11).facts
    yield (
        "augment",
        ours,
        theirs,
        f"{found['share']:.0%} of {found['picks']} picks in the exact top 3",
    )


@row
def predict(data):
    path = data / "robustqa/oodomain_test" / SHORT
    ours, theirs = call("ours.predict", path, 900), call("usual_stack.predict", path, 900)
    share = ours.facts["weights"] / theirs.facts["weights"]
    yield "Predicting with three experts", ours, theirs, f"{share:.0%} of the weights' memory"
    if call("measure.cpu_has_bf16").facts["native"]:
        halved = call("ours.predict", path, 900, "bf16")
        del halved.facts["flops"]  # The matrix rate is that of fp32.
        yield IN_BF16, halved, theirs, ""


@row
def trial(data):
    few, many = (fsqa_study(data, trials, 0) for trials in (2, 22))
    ours = Measured((many.seconds - few.seconds) / 20, many.peak_bytes)
    params = {"train": train(data), "dev": dev(data), "epochs": 0, "model": MODEL}
    command = ["-m", "mlflow", "run", ROOT, "-e", "train-expert", "--env-manager", "local"]
    with TemporaryDirectory() as folder:
        # The first makes the store.
        _, theirs = (
            run(*command, *(f"-P{k}={v}" for k, v in params.items()), folder=folder) for _ in "12"
        )
    yield "The fixed cost of a trial", ours, theirs, ""


@row
def start(data):
    def typical(*arguments):
        runs = [run("-m", *arguments, "--help") for _ in range(5)]
        return Measured(median(one.seconds for one in runs), runs[0].peak_bytes)

    theirs = typical("mlflow")
    yield "fsqa --help", typical("fsqa"), theirs, ""
    yield "fsqa train-expert --help", typical("fsqa", "train-expert"), theirs, ""


@row
def reading(data):
    from benchmarks.reading import LAYOUTS

    with TemporaryDirectory() as small, TemporaryDirectory() as large:
        for folder, count in ((small, 15_000), (large, 150_000)):
            call("reading.write", data / "mrqa/SQuAD.jsonl.gz", count, folder)
        for layout in LAYOUTS:
            few, many = (call("reading.load", f"{folder}/q.{layout}") for folder in (small, large))
            yield f"{layout}: 15,000 questions against 150,000", few, many, ""


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("rows", nargs="*", help=f"Any of: {', '.join(ROWS)}. Unset, all of them.")
    arguments = parser.parse_args()
    for name in set(arguments.rows) - ROWS.keys():
        parser.error(f"there is no row {name}")
    rate = call("measure.matrix_rate").facts["flops"]
    print(f"Best matrix product: {rate / 1e9:.0f} GFLOP/s\n")
    print("| row | fsqa | baseline | ratio | peak GB | matrix rate | |\n" + "| --- " * 7 + "|")
    for name in arguments.rows or ROWS:
        for title, ours, theirs, remarks in ROWS[name](arguments.data.absolute()):
            flops = ours.facts.get("flops")
            cells = [
                title,
                *(
                    f"{side.seconds:.3g} s" if side.seconds < 100 else f"{side.seconds:,.0f} s"
                    for side in (ours, theirs)
                ),
                f"{theirs.seconds / ours.seconds:.2f}x",
                f"{ours.peak_bytes / 1e9:.1f} and {theirs.peak_bytes / 1e9:.1f}",
                f"{flops / ours.seconds / rate:.0%}" if flops else "",
                remarks,
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
