"""All code that uses mitmproxy, which forwards and records live traffic."""

import retape.proxy.mitm.patches  # noqa: F401 (must run before mitmproxy's modules load)
