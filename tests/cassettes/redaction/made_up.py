# ruff: noqa: RUF001
"""Reads the labelled sets, and generates their values, so that no file holds a token."""

import base64
import itertools
import random
import re
import string
from pathlib import Path

FOLDER = Path(__file__).with_name("labelled")
ALPHABETS = {
    "alnum": string.ascii_letters + string.digits,
    "hex": "0123456789abcdef",
    "upper": string.ascii_uppercase + "234567",
}


def value(kind, rng):
    prefix, _, kind = kind.rpartition("+")
    if sized := re.fullmatch(r"(alnum|hex|upper)(\d+)", kind):
        return prefix + "".join(rng.choices(ALPHABETS[sized[1]], k=int(sized[2])))
    if kind in ("base64", "line"):
        return base64.b64encode(rng.randbytes(32 if kind == "base64" else 48)).decode()
    if kind == "uuid":
        return "-".join(value(f"hex{size}", rng) for size in (8, 4, 4, 4, 12))
    if kind == "jwt":
        parts = (b'{"alg":"HS256"}', b'{"sub":"%d"}' % rng.randrange(10**9), rng.randbytes(32))
        return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    if kind == "symbols":
        return "".join(value("alnum3", rng) + symbol for symbol in rng.sample("#$@!%^&*", 4)) + "x"
    assert kind == "human", kind
    word = rng.choice(["Winter", "tiger", "BlueHorse", "maple", "Sunrise"])
    return f"{word}{rng.randrange(100, 9999)}{rng.choice(['', '!', 'x'])}"


def cases(name, seed):
    """The place, the text and the secrets of each case in the set `name`."""
    rng = random.Random(seed)
    for line in (FOLDER / f"{name}.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("##"):
            continue
        place, text = line.replace("⏎", "\n").split("\t")
        for parts in itertools.product(*(part.split("¦") for part in re.split("[⟦⟧]", text))):
            pieces = re.split("([«‹].*?[»›])", "".join(parts))
            filled = [value(p[1:-1], rng) if n % 2 else p for n, p in enumerate(pieces)]
            secrets = [new for old, new in zip(pieces, filled, strict=True) if old[:1] == "«"]
            yield place, "".join(filled), secrets
