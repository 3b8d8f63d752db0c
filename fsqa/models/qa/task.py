"""Question answering as a task for the training loop."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from torch import Tensor, nn

from fsqa.answering.decoding import Decoding
from fsqa.answering.windows import NO_ANSWER, Window
from fsqa.data.examples import Example
from fsqa.engine.devices import upload
from fsqa.engine.network import Network
from fsqa.engine.smart import symmetric_kl
from fsqa.engine.sparse_backward import with_rounded_gradient
from fsqa.engine.task import Evaluation, Sample
from fsqa.models.qa.reader import find_answers
from fsqa.models.qa.scores import score_answers, score_with_fitted_threshold


def span_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """[B]: -(log p_start(i) + log p_end(j)) / 2, for labels [B, (i, j)]."""
    return nn.functional.cross_entropy(logits, labels, reduction="none").mean(1)


def _gradient_sizes(logits: Tensor, labels: Tensor) -> Tensor:
    """[B, L, 1]: |p - y| at each token, as the mean over start and end."""
    answers = nn.functional.one_hot(labels, logits.shape[1]).mT
    return (logits.detach().softmax(1) - answers).abs().mean(2, keepdim=True)


@dataclass
class QaTask:
    # For each training question, the windows of the original and then of each augmented copy.
    variants: Sequence[Sequence[Sequence[Window]]]
    dev: Sequence[Example]
    dev_windows: Sequence[Sequence[Window]]
    batch_size: int
    decoding: Decoding
    may_abstain: bool
    # A long passage is nearly all windows without the answer. Each pass draws this many of them.
    answerless_windows: int
    gradient_floor: float = 0

    def __post_init__(self) -> None:
        rng = np.random.default_rng(0)
        windows = sum(len(self._drawn(original, rng)) for original, *_ in self.variants)
        self.steps_per_pass = math.ceil(windows / self.batch_size)

    def batches(self, rng: np.random.Generator) -> Iterator[list[Sample]]:
        """Each pass takes one variant of each question, in turn from a random start."""
        # Drawn whatever the number of copies, so that it does not change the order of the data.
        starts = (rng.random(len(self.variants)) * [len(v) for v in self.variants]).astype(int)
        for turn in count():
            windows = [
                window
                for variants, start in zip(self.variants, starts, strict=True)
                for window in self._drawn(variants[(start + turn) % len(variants)], rng)
            ]
            parts = min(self.steps_per_pass, len(windows))
            for batch in np.array_split(rng.permutation(len(windows)), parts):
                yield [Sample(windows[i].tokens, windows[i].label, 1 / len(batch)) for i in batch]

    def _drawn(self, windows: Sequence[Window], rng: np.random.Generator) -> list[Window]:
        answerless = [at for at, window in enumerate(windows) if window.label == NO_ANSWER]
        left_out = set(rng.permutation(answerless)[self.answerless_windows :])
        return [window for at, window in enumerate(windows) if at not in left_out]

    def losses(self, outputs: Tensor, samples: list[Sample]) -> Tensor:
        labels = upload([sample.target for sample in samples], outputs.device)
        if self.gradient_floor:
            sizes = _gradient_sizes(outputs, labels)
            outputs = with_rounded_gradient(outputs, sizes, self.gradient_floor)
        return span_losses(outputs, labels)

    def divergences(self, outputs: Tensor, others: Tensor, samples: list[Sample]) -> Tensor:
        """The mean over start and end, as the loss is."""
        return symmetric_kl(outputs, others, 1).mean(1)

    def observe(self, outputs: Tensor, samples: list[Sample]) -> None:
        """A window on its own has no score."""

    def observed(self) -> dict[str, float]:
        return {}

    def evaluate(self, network: Network) -> Evaluation:
        score = score_with_fitted_threshold if self.may_abstain else score_answers
        return score(self.dev, find_answers(network, self.dev, self.dev_windows, self.decoding))
