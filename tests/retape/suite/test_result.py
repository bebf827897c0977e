import json

from retape.suite.causes import Cause
from retape.suite.result import Result


def test_a_result_survives_json():
    result = Result(
        "refund",
        "cassettes/refund.jsonl",
        "failed",
        report={"verdict": "fail", "findings": [{"tool": None}]},
        causes=(Cause("key", "title", ("line",), is_edit=True),),
        warnings=("a write ran",),
        seconds=0.5,
    )
    assert Result.from_json(json.loads(json.dumps(result.to_json()))) == result
