"""`pytest -s` prints how often two fresh ids of each spelling are taken for a change."""

import random

import pytest

from retape.cassettes.generated_ids import both_generated, is_generated
from tests.support.ids import SPELLINGS
from tests.support.replays import recorded, replayed

UUID = "3f2b8c1e-9a4d-4e7b-8c55-0d6f1a2b3c4d"
OTHER = "a81c07d2-55e0-4f19-b3aa-7c9e4d10f6b2"


@pytest.mark.parametrize("name", SPELLINGS)
def test_two_fresh_ids_of_a_usual_spelling_are_generated(name):
    rng = random.Random(0)
    pairs = [(SPELLINGS[name](rng), SPELLINGS[name](rng)) for _ in range(1000)]
    refused = [pair for pair in pairs if not both_generated(*pair)]
    print(f"\n{name}: {len(refused)} of {len(pairs)} {refused[:3]}", end="")
    # Eight letters and digits sometimes read as a word.
    assert len(refused) <= (30 if name == "short base36" else 2)
    assert sum(is_generated(old) for old, _ in pairs) >= 850


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (42, 43),
        (100234, 100235),
        (9000000042, 9000000043),
        ("req-000042", "req-000043"),
        ("order-17-refund", UUID),
        ("order17refund", UUID),
        ("order-17-refund", "order-18-refund"),
        ("refundOrder17", "chargeOrder18"),
        ("Refund-Order-17", "Charge-Basket-9"),
        ("INV20240017", "INV20240018"),
        ("refund-2024-01-05", "refund-2024-02-06"),
        (f"order-17-{UUID}", f"order-18-{OTHER}"),
        (f"refund-{UUID}", f"charge-{OTHER}"),
        (f"{UUID}-refund", f"{OTHER}-charge"),
        (f"{UUID}-order-17", f"{OTHER}-order-18"),
        ("undefined", UUID),
        (42, UUID),
    ],
)
@pytest.mark.parametrize(
    "place", [lambda v: {"request_id": v}, lambda v: {"say": f"idempotency_key={v}."}]
)
def test_an_id_that_someone_chose_is_a_change_whatever_its_name(one, other, place):
    for old, new in ((one, other), (other, one)):
        assert not replayed(recorded([place(old)]), [place(new)]).passed
