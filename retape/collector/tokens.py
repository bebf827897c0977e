"""The collector's two tokens, and the browser sessions that are signed with them."""

import hmac

import attrs

SESSION_SECONDS = 12 * 3600


@attrs.frozen(repr=False)
class Tokens:
    """An empty token is not set, and matches nothing.

    A session is its time of expiry, signed with the token that opened it. Nothing is stored, so
    collectors with the same tokens accept each other's sessions, and changing a token ends its own.
    """

    write: str = ""
    read: str = ""

    def may_write(self, given: str) -> bool:
        return _matches(given, self.write)

    def may_read(self, given: str) -> bool:
        return _matches(given, self.write) | _matches(given, self.read)

    def open_session(self, given: str, now: float) -> str | None:
        return _session(given, str(int(now) + SESSION_SECONDS)) if self.may_read(given) else None

    def is_session(self, given: str, now: float) -> bool:
        expiry = given.partition(".")[0]
        signed = [_matches(given, _session(key, expiry)) for key in (self.write, self.read) if key]
        return any(signed) and now < int(expiry)


def _session(token: str, expiry: str) -> str:
    signature = hmac.digest(token.encode(), f"retape session until {expiry}".encode(), "sha256")
    return f"{expiry}.{signature.hex()}"


def _matches(given: str, secret: str) -> bool:
    return bool(secret) and hmac.compare_digest(given.encode(), secret.encode())
