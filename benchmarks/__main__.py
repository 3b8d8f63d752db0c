"""python -m benchmarks DATA [ROW...]

DATA holds robustqa/, minbert/ and mrqa/. Run it with nothing else busy: each side uses every core.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import studies
from benchmarks.measure import call, run

SHORT = "relation_extraction"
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


def learning(*sides):
    for side in sides:
        assert side.facts["losses"][1] < side.facts["losses"][0], "a side did not learn"
    return "loss " + " and ".join(
        "{:.2f} to {:.2f}".format(*side.facts["losses"]) for side in sides
    )


@row
def study(data):
    yield from studies.compared("12 trials of 4 epochs", train(data), dev(data), 12, 4)


@row
def long_study(data):
    yield from studies.on_long_passages(data / "mrqa/NewsQA.jsonl.gz")


@row
def trials(data):
    """Small trials leave a GPU idle, so several workers share it."""
    workers = [1, 8] if call("measure.has_gpu").facts["found"] else [1]
    yield from studies.sustained(train(data), dev(data), workers)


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
def sparse(data):
    for domain, count in ((SHORT, None), ("duorc", 16)):
        ours, exact = (call("ours.epoch", train(data, domain), count, "auto", e) for e in (0, 1))
        title = f"An epoch of {domain}, top layers, against the exact gradient"
        yield title, ours, exact, learning(ours, exact)


@row
def smart(data):
    ours, theirs = (call("smart.step", data / "minbert", side) for side in ("fsqa", "padded"))
    yield "A SMART and Bregman step", ours, theirs, ""


@row
def augment(data):
    command = ["-m", "fsqa", "augment", "--train", train(data)]
    ours, theirs = run(*command), run(*command, "--augment-passes", 0)
    found = call("augmenting.agreement", train(data).parent, 11).facts
    yield (
        "augment, against one mask at a time",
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
