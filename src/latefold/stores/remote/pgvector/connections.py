"""Connections to PostgreSQL: reused, bounded in time, and with errors that hold no password."""

import math
import os
import selectors
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ..driver import Gone
from ..urls import Url


class Connection(psycopg.Connection[Any]):
    patience: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """With a deadline on this side, since a server that has frozen enforces none."""
        start = time.monotonic()
        try:
            return super().wait(gen, interval, timeout or self.patience)
        except Exception:
            if self.patience is None or time.monotonic() - start < self.patience:
                raise
            self.close()
            raise psycopg.OperationalError(f"no answer in {self.patience:g} s") from None

    def was_dropped(self) -> bool:
        """A server has nothing to say on an idle connection but goodbye."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.fileno(), selectors.EVENT_READ)
            return bool(selector.select(0))


class Connections:
    def __init__(self, url: Url) -> None:
        self._url, self._pid = url, os.getpid()
        self._idle: deque[Connection] = deque()
        try:
            self._options: dict[str, Any] = {
                "connect_timeout": math.ceil(url.timeout),
                "keepalives_idle": math.ceil(url.timeout),
                "fallback_application_name": "latefold",
                **conninfo_to_dict(url.rest),
            }
        except psycopg.Error as error:
            raise ValueError(f"{url.shown} is not a valid PostgreSQL URL: {url.hide(error)}") from None

    def _take(self) -> Connection:
        if self._pid != os.getpid():  # those are the parent process's
            self._pid, self._idle = os.getpid(), deque()
        with suppress(IndexError):
            while (connection := self._idle.pop()).was_dropped():
                connection.close()
            return connection
        return Connection.connect(autocommit=True, prepare_threshold=None, **self._options)

    @contextmanager
    def use(self, *, patient: bool = False) -> Iterator[Connection]:
        """A `patient` one is for work that grows with the table, and waits as long as the server is there."""
        try:
            connection = self._take()
            connection.patience = None if patient else self._url.timeout
            try:
                yield connection
            except BaseException:
                connection.close()
                raise
            self._idle.append(connection)
        except psycopg.errors.UndefinedTable:
            raise Gone from None
        except psycopg.errors.InsufficientPrivilege as error:
            raise PermissionError(
                f"{self._url.shown} refused a request: {self._url.hide(error)}. "
                "Connect as the index's owner, or have an administrator GRANT this role what it lacks"
            ) from None
        except (psycopg.OperationalError, psycopg.InterfaceError) as error:
            raise self._url.unavailable(error) from None
        except psycopg.Error as error:
            raise OSError(f"{self._url.shown} refused a request: {self._url.hide(error)}") from None

    def close(self) -> None:
        while self._idle and self._pid == os.getpid():
            self._idle.pop().close()
