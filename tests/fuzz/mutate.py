"""Small random changes to bytes and to JSON values. The same `Random` gives the same changes."""

import copy
import json

# fmt: off
VALUES = [
    None, True, False, 0, -1, 1, 2, 101, 204, 999, 2**31, 2**62, 10**30, 10**400, -(10**400), 0.5,
    1e308, -1e308, "", " ", "0", "x", "\x00", "\r\n", "\x1b[2J", "\ud800", "é😀", "²", "%", "%ff",
    "*", "{", "[", "{}", "null", "nan", "inf", "http://[", "http://a.test:x/", "//", "mcp://",
    "__REDACTED_A__", "gzip", "base64",
    "text/event-stream", "multipart/form-data; boundary=", "application/x-www-form-urlencoded",
    [], [[]], [None], [0], [""], [{}], [["", ""]], {}, {"": None}, {"a": {"b": []}},
]
TIMES = ["0001-01-01T00:00:00Z", "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59.999Z"]
BYTES = [
    b"\n", b"\r", b"\r\n\r\n", b"\x00", b"\xff", b"\xef\xbb\xbf", b" ", b'"', b"\\", b":", b",",
    b"[", b"]", b"{", b"}", b"-", b"@", b"%", b"..", b"e999", b"NaN", b"9" * 5000, b"[" * 600,
    b"\\ud800", b"data:", b"&a ", b"*a", b"!!binary ", b"!!python/tuple ", b"? ", b"<<: ",
]
# fmt: on


def raw(random, data):
    start = random.randrange(len(data) + 1)
    end = start + random.choice([0, 1, 1, 4, 40])
    match random.randrange(6):
        case 0:
            return data[:start]
        case 1:
            return data[:start] + data[end:]
        case 2:
            return data[:start] + random.randbytes(1) + data[start + 1 :]
        case 3:
            return data[:end] + data[start:end] * random.choice([1, 2000]) + data[end:]
    return data[:start] + random.choice(BYTES) + data[end:]


def tree(random, value):
    """A copy of a list or object with one to three of its parts changed."""
    value = copy.deepcopy(value)
    for _ in range(random.randint(1, 3)):
        if not (places := list(_places(value))):
            break
        # By depth first, or the few fields at the top would hardly ever be chosen.
        depth = random.choice(sorted({place[2] for place in places}))
        parent, key, _ = random.choice([place for place in places if place[2] == depth])
        donor, name, _ = random.choice(places)
        _change(random, parent, key, name, copy.deepcopy(donor[name]))
    return value


def _change(random, parent, key, name, other):
    old, odd = parent[key], copy.deepcopy(random.choice(VALUES))
    match random.randrange(9):
        case 0:
            del parent[key]
        case 1 | 2 | 3 if key in ("started", "ts", "recorded_at", "ended_at", "startedDateTime"):
            parent[key] = random.choice(TIMES)
        case 1:
            parent[key] = other
        case 2 if isinstance(parent, list):
            parent.insert(random.randrange(len(parent)), copy.deepcopy(old))
        case 2:
            parent[str(name)] = other
        case 3 | 4 if isinstance(old, str):
            parent[key] = raw(random, old.encode(errors="replace")).decode(errors="replace")
        case 5 | 6:  # A value of the same type gets past validation, to the code behind it.
            alike = [value for value in VALUES if type(value) is type(old)]
            parent[key] = copy.deepcopy(random.choice(alike or VALUES))
        case 7 if random.random() < 0.2:
            parent[key] = json.loads("[" * 100 + "]" * 100)
        case _:
            parent[key] = odd


def _places(value, depth=0):
    if isinstance(value, dict | list) and depth < 12:
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key, depth
            yield from _places(value[key], depth + 1)


def encoded(random, value, encode):
    """`value` as bytes, damaged mostly in its structure and sometimes in its spelling."""
    if random.random() < 0.2:
        return raw(random, encode(value))
    return encode(tree(random, value))
