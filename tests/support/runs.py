"""A scripted agent that runs in-process: against a simulated world, or against a real Player."""

import json
import random
from urllib.parse import urlencode

import attrs

from retape.cassettes import jsons
from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.http.pieces import Parser
from retape.cassettes.model import Header, Outcome
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cassettes.traces import trace_file
from retape.cassettes.traces.trace import trace
from retape.replayer.findings.comparison import diff
from retape.replayer.findings.judgement import judge
from retape.replayer.report import report
from retape.replayer.server.player import Player
from tests.support import builders

CHAT = "https://llm.test/v1/chat/completions"
MESSAGES = "https://llm.test/v1/messages"
SETTINGS = Settings()


@attrs.define
class Use:
    """One use of a tool. A script is a list of turns, and a turn is a list of these."""

    name: str
    args: dict
    method: str | None = None
    """Of the HTTP call that the tool makes, if it makes one."""
    label: str = ""
    needs: str | None = None
    """The label of the use whose result gives this one its `ref` argument."""
    script: list | None = None
    """A sub-agent's."""
    sends: dict = attrs.Factory(dict)
    """What the tool's own code puts in place of the model's arguments."""
    calls: int = 1
    gives: dict = attrs.Factory(dict)
    """Fields that replace those of the usual result. None drops one."""


class Stopped(Exception):
    pass


