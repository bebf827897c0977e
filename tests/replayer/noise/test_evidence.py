import random

from retape.replayer.noise.evidence import Served
from tests.support.builders import response


def test_a_time_was_served_exactly_if_a_response_so_far_holds_it():
    rng, served, bodies = random.Random(0), Served(), []

    def times(count):
        return ":".join(rng.choices(("01", "12", "30", "45", "59"), k=count))

    for _ in range(20):
        bodies.append(f"at {times(rng.randint(2, 5))}.")
        served.add(response(bodies[-1].encode()))
        for value in [times(rng.randint(3, 4)) for _ in range(50)]:
            assert served.holds(value) == any(value in body for body in bodies)
