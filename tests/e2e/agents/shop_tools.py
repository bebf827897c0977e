"""Tools of several shapes that make no HTTP call. Each leaves its name in the file `ran`."""

import enum

import pydantic


class Speed(enum.Enum):
    FAST = "fast"


class Parcel(pydantic.BaseModel):
    city: str
    weight: float = 1


def ran(name):
    with open("ran", "a") as log:
        log.write(name + " ")


def find(order: int, verbose: bool = False) -> dict:
    """Finds an order."""
    ran("find")
    return {"order": order, "city": "Tromsø", "paid": True}


async def ship(speed: Speed, parcel: Parcel) -> Parcel:
    """Ships a parcel."""
    ran("ship")
    return parcel


def broken() -> str:
    """Fails."""
    ran("broken")
    raise ValueError("out of order")
