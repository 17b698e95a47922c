"""For clients that take keyword arguments, not a URL: the URL's options, and keys found elsewhere."""

from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from .urls import Url


def options(url: Url, **kinds: type) -> dict[str, Any]:
    """The URL's options as str, int or bool. A misspelt one is refused, since it may be the one for TLS."""
    found: dict[str, Any] = {}
    for pair in filter(None, url.rest.partition("?")[2].split("&")):
        name, _, text = map(unquote, pair.partition("="))  # a + in a key is a +
        if name not in kinds:
            known = ", ".join(["table", "timeout", *kinds])
            raise ValueError(f"the URL for {url.shown} has an unknown option: it takes {known}")
        if kinds[name] is bool and text.lower() not in ("true", "false"):
            raise ValueError(f"the URL's {name} must be true or false")
        if kinds[name] is int and not (text.isdecimal() and int(text)):
            raise ValueError(f"the URL's {name} must be a whole number above 0")
        found[name] = text.lower() == "true" if kinds[name] is bool else kinds[name](text)
    return found


def hiding(url: Url, key: str) -> Url:
    """The URL, with one more secret to keep out of messages."""
    return replace(url, secrets=(*url.secrets, key)) if key else url
