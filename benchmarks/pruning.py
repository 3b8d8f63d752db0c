"""python -m benchmarks.pruning

What each pruning rule saves and costs, on simulated learning curves whose truth is known.
"""

import numpy as np
import optuna

from fsqa.study import pruning
from fsqa.study.pruning import FIRST_LOSS, make_pruner

TRIALS, EPOCHS, STUDIES = 12, 4, 300
# Of a score on about a hundred questions: shared by a trial's epochs, and each epoch's own.
NOISE = 0.8

# The true gain in F1, from the rate's place x in its log range and the share t of the run.
CURVES = {
    "faster is better": lambda x, t: 12 * (1 - np.exp(-(0.3 + 4 * x**2) * t**0.4)),
    "early peak": lambda x, t: 2 - 10 * (x * t**0.5 - 0.3) ** 2,
    "slow starters win": lambda x, t: 8 * (1 - np.exp(-8 * (x + 0.1) * t)) - 5 * (x * t) ** 1.5,
    # As on relation_extraction with some seeds: the best rates are the worst after one epoch.
    "the best dip first": lambda x, t: 3 + 9 * x**2 - 10 * (x > 0.85) * (t < 0.3),
}
PRUNERS = {
    "`none`": make_pruner("none", fine_tuning=True),
    "Optuna's default": optuna.pruners.MedianPruner(),
    "`median`": make_pruner("median", fine_tuning=True),
}


def search(pruner, curve, seed):
    """The epochs trained, and the true score of the winner."""
    rng, truths = np.random.default_rng(seed), {}
    study = optuna.create_study(direction="maximize", pruner=pruner)
    shares, epochs = np.arange(1, EPOCHS + 1) / EPOCHS, 0
    for _ in range(TRIALS):
        true = curve(rate := rng.random(), shares)
        seen = true + NOISE * (rng.normal() + rng.normal(size=EPOCHS))
        trial = study.ask()
        # On real data the first loss falls as the rate rises, and not quite in order.
        trial.set_user_attr(pruning.EPOCHS, EPOCHS)
        trial.set_user_attr(FIRST_LOSS, 0.1 * rng.normal() - rate)
        for epoch, score in enumerate(seen, 1):
            epochs += 1
            trial.report(score, epoch)
            if epoch < EPOCHS and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, seen.max())
            truths[trial.number] = true[seen.argmax()]
    return epochs, truths[study.best_trial.number]


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    print("| pruner | " + " | ".join(CURVES) + " |\n" + "| --- " * (len(CURVES) + 1) + "|")
    for name, pruner in PRUNERS.items():
        means = [
            np.mean([search(pruner, c, s) for s in range(STUDIES)], 0) for c in CURVES.values()
        ]
        print(f"| {name} | " + " | ".join(f"{n:.0f} epochs, {f1:+.2f}" for n, f1 in means) + " |")
