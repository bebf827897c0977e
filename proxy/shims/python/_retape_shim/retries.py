"""Keeps urllib3 from backing off where a replay has removed a recorded `Retry-After` wait.

urllib3 takes a wait of 0 for no advice, and refuses a fraction of a second.
"""

from __future__ import annotations

from .imports import on_import

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from typing import Any


def _urllib3(module: Any) -> None:
    original = module.Retry.sleep_for_retry

    def sleep_for_retry(self: Any, response: Any) -> Any:
        return response.headers.get("Retape-Wait") == "skipped" or original(self, response)

    module.Retry.sleep_for_retry = sleep_for_retry


def install() -> None:
    on_import("urllib3.util.retry", _urllib3, "its retries may wait in a replay.")
