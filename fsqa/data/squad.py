"""Writing questions as SQuAD JSON."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from fsqa.data.examples import Example


def squad_document(examples: Iterable[Example]) -> dict[str, Any]:
    """SQuAD JSON with an article per domain. A repeated id gets a suffix."""
    articles: dict[str, dict[str, list[dict[str, Any]]]] = {}
    uses: Counter[str] = Counter()
    for example in examples:
        name = example.id
        while uses[name]:
            uses[name] += 1
            name = f"{name}-{uses[name]}"
        uses[name] += 1
        answers = [{"text": example.context[a:b], "answer_start": a} for a, b in example.spans]
        articles.setdefault(example.domain, {}).setdefault(example.context, []).append(
            {"id": name, "question": example.question, "answers": answers}
            | ({"is_impossible": True} if example.unanswerable else {})
        )
    return {
        "data": [
            {
                "title": domain,
                "domain": domain,
                "paragraphs": [{"context": text, "qas": qas} for text, qas in passages.items()],
            }
            for domain, passages in articles.items()
        ]
    }
