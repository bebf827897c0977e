"""Traces the calls that a vendor's SDK makes to a scripted origin, in the test's own process."""

import json

from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.http.pieces import Parser
from retape.cassettes.settings import Settings
from retape.cassettes.traces.trace import trace
from tests.support import builders


class Script:
    """Answers each request with the next of `answers`. A list is sent as a stream of events."""

    def __init__(self, origin, *answers):
        self.pairs, self._answers, self._parser = [], iter(answers), Parser()
        origin.routes["*"] = self._answer

    def _answer(self, call):
        answer, url = next(self._answers), f"https://llm.test{call.path}"
        request = builders.request(call.body, url, call.command, parser=self._parser)
        if isinstance(answer, list):
            events = [f"event: {e['type']}\ndata: {json.dumps(e)}\n\n".encode() for e in answer]
            self.pairs.append((request, builders.stream(*events)))
            return call.stream(events)
        self.pairs.append((request, builders.response(answer)))
        return answer

    def run(self):
        return trace(builders.cassette(self.pairs), Canonicalizer(Settings().match), Settings())
