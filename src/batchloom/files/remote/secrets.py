"""Keeping the secrets of URLs and storage options out of what is shown or saved."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

LOGIN = re.compile(r"(?<=://)([^/\s]*)@")
QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")
WEB_QUERY = re.compile(r"(https?://[^?#]*)[?#].*")
HARMLESS = frozenset({"host", "endpoint_url", "region_name", "cache_storage"})
"""Options whose values help to explain an error."""
SHORTEST = 4


def public(url: str) -> str:
    """Without its user, its password and its query."""
    return "::".join(QUERY.sub("", WEB_QUERY.sub(r"\1", LOGIN.sub("", link))) for link in url.split("::"))


def scrubbed(text: str, url: str, options: Mapping[str, Any]) -> str:
    """A client's own words. They may quote any option, and URLs that the server has redirected it to."""
    parts = [part for login in LOGIN.findall(url) for part in login.split(":", 1)]
    parts += [pair.partition("=")[2] or pair for pair in url.partition("?")[2].split("&")]
    secrets = {word for value in (*parts, *map(unquote, parts), *_texts(options)) for word in (value, *value.split())}
    text = QUERY.sub("", LOGIN.sub("", text))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST:
            text = text.replace(secret, "***")
    return text


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | bytes):
        yield value if isinstance(value, str) else value.decode("latin-1")
    elif isinstance(value, Mapping):
        yield from _texts([each for key, each in value.items() if key not in HARMLESS])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each)
