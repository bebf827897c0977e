"""All the code that touches mitmproxy, which forwards and records live traffic."""
