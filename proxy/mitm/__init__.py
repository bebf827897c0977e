"""All the code that touches mitmproxy, which forwards and records live traffic."""

import retape.proxy.mitm.patches  # noqa: F401 (it must run before mitmproxy's own modules load)
