"""A one-task model as transformers' own sequence classifier, and the card of any export."""

import copy
from collections.abc import Sequence

import torch
from torch import nn
from transformers import AutoModelForSequenceClassification, PreTrainedModel

from fsqa.engine.network import Network
from fsqa.engine.tokenizer import Tokenizer
from fsqa.models.multitask.heads import Head
from fsqa.params import Pooling

# A power of two, so that scaling by it rounds nothing. Over this range tanh is a straight line.
_SMALL = 2.0**-11

_CLASSIFIER = """\
Load it with `AutoModelForSequenceClassification`. `config.json` has the labels, and a regression's
output is in its label's units. Use fp32, since its head has very small weights."""
_ENCODER = """\
Load it with `AutoModel`. The heads are one linear layer on {pooled}, in
`../heads.safetensors`. Its outputs are each task's in turn, as `../fsqa.json` lists them: a logit
for each label, or a regression's (label - mean) / deviation."""
_POOLED = {
    "first": "the first token's last state",
    "mean": "the mean of the last states, scaled to a root mean square of 1",
}
_APART = """
For a task marked `apart`, encode each text on its own, scale both results to a root mean square
of 1, and give the layer their elementwise product."""


def model_card(
    heads: Sequence[Head], max_length: int, pooling: Pooling, *, is_classifier: bool
) -> str:
    usage = _CLASSIFIER if is_classifier else _ENCODER.format(pooled=_POOLED[pooling])
    return (
        "---\nlibrary_name: transformers\n---\n"
        f"# A text model for {len(heads)} task{'s' if len(heads) > 1 else ''}\n\n{usage}"
        f"{_APART if any(head.apart for head in heads) else ''}"
        f"\n\nCut texts at {max_length} tokens.\n"
    )


@torch.no_grad()
def stock_classifier(network: Network, tokenizer: Tokenizer, head: Head) -> PreTrainedModel | None:
    """A stock model with the same outputs, or None if its architecture's head cannot give them.

    Stock heads have a hidden layer that fsqa's lacks. With f as ReLU, GELU or tanh,
    f(x) - f(-x) is proportional to x for small x, so that layer can pass the logits through.
    """
    config, linear = copy.deepcopy(network.encoder.model.config), network.head[-1]  # type: ignore[index]
    config.id2label = dict(enumerate(map(str, head.labels or [head.task])))
    config.label2id = {label: at for at, label in config.id2label.items()}
    config.problem_type = "single_label_classification" if head.labels else "regression"
    with torch.random.fork_rng(devices=[]):
        model = AutoModelForSequenceClassification.from_config(config, attn_implementation="eager")
    absent = model.base_model.load_state_dict(network.encoder.model.state_dict(), strict=False)
    inside = {id(module) for module in model.base_model.modules()} - {
        id(model.base_model.get_submodule(name.rpartition(".")[0])) for name in absent.missing_keys
    }
    new = [m for m in model.eval().modules() if isinstance(m, nn.Linear) and id(m) not in inside]
    if len(new) != 2 or 2 * head.width > new[0].out_features or new[0].bias is None:
        return None
    hidden, output = new
    for weight in (*hidden.parameters(), *output.parameters()):
        weight.zero_()
    for sign, rows in ((1, slice(0, head.width)), (-1, slice(head.width, 2 * head.width))):
        hidden.weight[rows], hidden.bias[rows] = (sign * _SMALL * w for w in linear.parameters())
        output.weight[:, rows] = sign * torch.eye(head.width) / _SMALL

    text = "A sentence, with which the two models are compared."
    tokens, _ = tokenizer.join(tokenizer.encode([text])[text].ids)
    [(_, wanted)] = network.infer([tokens], "checking")
    found = model(torch.tensor(tokens.ids[None]).long()).logits
    for gain in (1, 2):  # That of ReLU and GELU, and that of tanh.
        if torch.allclose(found / gain, wanted, rtol=1e-3, atol=1e-4):
            output.weight.mul_(head.deviation / gain)
            output.bias.add_(head.mean)
            return model
    return None
