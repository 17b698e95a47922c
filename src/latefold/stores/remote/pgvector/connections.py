"""Pooled connections to PostgreSQL, with time limits, and with errors that hold no password."""

import logging
import math
import os
import re
import selectors
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

from ..driver import Gone
from ..urls import Url

_MAX_CONNECTIONS = 100  # PostgreSQL's own default limit
_GRACE = 0.25  # seconds to wait for the pool before asking why it has no connection
# libpq gives no SQLSTATE for a failure to connect, so the lasting ones are known by their words.
_NO_DATABASE = re.compile('database ".*" does not exist')
_NO_LOGIN = re.compile(
    r'role ".*" (does not exist|is not permitted to log in)|authentication failed|no password supplied'
    r"|no pg_hba\.conf entry|pg_hba\.conf rejects|permission denied for database"
)

# A pool logs its failures, secrets included. We raise our own, so drop the records about our pools.
logging.getLogger("psycopg.pool").addFilter(lambda record: not re.search("[<']latefold", record.getMessage()))


class Connection(psycopg.Connection[Any]):
    deadline: float | None = None  # seconds for each request

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """Enforce the deadline in the client, since a frozen server would not."""
        start = time.monotonic()
        try:
            return super().wait(gen, interval, timeout or self.deadline)
        except Exception:
            if self.deadline is None or time.monotonic() - start < self.deadline:
                raise
            self.close()
            raise psycopg.OperationalError(f"no answer in {self.deadline:g} s") from None

    def was_dropped(self) -> bool:
        """An idle connection has data to read only if the server has closed it. This takes no round trip."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.fileno(), selectors.EVENT_READ)
            return bool(selector.select(0))


class Connections:
    def __init__(self, url: Url) -> None:
        self._url = url
        self._pools: dict[int, ConnectionPool[Connection]] = {}  # by process, since a fork must not share one
        self.close = weakref.finalize(self, _close, self._pools)  # an open pool would delay Python's exit
        try:
            self._options: dict[str, Any] = {
                "connect_timeout": math.ceil(url.timeout),
                "keepalives_idle": math.ceil(url.timeout),
                "fallback_application_name": "latefold",
                "autocommit": True,
                "prepare_threshold": None,
                **conninfo_to_dict(url.rest),
            }
        except psycopg.Error as error:
            raise ValueError(f"{url.shown} is not a valid PostgreSQL URL: {url.hide(error)}") from None

    def _pool(self) -> ConnectionPool[Connection]:
        if (pid := os.getpid()) not in self._pools:
            pool = ConnectionPool(
                connection_class=Connection,
                kwargs=self._options,
                name="latefold",
                min_size=0,
                max_size=_MAX_CONNECTIONS,
                timeout=self._url.timeout,
                reconnect_timeout=0,
                open=False,
            )
            self._pools.setdefault(pid, pool)
        self._pools[pid].open()
        return self._pools[pid]

    def _try_connecting(self) -> None:
        """The pool connects in the background and hides its errors. This raises the reason at once."""
        try:
            Connection.connect(**self._options).close()
        except psycopg.OperationalError as error:
            refused = f"{self._url.shown} refused the connection ({self._url.hide(error)})"
            if _NO_DATABASE.search(str(error)):
                raise ValueError(f"{refused}: create the database, or correct its name in the URL") from None
            if _NO_LOGIN.search(str(error)):
                raise PermissionError(f"{refused}: check the role, its password and its access") from None
            raise

    def _take(self, pool: ConnectionPool[Connection]) -> Connection:
        while True:
            try:
                connection = pool.getconn(_GRACE)
            except PoolTimeout:
                self._try_connecting()
                connection = pool.getconn()
            if not connection.was_dropped():  # the pool's own `check` sleeps between dropped connections
                return connection
            connection.close()
            pool.putconn(connection)

    @contextmanager
    def use(self, *, timed: bool = True) -> Iterator[Connection]:
        """Lend a connection. Work that grows with the table is not `timed`."""
        try:
            connection = self._take(pool := self._pool())
            connection.deadline = self._url.timeout if timed else None
            try:
                yield connection
            finally:
                pool.putconn(connection)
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


def _close(pools: dict[int, ConnectionPool[Connection]]) -> None:
    if pool := pools.get(os.getpid()):
        pool.close(timeout=0)
