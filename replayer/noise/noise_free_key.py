"""A call's identity with its generated values blanked, to recognise it in a run or across runs."""

from collections.abc import Hashable, Sequence

import msgspec

from retape.cassettes import exact_numbers, jsons
from retape.cassettes.generated_ids import is_generated
from retape.cassettes.model import Json
from retape.cassettes.settings import Rule
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.noise import clocks, rules
from retape.replayer.noise.evidence import Traced
from retape.replayer.noise.text_tokens import ID_FIELD, ID_IN_TEXT
from retape.startup import lazy_pattern

_SORTED = msgspec.json.Encoder(order="sorted", enc_hook=exact_numbers.raw)
# A quick test for arguments that could hold a clock reading or a request id.
_MAY_BE_NOISY = lazy_pattern(
    rb"\d\d[:/-]\d|\d:\d\d|\d{8}|[ ./-]20\d\d|[Rr]eq|[Tt]race|[Ii]dempot|[Cc]orrel|[Ss]pan"
)


def call_key(step: Step) -> tuple[str, bytes]:
    """Equal for the same tool with the same arguments, whichever program wrote the step."""
    return step.tool, _SORTED.encode(step.args)


def scope(run: Run, step: Step) -> rules.Scope:
    """A step's scope includes related steps: a model and its tools pass values to each other."""
    related = [
        step.within,
        *(step.parents if step.kind == "model" or step.call_id is not None else ()),
    ]
    tools = {step.tool, *(run.numbered[n].tool for n in related if n in run.numbered)}
    return rules.Scope(tools, rules.host_of(step.tool) if step.kind == "http" else None)


class NoiseFreeKey:
    def __init__(self, run: Run, noise_rules: Sequence[Rule]) -> None:
        self._run, self._rules = run, noise_rules
        self._evidence = Traced(run)
        self._lines: dict[str, list[tuple[int, int]]] = {}

    def key(self, step: Step) -> Hashable:
        key = call_key(step)
        if not self._rules and not _MAY_BE_NOISY.search(key[1]):
            return key
        applicable = rules.Applicable(self._rules, scope(self._run, step), step.args)
        args = self._blanked(step.args, (), applicable)
        return self._blanked_text(
            step.tool, list(applicable.at("url", built_in=False))
        ), _SORTED.encode(args)

    def _blanked(self, value: Json, path: jsons.Path, applicable: rules.Applicable) -> Json:
        path_rules = list(applicable.at(path, built_in=False))
        if any(rule.pattern is None and not rule.unordered for rule in path_rules):
            return "*"
        if isinstance(value, dict):
            return {k: self._blanked(v, (*path, k), applicable) for k, v in value.items()}
        if _is_small_numbers(value) and not (path_rules or applicable.selects_within(path)):
            return value
        if isinstance(value, list):
            items = [self._blanked(v, (*path, n), applicable) for n, v in enumerate(value)]
            return sorted(items, key=_SORTED.encode) if path in applicable.unordered else items
        if type(value) not in (str, int, float, exact_numbers.ExactNumber):
            return value
        text = str(value)
        is_id = path and ID_FIELD.fullmatch(str(path[-1])) and is_generated(text)
        if is_id and not self._evidence.issued(text):
            return "*"
        blanked = self._blanked_text(text, path_rules)
        return value if blanked == text else blanked

    def _noisy(self, line: str) -> list[tuple[int, int]]:
        """The places of the clock readings and ids in a line. Prompts repeat most lines."""
        if line not in self._lines:
            readings, ids = clocks.READING.finditer(line), ID_IN_TEXT.finditer(line)
            self._lines[line] = [
                *(match.span() for match in readings if self._evidence.span.holds(match[0])),
                *(match.span(1) for match in ids if is_generated(match[1])),
            ]
        return self._lines[line]

    def _blanked_text(self, text: str, path_rules: list[Rule]) -> str:
        spans = [
            span for rule in path_rules if rule.pattern for span in rules.spans(rule.pattern, text)
        ]
        if len(text) < 100_000:
            offset = 0
            for line in text.split("\n"):
                spans += [(offset + start, offset + end) for start, end in self._noisy(line)]
                offset += len(line) + 1
        parts, consumed = [], 0
        for start, end in sorted(spans):
            if start >= consumed and not self._evidence.issued(text[start:end]):
                parts.append(text[consumed:start])
                consumed = end
        return "*".join([*parts, text[consumed:]])


def _is_small_numbers(value: Json) -> bool:
    """Whether `value` is a vector whose numbers are all too small to be a time or an id."""
    try:
        return jsons.is_vector(value) and max(map(abs, value)) < 1_000_000
    except TypeError:
        return False
