"""What a trainer's parameters lead to, found out without training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fsqa.data.splits import Split
from fsqa.data.texts import TextSplit
from fsqa.engine.tokenizer import Tokenizer
from fsqa.errors import InputError

_MOST_UNREADABLE = 0.3


@dataclass(frozen=True)
class Survey:
    # By use: "train", "dev" and "test", each followed by "/TASK" where there are tasks.
    data: Mapping[str, Split | TextSplit]
    # The metrics that each epoch logs, beyond the loop's own.
    metrics: list[str]
    # Characters in a pass over the training data.
    cost: int = 1
    # Whatever else shapes the training and is neither a parameter nor in the data's digests.
    settings: dict[str, int] = field(default_factory=dict)

    def without_test(self) -> dict[str, Split | TextSplit]:
        return {use: split for use, split in self.data.items() if not use.startswith("test")}

    def digests(self) -> list[str]:
        return [split.digest for split in self.without_test().values()]

    def only_test(self) -> dict[str, Split | TextSplit]:
        return {use: split for use, split in self.data.items() if use.startswith("test")}


def require_readable(tokenizer: Tokenizer, texts: Mapping[str, Sequence[str]]) -> None:
    """`texts` are by domain or task. A model trains on a script that it lacks, to no purpose."""
    for name, group in texts.items():
        if (share := tokenizer.unreadable_share(group)) > _MOST_UNREADABLE:
            raise InputError(
                f"the model's vocabulary lacks {share:.0%} of the text of {name!r}; "
                "use a multilingual model, such as deepset/xlm-roberta-base-squad2"
            )
