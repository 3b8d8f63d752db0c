from typing import Any

from fsqa.serving.requests import answer_requests, read_requests


def predict_records(model: Any, records: list[Any]) -> list[dict[str, Any]]:
    return answer_requests(model, read_requests(model, records))
