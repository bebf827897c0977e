"""An agent's own tools for setting the clock keep working in a replay."""

from datetime import UTC, datetime

import pytest

from tests.support.old_cassettes import record_at


@pytest.mark.parametrize(
    ("library", "function"), [("freezegun", "freeze_time"), ("time_machine", "travel")]
)
def test_the_agents_own_clock_wins_while_it_is_set(project, origin, library, function):
    pytest.importorskip(library)
    origin.routes["*"] = lambda call: {}
    agent = project.agent(f"""
        import urllib.request
        from datetime import date, datetime
        from time import gmtime, time

        import {library}

        def show():
            print(datetime.now().year, date.today().year, gmtime(time()).tm_year)

        with {library}.{function}(datetime(2001, 6, 1)):
            show()
        show()
        urllib.request.urlopen("{origin.url}")
    """)
    record_at(project, agent, datetime(2024, 6, 1, tzinfo=UTC))
    assert project.replay(agent).stdout == "2001 2001 2001\n2024 2024 2024\n"