class Agent:
    """`dialect` is "chat", "messages", or None for a program that makes plain HTTP calls."""

    def __init__(self, dialect="chat", seed=0, player=None, shuffle=False):
        self.dialect, self.player, self.shuffle = dialect, player, shuffle
        self.random = random.Random(seed)
        self.pairs, self.labels, self.asked = [], [], {}
        self._parser, self._results, self._world = Parser(), {}, {}

    def run(self, script):
        """Returns the exit status."""
        try:
            if self.dialect:
                self._converse(script, "Sort out the backlog.", "main")
            else:
                for turn in script:
                    self._use_all([(use, self._args(use)) for use in turn])
        except Stopped:
            return 1
        return 0

    def _send(self, label, method, url, body, answer):
        self.labels.append(label)
        if self.player:
            data = json.dumps(body).encode() if body else b""
            return json.loads(self.player.answer(method, url, (), data).response.body)
        request = builders.request(body, url, method, parser=self._parser)
        self.pairs.append((request, builders.response(answer)))
        return answer

    def _args(self, use):
        ref = {"ref": self._results.get(use.needs, {}).get("id", "none")} if use.needs else {}
        return use.args | ref

    def _use_all(self, uses):
        order = list(range(len(uses)))
        if self.shuffle:
            self.random.shuffle(order)
        results = {index: self._use(*uses[index]) for index in order}
        return [results[index] for index in range(len(uses))]

    def _use(self, use, args):
        if use.script is not None:
            return {"report": self._converse(use.script, f"Look into {args['topic']}", use.label)}
        args, result = args | use.sends, {}
        thing = args.get("item_id")
        for _ in range(use.calls):
            if use.method == "PUT":
                self._world[thing] = args.get("note")
            digest = jsons.sha([use.name, args])
            result = {"id": f"r7{digest[:8]}", "size": int(digest[:3], 16), "title": use.name}
            result |= {"note": self._world.get(thing, "empty")} | use.gives
            result = {key: value for key, value in result.items() if value is not None}
            if use.method:
                rest = {key: value for key, value in args.items() if key != "item_id"}
                url = "https://api.test/" + (f"items/{thing}" if thing else use.name)
                query = f"?{urlencode(rest)}" * bool(rest and use.method == "GET")
                body = b"" if use.method == "GET" else rest
                result = self._send(use.label, use.method, url + query, body, result)
        self._results[use.label] = result
        return result

    def _converse(self, script, task, name):
        history, seen = [{"role": "user", "content": task}], []
        for number, turn in enumerate([*filter(None, script), []]):
            calls = [(self._id("call"), use.name, self._args(use)) for use in turn]
            text = "" if turn else f"Done: {jsons.sha(seen)[:6]}"
            ask = self._chat if self.dialect == "chat" else self._messages
            calls, text = ask(f"{name} turn {number}", history, calls, text)
            if not calls:
                return text
            self.asked |= {call[0]: use.label for call, use in zip(calls, turn, strict=True)}
            results = self._use_all([(u, call[2]) for u, call in zip(turn, calls, strict=True)])
            seen += results
            history += self._carrying([call[0] for call in calls], map(json.dumps, results))
        raise Stopped

    def _id(self, prefix):
        return f"{prefix}_{self.random.getrandbits(48):012x}"

    def _ask(self, label, url, history, answer):
        body = {"model": "m-1", "messages": history}
        answer = self._send(label, "POST", url, body, {"id": self._id("msg"), **answer})
        if "error" in answer:
            raise Stopped
        return answer

    def _chat(self, label, history, calls, text):
        asked = [
            {"id": i, "function": {"name": n, "arguments": json.dumps(a)}} for i, n, a in calls
        ]
        message = {"role": "assistant", "content": text, "tool_calls": asked}
        usage = {"prompt_tokens": 10 * len(history), "completion_tokens": 5}
        answer = self._ask(
            label, CHAT, history, {"choices": [{"message": message}], "usage": usage}
        )
        history.append(message := answer["choices"][0]["message"])
        return [
            (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
            for call in message["tool_calls"]
        ], message["content"]

    def _messages(self, label, history, calls, text):
        blocks = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        answer = {"content": blocks or [{"type": "text", "text": text}]}
        blocks = self._ask(label, MESSAGES, history, answer)["content"]
        history.append({"role": "assistant", "content": blocks})
        calls = [(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
        return calls, blocks[0].get("text")

    def _carrying(self, ids, results):
        pairs = zip(ids, results, strict=True)
        if self.dialect == "chat":
            return [{"role": "tool", "tool_call_id": i, "content": r} for i, r in pairs]
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": r} for i, r in pairs]
        return [{"role": "user", "content": blocks}]


@attrs.frozen
class Played:
    cassette: object
    run: object
    agent: Agent

    def label(self, step):
        """Which part of the script a step came from."""
        if step.call_id is not None:
            return self.agent.asked[step.call_id]
        return self.agent.labels[self.run.exchanges[step.step]]


def traced(cassette, settings=SETTINGS, sources=None):
    return trace(cassette, Canonicalizer(settings.match), settings, sources)


def live(script, run_id="old", dialect="chat", shuffle=False, settings=SETTINGS):
    agent = Agent(dialect, run_id, shuffle=shuffle)
    status = agent.run(script)
    cassette = builders.cassette(agent.pairs, run_id, status)
    return Played(cassette, traced(cassette, settings), agent)


def replay(recorded, script, loose=False, shuffle=False, settings=SETTINGS):
    redactor = Redactor(settings.redact, {})
    player = Player(
        recorded.cassette, "c", settings, redactor, lambda: builders.NOON, Diagnostics(), loose
    )
    agent = Agent(recorded.agent.dialect, "new", player, shuffle)
    status = agent.run(script)
    judged = judge(player, Header("new", builders.NOON), Outcome(status, builders.NOON))
    return Played(judged.cassette, judged.run, agent)


def stored(run):
    """The run as it is read back from a trace file."""
    lines = trace_file.encode(run.steps).splitlines()
    return trace_file.assemble(run.id, map(trace_file.decode, lines))


def compared(old, new, settings=SETTINGS):
    """The new findings, in the report's order."""
    found = report(diff(old, new, settings), [old, new], "fatal", settings.severity).findings
    return [finding for finding in found if finding.state == "new"]


def random_script(rng, dialect, name="use", nested=False):
    """Turns of independent uses, some of which need the result of an earlier turn."""
    script, earlier = [], []
    for number in range(rng.randint(1, 2) if nested else rng.randint(2, 5)):
        turn = []
        for place in range(rng.choice((1, 1, 2, 3))):
            label, word = f"{name}.{number}.{place}", f"w{rng.getrandbits(24):x}"
            item = {"item_id": rng.randrange(100, 100_000)}
            choices = [
                Use("get_item", item, "GET"),
                Use("search", {"q": word, "page": rng.randint(1, 3)}, "GET"),
                Use("rank", {"text": f"about {word}", "top": 5}, "POST"),
                Use("set_item", item | {"note": word}, "PUT"),
                *[Use("calculate", {"formula": word})] * bool(dialect),
            ]
            use = rng.choice(choices) if number or place else choices[0]
            if dialect and not nested and number and rng.random() < 0.12:
                use = Use("delegate", {"topic": word})
                use.script = random_script(rng, dialect, label, nested=True)
            elif earlier and rng.random() < 0.4:
                use.needs = rng.choice(earlier)
            turn.append(attrs.evolve(use, label=label))
        earlier += [use.label for use in turn if use.script is None]
        script.append(turn)
    return script
