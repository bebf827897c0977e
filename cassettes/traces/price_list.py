"""Prices one model call from the list that is installed with genai-prices.

The list takes a third of a second to load, so this module is deferred, as `startup.price_list`.
"""

from contextlib import suppress
from datetime import datetime
from decimal import Decimal

from genai_prices import Usage, data
from genai_prices.data_snapshot import DataSnapshot

from retape.cassettes.traces.steps import Billing, Step

# genai-prices has one list for the whole process, which an agent may replace with a downloaded one.
_PRICES = DataSnapshot(data.providers, from_auto_update=False)
_PROVIDER_OF_API = {"bedrock": "aws", "gemini": "google", "cohere": "cohere", "ollama": "ollama"}


def price(step: Step, billing: Billing, at: datetime) -> Decimal | None:
    """In US dollars. None if the list lacks the model, or the counts are impossible."""
    counts = step.usage or {}
    if not (counts.get("input") or counts.get("output")):
        return None
    if any(isinstance(count, int | float) and count >= 2**63 for count in counts.values()):
        return None  # The price could overflow a float.
    with suppress(LookupError, ValueError, TypeError, ArithmeticError):
        usage = Usage(
            input_tokens=counts.get("input"),
            output_tokens=counts.get("output"),
            cache_read_tokens=counts.get("cached") or None,
            output_reasoning_tokens=counts.get("reasoning") or None,
            cache_write_tokens=billing.cache_written or None,
            cache_write_1h_tokens=billing.cache_written_1h or None,
        )
        return _PRICES.calc(usage, step.tool, _provider(step, billing.url), None, at).total_price
    return None


def _provider(step: Step, url: str) -> str | None:
    """By the host, or else by the API. None leaves the choice to the model's name."""
    with suppress(LookupError):
        return _PRICES.find_provider(None, None, url).id
    if "anthropic." in step.tool:  # Only Bedrock names Anthropic's models in this way.
        return "aws"
    return _PROVIDER_OF_API.get((step.api or "").partition("-")[0])
