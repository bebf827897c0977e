"""What a request header or a cookie is for, judged by the words of its name."""

import re
from functools import lru_cache
from typing import Literal

from retape.startup import lazy_pattern

type Role = Literal[
    "chatter", "credential", "selector", "version", "negotiation", "idempotency", "other"
]
"""Chatter describes the client or the connection. A selector chooses whose data a call is about.
A negotiation header chooses the form of the answer."""


def _words(alternatives: str) -> re.Pattern[str]:
    """Matches one whole word of a name that is in lower case, with hyphens between its words."""
    return re.compile(rf"(?<![a-z])(?:{alternatives})(?![a-z])")


# These names and families are chatter even where they hold a selector's word, as User-Agent does.
_ALWAYS_CHATTER = lazy_pattern(
    r"(?:host|te|expect|upgrade|via|priority|pragma|dnt|referer|baggage|b3|newrelic|forwarded"
    r"|connection|keep-alive|cache-control|content-length|mime-version|x-requested-with)$"
    r"|(?:x-)?(?:stainless|fern|speakeasy|datadog|dd|sentry|b3|ot|envoy|newrelic|amz-sdk)-"
    r"|(?:proxy|mcp|sec-(?:ch|fetch|gpc))(?:-|$)|sec-websocket-(?:key|version|extensions)"
    r"|x-forwarded-(?:for|host|port|proto)|.*user-?agent|.*telemetry"
)
_CREDENTIAL = lazy_pattern(r"(?:authorization|api-?key|-token|secret|password|auth|jwt)$")
_SELECTOR = _words(
    r"(?:(?:sub)?account|acct|tenant|tenancy|org|organi[sz]ation|project|workspace|region|user"
    r"|customer|team|merchant|company|business|shop|store|seller|marketplace|partner|subscription"
    r"|namespace|realm|space|site|database|db|schema|dataset|branch|role|actor|owner|member"
    r"|principal|subject|group|entity|compartment|zone|environment|env|(?:accept|content)-profile)"
    r"(?:s|id|uuid|name|slug|code|email)?"
    r"|impersonat[a-z]+|on-?behalf-?of|(?:act|acting|run|login)-as|sudo|uid|stripe-context"
    r"|method-override|http-method"
)
_CHATTER = _words(
    r"trac(?:e|ing)(?:id|parent|state)?|span(?:id)?|correlation(?:id)?|req(?:uest)?-?id|invocation"
    r"|request-(?:context|start)|date|time|timestamp|ts|timeout|deadline|nonce|signature|sig|hmac"
    r"|dpop|digest|checksum|md5|sha|length|encoding|retry|retries|attempts?|sdk|runtime|lib|library"
    r"|package|platform|os|arch|lang|ua|metrics|metadata|analytics|editor|plugin|originator"
    r"|(?:client|app|cli|agent|browser|device|build)-?(?:name|version|ver|info|type)|api-client"
    r"|(?:python|node|java|go|ruby)-version|client$"
)
_VERSION = _words(r"(?:api|dataservice)?(?:version|revision)|api-?ver")
_NEGOTIATION = lazy_pattern(r"accept(?:-|$)|prefer$")
_FROM_ENVIRONMENT = lazy_pattern(r"(?:openai|anthropic|chatgpt)-|x-goog-user-project")
_NAMES_A_RUN = _words(
    r"(?:session|conversation|thread|turn|run|task|window|installation|affinity)(?:id)?"
)

# Cookies of load balancers, bot management, analytics and consent banners.
_CHATTER_COOKIE = lazy_pattern(
    r"_*(?:cf[_a-z]|ga(?:_|t|$)|gid$|gcl_|utm|fb[pc]$|hj|hs|pk_|uet|cl[cs]k|dd_|px|abck|ak_bmsc)"
    r"|bm_|aws[ae]lb|bigip|ts01|nsc_|incap_|visid_|nlbi_|ajs_|amp_|mp_|optanon|gclb|nid$"
    r"|(?:server|srv|route)_?(?:id)?$|x-ms-gateway|stsservicecookie|ingresscookie"
    r"|.*(?:affinity|sticky|balanc|datadome|analytic|tracking|consent|visitor|routing|backend)"
    r"|(?:.*[-_])?(?:[aen]?lb|bot|waf|cdn)(?:[-_]|id$|$)"
)
_SESSION_COOKIE = lazy_pattern(
    r"sess|sid(?![a-z])|auth|token|jwt|login|user|uid|account|tenant|identity|remember|[cx]srf"
)


@lru_cache(4096)
def role(name: str) -> Role:
    """The role of the header `name`, which is in lower case."""
    name = name.replace("_", "-")
    if _ALWAYS_CHATTER.match(name):
        return "chatter"
    if "idempoten" in name:
        return "idempotency"
    if name == "cookie" or _CREDENTIAL.search(name):
        return "credential"
    if _CHATTER.search(name):
        # X-Platform-Account is a selector, while X-Project-Sdk-Version is not.
        last = name.removesuffix("-id").removesuffix("-name").rpartition("-")[2]
        is_selector = _SELECTOR.fullmatch(last) and last not in ("env", "environment", "zone")
        return "selector" if is_selector else "chatter"
    if _SELECTOR.search(name):
        return "selector"
    if _VERSION.search(name):
        return "version"
    return "negotiation" if _NEGOTIATION.match(name) else "other"


def is_optional(name: str) -> bool:
    """Whether a client may add or drop the header by itself: an SDK begins to state an API version
    in a new release, and sends an organisation only where an environment variable names one."""
    return role(name) == "version" or bool(_FROM_ENVIRONMENT.match(name))


def names_a_run(name: str) -> bool:
    """Whether the header may hold an id that a client makes up for each run."""
    return bool(_NAMES_A_RUN.search(name))


@lru_cache(4096)
def cookie_role(name: str) -> Role:
    if _CHATTER_COOKIE.match(name.lower()):
        return "chatter"
    return "credential" if _SESSION_COOKIE.search(name.lower()) else "other"
