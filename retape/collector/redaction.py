"""Redacts steps one by one.

A secret learned from one step is not applied to another. A step must be redacted the same way in
any batch, or sending the step again would conflict with its stored copy.
"""

from collections.abc import Mapping

import msgspec

from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.cassettes.redaction.finder import Finder
from retape.cassettes.redaction.names import Names
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.redaction.vault import MIN_SECRET_LENGTH, Vault
from retape.cassettes.settings import Redact
from retape.cassettes.traces.steps import Step

_REDACTED_FIELDS = ("tool", "args", "output", "schema", "status", "usage", "call_id", "api")


class StepRedactor:
    """Thread-safe. The secret variables in `environ` are hidden wherever their values occur."""

    def __init__(self, settings: Redact, environ: Mapping[str, str]) -> None:
        names = Names(settings)
        self._settings, self._variables = settings, names.variables(environ)
        self._has_user_rules = bool(settings.fields or settings.patterns)
        self._finder, self._known = Finder(settings, names), Vault()
        for name, value in self._variables.items():
            if len(value) >= MIN_SECRET_LENGTH:
                self._known.add(value, name, issued=False)

    def step(self, step: Step) -> Step:
        values = [getattr(step, name) for name in _REDACTED_FIELDS]
        values = [None if value is msgspec.UNSET else value for value in values]
        text = jsons.dumps(values)
        if not (
            self._has_user_rules
            or any(self._finder.find(text))
            or any(self._known.occurrences(text))
        ):
            return step
        redactor = Redactor(self._settings, self._variables)
        # A first pass with sorted keys makes the placeholders' numbers independent of key order.
        redactor.value(msgspec.json.decode(text))
        pairs = zip(_REDACTED_FIELDS, redactor.value(values), strict=True)
        return msgspec.structs.replace(step, **{k: v for k, v in pairs if v is not None})

    def value(self, value: Json) -> Json:
        return Redactor(self._settings, self._variables).value(value)

    def text(self, text: str) -> str:
        return Redactor(self._settings, self._variables).text(text)
