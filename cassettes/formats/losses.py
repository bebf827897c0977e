"""Counts what a conversion could not carry over."""

from collections import Counter


class Losses:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, what: str, unit: str = "exchange") -> None:
        self._counts[what, unit] += 1

    def warnings(self) -> list[str]:
        """One line for each kind of loss, with its count."""
        return [
            f"{what} ({number:,} {unit}{'' if number == 1 else 's'})."
            for (what, unit), number in self._counts.items()
        ]
