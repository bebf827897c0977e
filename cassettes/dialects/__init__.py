"""The providers' APIs, one module each. They are recognised by path and shape, never by host."""

from retape.cassettes.dialects.base import Dialect

DIALECTS: tuple[Dialect, ...] = ()
