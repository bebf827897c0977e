"""Finds the tokens that vendors mark with a prefix. A new shape is one line of `_SHAPES`."""

import re
import string
from collections.abc import Iterator
from functools import cache

from retape.cassettes.redaction import values
from retape.startup import lazy_pattern

# The placeholder's name, the prefixes, and a pattern for the rest. `@` is a letter or a digit.
_SHAPES = (
    ("api_key", "sk-", r"[\w-]{20,}"),
    ("api_key", "sk-ant- sk-proj- sk-svcacct- sk-or- sk-admin-", r"[\w-]{16,}"),
    ("api_key", "sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_", r"@{16,}"),
    ("api_key", "sk_ gsk_ xai- pplx- r8_ hf_ api_org_ fw_ csk- jina_ esecret_", r"@{30,}[\w-]*"),
    ("api_key", "tvly- nvapi- pcsk_ lsv2_pt_ lsv2_sk_ tgp_v1_ llx- sk_car_", r"[\w-]{24,}"),
    ("api_key", "AIza", r"[\w-]{35}(?![\w+/-])"),
    ("api_key", "SG.", r"[\w-]{16,32}\.[\w-]{30,}"),
    ("api_key", "SK", r"[0-9a-z]{32}\b"),
    ("api_key", "key- fc-", r"[0-9a-f]{32}\b"),
    ("api_key", "re_", r"@{8}_@{24}\b"),
    ("api_key", "xkeysib- xsmtpsib- PMAK- NRAK- NRII- NRAA- lin_api_ lin_oauth_", r"[\w-]{27,}"),
    ("api_key", "ABSK bedrock-api-key-", r"[A-Za-z0-9+/]{28,}=*"),
    ("api_key", "AKCp cmVmd", r"@{59,}"),
    ("api_key", "EZAK EZTK duffel_test_ duffel_live_ shippo_live_ shippo_test_", r"[\w=-]{40,}"),
    ("api_key", "FLWSECK- FLWSECK_TEST- sb_secret_ rnd_ waka_", r"[\w-]{14,}"),
    ("access_token", "ya29. 1//0", r"[\w.-]{20,}"),
    ("access_token", "npm_ rubygems_ CLOJARS_ clojars_ sbp_ ntn_ secret_ phx_", r"@{36,}"),
    ("access_token", "pypi-Ag dckr_pat_ dckr_oat_ nfp_ figd_ tskey- bkua_", r"[\w-]{24,}"),
    ("access_token", "dop_v1_ doo_v1_ dor_v1_ dapi pul- rdme_ sgp_ tfp_ pnu_", r"@{32,}[\w.-]*"),
    ("access_token", "shpat_ shpca_ shppa_ shpss_", r"[0-9a-fA-F]{32}"),
    ("access_token", "hvs. hvb. hvr. dp.pt. dp.st. dp.sa. dp.ct. dt0c01.", r"[\w.-]{24,}"),
    ("access_token", "sq0atp- sq0csp- sha256~ CFPAT- HRKU- fio-u- sm_aat_ sm_pat_", r"[\w-]{22,}"),
    ("access_token", "pscale_tkn_ pscale_pw_ pscale_oauth_ ico- tk-us-", r"[\w=.-]{32,}"),
    ("access_token", "glc_ glsa_ eyJrIjoi sntrys_ sntryu_ ops_eyJ", r"[\w+/=]{32,}"),
    ("access_token", "ATATT3 ATCTT3 ATBB fo1_ fm1r_ fm1a_ fm2_", r"[\w+/=-]{28,}"),
    ("access_token", "EAAA EAAB EAAC EAAG EAAM", r"[\w-]{56,}(?![\w+/=])"),
    ("access_token", "pat", r"@{14}\.[0-9a-f]{64}"),
    ("access_token", "pat-na1- pat-eu1- API-", r"(?:[0-9a-f-]{36}|[A-Z0-9]{26})\b"),
    ("access_token", "v1.0-", r"[0-9a-f]{24}-[0-9a-f]{146}"),
    ("access_token", "sk.eyJ sl.", r"[\w.-]{60,}"),
    ("client_secret", "GOCSPX- p8e- s-s4t2ud- s-s4t2af-", r"[\w-]{24,}"),
    ("webhook_secret", "whsec_", r"[A-Za-z0-9+/]{24,}=*"),
    ("aws_access_key_id", "AKIA ASIA ABIA ACCA", r"[A-Z0-9]{16}(?![\w+/])"),
    ("access_key_id", "LTAI", r"@{16,20}\b"),
    ("github_token", "ghp_ gho_ ghu_ ghs_ ghr_", r"\w{30,}"),
    ("github_token", "github_pat_", r"\w{40,}"),
    ("gitlab_token", "glpat- glptt- glrt- gldt- glft- glcbt- gloas-", r"[\w-]{20,}(?:\.\w{9,})?"),
    ("gitlab_token", "glffct- glimt- glagent- glsoat- GR1348941", r"[\w-]{20,}"),
    ("slack_token", "xoxa- xoxb- xoxc- xoxe- xoxo- xoxp- xoxr- xoxs- xapp-", r"[\w-]{10,}"),
    ("discord_token", "MT Mj Mz ND NT Nj Nz OD OT", r"[\w-]{22,24}\.[\w-]{6}\.[\w-]{27,38}\b"),
    ("private_key", "AGE-SECRET-KEY-1", r"[A-Z0-9]{58}"),
    ("secret_key", "A3-", r"[A-Z0-9]{6}(?:-[A-Z0-9]{5,11}){4,5}"),
    ("jwt", "eyJ", r"[\w-]{8,4096}+\.eyJ[\w-]{8,}+\.[\w-]*"),
)
_SHORTEST = 15
_TOKEN_BYTES = f"{string.ascii_letters}{string.digits}_.+/=~-".encode()
_MASK = bytes(ord("x" if byte in _TOKEN_BYTES else " ") for byte in range(256))
# The last character of a percent escape is not part of a word.
_WORD_START = lazy_pattern(rb"(?:(?<![\w+-])|(?<=%[0-9A-F]{2})|(?<=^\+)|(?<=\n\+))[\w-][\w./-]")
_LONG_BASE64 = lazy_pattern(rb"[A-Za-z0-9+/]{400}")


