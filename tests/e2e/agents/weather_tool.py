"""The HTTP tool that the agents share, and the question they ask."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode
from urllib.request import urlopen

MODEL = "scripted-model"
QUESTION = "Is Tromsø colder than Lima?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}

_leader_finished = threading.Semaphore(0)


def weather(city: str) -> str:
    """Gives the weather in a city."""
    # Calls come in parallel pairs, one of them for Lima. The test says which finishes first.
    leads = (city == "Lima") == (os.environ["LIMA"] == "first")
    if not leads and not _leader_finished.acquire(timeout=20):
        raise TimeoutError("the tool calls did not run in parallel")
    try:
        with urlopen(f"{os.environ['WEATHER_URL']}?{urlencode({'city': city})}") as response:
            return response.read().decode()
    finally:
        if leads:
            _leader_finished.release()


def in_parallel(calls):
    """Calls the tool with each set of arguments, and gives the results in the order asked."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda arguments: weather(**arguments), calls))
