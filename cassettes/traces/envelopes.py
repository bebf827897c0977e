"""Opens requests whose API nests or splits the conversation, so that they read like the rest."""

from retape.cassettes import jsons
from retape.cassettes.dialects.base import Dialect
from retape.cassettes.http.pieces import is_history
from retape.cassettes.model import Json


class Envelopes:
    """Opens the requests of one run. Equal items of a conversation become one object."""

    def __init__(self) -> None:
        self._items: dict[bytes, Json] = {}

    def opened(self, dialect: Dialect, body: Json) -> Json:
        """`body` as the dialect's `flattened` gives it, if the dialect has that function."""
        if (flattened := getattr(dialect, "flattened", None)) is None:
            return body
        fields: dict[str, Json] = flattened(body)
        history: Json = fields.get(dialect.HISTORY)
        if is_history(history):
            fields[dialect.HISTORY] = [self._items.setdefault(jsons.dumps(i), i) for i in history]
        return fields