def find(text: bytes) -> Iterator[tuple[int, int, str]]:
    """The start, end and name of each token."""
    # A mask finds the few long words many times faster than a pattern does.
    mask, long_word = text.translate(_MASK), b"x" * _SHORTEST
    # A stream repeats its ids in every event. A word is kept with the byte on either side of it.
    without_token: set[bytes] = set()
    start = mask.find(long_word)
    while start >= 0:
        end = mask.find(b" ", start)
        end = len(text) if end < 0 else end
        # Long base64, such as an image, holds every short prefix by chance.
        if _LONG_BASE64.match(text, start):
            yield from _in_word(text, start, start + 2)
        elif (word := text[max(0, start - 1) : end + 1]) not in without_token:
            found = list(_in_word(text, start, end))
            if not found:
                without_token.add(word)
            yield from found
        start = mask.find(long_word, end)


def _in_word(text: bytes, start: int, stop: int) -> Iterator[tuple[int, int, str]]:
    by_start, done = _by_start(), start
    for word in _WORD_START.finditer(text, start, stop):
        at = word.start()
        for prefix, name, rest in by_start.get(word[0], ()):
            if at < done or not text.startswith(prefix, at):
                continue
            if match := _compiled(rest).match(text, at + len(prefix), at + 16384):
                done = match.end()
                body = match[0].decode()
                is_words = values.is_name(body) and not body.isalnum()
                is_filler = len(set(body) - set("-_")) < 2 or set(body) <= set("xX0-_")
                if not (is_words or is_filler or values.is_template(body)):
                    yield at, done, name


@cache
def _by_start() -> dict[bytes, list[tuple[bytes, str, str]]]:
    """The shapes by the first two bytes of their prefix."""
    index: dict[bytes, list[tuple[bytes, str, str]]] = {}
    for name, prefixes, rest in _SHAPES:
        for prefix in prefixes.encode().split():
            index.setdefault(prefix[:2], []).append((prefix, name, rest))
    return index


@cache
def _compiled(rest: str) -> re.Pattern[bytes]:
    return re.compile(rest.replace("@", "[A-Za-z0-9]").encode())
