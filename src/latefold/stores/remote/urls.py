"""A database's URL: latefold's own two options, and the secrets that must never be printed."""

import re
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from .driver import Unavailable

TIMEOUT = 30.0
_SECRET = re.compile("pass|key|token|secret|credential", re.IGNORECASE)


class NameTaken(ValueError):
    """A table or collection that latefold did not make has a name that it needs."""


@dataclass(frozen=True)
class Url:
    rest: str = field(repr=False)  # without `table` and `timeout`, for the database's client
    table: str
    timeout: float  # seconds that one request may wait
    shown: str  # without credentials, or any option but the table
    secrets: tuple[str, ...] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> "Url":
        base, _, query = url.partition("?")
        scheme, _, place = base.partition("://")
        login, _, place = ("", "", place) if place.startswith(("/", ".", "~")) else place.rpartition("@")
        pairs = [pair.partition("=") for pair in query.split("&") if pair]
        cut_short = "@" in query and not login and re.fullmatch(r"[^/:\[]*:(?!\d+(/|$)).*", place)
        if "/" in login or cut_short or any("@" in name for name, _, _ in pairs):
            raise ValueError("the URL's password has a / or a ? in it: write those as %2F and %3F")
        own = {name: unquote(value) for name, _, value in pairs if name in ("table", "timeout")}
        table, timeout = own.get("table", "latefold"), own.get("timeout", str(TIMEOUT))
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,39}", table):
            raise ValueError("the URL's table must be a letter, then up to 39 letters, digits or underscores")
        if not re.fullmatch(r"\d{1,6}(\.\d+)?", timeout) or not float(timeout):
            raise ValueError("the URL's timeout must be a number of seconds above 0")
        others = "&".join("".join(pair) for pair in pairs if pair[0] not in own)
        secrets = [login.partition(":")[2], *(value for name, _, value in pairs if _SECRET.search(name))]
        if ":" in login and "@" in query:  # what looks like the host may be the middle of a password
            secrets += [*re.split("[:/]", place), *re.split("[=&@]", query.rpartition("@")[0])]
            place = "***"
        return cls(
            base.replace(login, login.replace("@", "%40"), 1) + (others and f"?{others}"),
            table,
            float(timeout),
            f"{scheme}://{place}" + (f"?table={table}" if "table" in own else ""),
            tuple(form for secret in secrets if secret for form in (secret, unquote(secret))),
        )

    @property
    def scheme(self) -> str:
        return self.shown.partition("://")[0]

    @property
    def place(self) -> str:
        """The host and path, or only a path."""
        return self.shown.partition("://")[2].partition("?")[0]

    def options(self, **kinds: type) -> dict[str, Any]:
        """The other options as str, int or bool. A misspelt one is refused, as it may be the one for TLS."""
        found: dict[str, Any] = {}
        for pair in filter(None, self.rest.partition("?")[2].split("&")):
            name, _, text = map(unquote, pair.partition("="))  # not parse_qs, which turns + into a space
            if name not in kinds:
                known = ", ".join(["table", "timeout", *kinds])
                raise ValueError(f"the URL for {self.shown} has an unknown option: it takes {known}")
            if kinds[name] is bool and text.lower() not in ("true", "false"):
                raise ValueError(f"the URL's {name} must be true or false")
            if kinds[name] is int and not (text.isdecimal() and int(text)):
                raise ValueError(f"the URL's {name} must be a whole number above 0")
            found[name] = text.lower() == "true" if kinds[name] is bool else kinds[name](text)
        return found

    def with_secret(self, secret: str) -> "Url":
        return replace(self, secrets=(*self.secrets, secret)) if secret else self

    def hide(self, error: object) -> str:
        """An error's message on one line, without this URL's secrets."""
        text = str(error)
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return " ".join(text.split())

    def name_taken(self, what: str) -> NameTaken:
        return NameTaken(
            f"{self.shown} has a {what} that latefold did not make: choose another name with ?table="
        )

    def unavailable(self, error: object) -> Unavailable:
        """Raise it `from None`: the client's own error may hold a secret."""
        return Unavailable(
            f"cannot reach {self.shown} ({self.hide(error)}): check that it is up, then repeat the call"
        )
