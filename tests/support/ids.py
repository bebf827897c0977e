"""The usual spellings of generated ids, each as a function of a `random.Random`."""

import base64
import string
import uuid

BASE62 = string.ascii_letters + string.digits


def drawn(alphabet, length):
    return lambda rng: "".join(rng.choices(alphabet, k=length))


def uuid4(rng):
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def milliseconds(rng):
    return 1_772_000_000_000 + rng.randrange(10**9)


SPELLINGS = {
    "uuid": uuid4,
    "upper-case uuid": lambda rng: uuid4(rng).upper(),
    "hex": lambda rng: rng.randbytes(16).hex(),
    "short hex": lambda rng: rng.randbytes(4).hex(),
    "ulid": lambda rng: "01JN" + drawn("0123456789ABCDEFGHJKMNPQRSTVWXYZ", 22)(rng),
    "nanoid": drawn(BASE62 + "_-", 21),
    "base62": drawn(BASE62, 16),
    "base64": lambda rng: base64.b64encode(rng.randbytes(16)).decode(),
    "cuid": lambda rng: "c" + drawn(string.ascii_lowercase + string.digits, 24)(rng),
    "short base36": drawn(string.ascii_lowercase + string.digits, 8),
    "prefixed": lambda rng: "req_" + drawn(BASE62, 14)(rng),
    "prefixed uuid": lambda rng: f"order-17-{uuid4(rng)}",
    "prefixed nanoid": lambda rng: "run_" + drawn(BASE62 + "_-", 21)(rng),
    "snowflake": lambda rng: str((milliseconds(rng) - 1_288_834_974_657 << 22) + rng.randrange(99)),
    "milliseconds": lambda rng: f"req-{milliseconds(rng)}",
    "time and counter": lambda rng: f"{milliseconds(rng)}-{rng.randrange(1000)}",
    "date and hex": lambda rng: f"202603{rng.randint(10, 28)}-{rng.randbytes(4).hex()}",
    "traceparent": lambda rng: f"00-{rng.randbytes(16).hex()}-{rng.randbytes(8).hex()}-01",
}
