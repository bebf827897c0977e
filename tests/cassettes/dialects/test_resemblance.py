import pytest

from retape.cassettes.dialects.resemblance import looks_like_model_call


@pytest.mark.parametrize(
    ("endpoint", "body", "expected"),
    [
        ("POST h/api/chat", {"model": "m", "messages": []}, True),
        ("POST h/ask", {"modelId": "m", "input": "hi"}, True),
        ("POST h/generate", {"inputs": "hi", "parameters": {"max_new_tokens": 5}}, True),
        ("POST h/v1/completions", {}, True),
        ("POST h/model/a.b%3A0/invoke", {"inputText": "hi"}, True),
        ("GET h/v1/completions", {}, False),
        ("POST h/v1/embeddings", {"model": "m", "input": "hi"}, False),
        ("POST h/cars", {"model": "T", "year": 1908}, False),
        ("POST h/chat.postMessage", {"message": "hi"}, False),
        ("POST h/tasks/7/completions", [], False),
    ],
)
def test_a_model_call_is_told_by_its_body_or_its_path(endpoint, body, expected):
    assert looks_like_model_call(endpoint, body) is expected
