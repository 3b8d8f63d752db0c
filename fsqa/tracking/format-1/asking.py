from fsqa.serving.requests import answer_requests as predict_records  # noqa: F401
