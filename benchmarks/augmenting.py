"""How far the picks of `augment` agree with exact ones."""

from fsqa.data.questions import read_questions
from fsqa.engine.devices import choose_runtime
from fsqa.engine.pretrained import from_hub
from fsqa.models.qa.augment.copies import make_copies
from fsqa.models.qa.augment.masked_lm import MaskedLm
from fsqa.params import AugmentParams

MODEL = AugmentParams.model_fields["augment_model"].default


class _Spots(MaskedLm):
    """Masks only the words that begin at `spots`: pairs of a text and an offset."""

    spots = frozenset()

    def _masked_inputs(self, text, encoded, passes):
        inputs = super()._masked_inputs(text, encoded, passes)
        return [i for i in inputs if passes or (text, encoded.offsets[i[1][0], 0]) in self.spots]


def agreement(path, step, passes=None):
    """Of the picks for every `step`-th question, the share in the top three of a lone mask."""
    params, examples = AugmentParams(train=path), read_questions(path).examples[::step]
    model = _Spots(from_hub(MODEL), choose_runtime(params))
    texts = [text for example in examples for text in (example.question, example.context)]
    fast = model.candidates(texts, passes or params.augment_passes)
    picks = {
        (getattr(example, change["part"]), change["offset"], change["replacement"])
        for example in examples
        for mode in ("cosine", "softmax")
        for change in (copy.change for copy in make_copies(example, fast, 3, mode))
    }
    model.spots = {pick[:2] for pick in picks}
    exact = {(t, c.start, c.word) for t, found in model.candidates(texts, 0).items() for c in found}
    return {"share": len(picks & exact) / len(picks), "picks": len(picks)}
