"""PostgreSQL with pgvector, through psycopg."""

from ....core.extras import require
from ...protocol import Capabilities
from ..driver import Driver
from ..urls import Url


def capabilities(url: Url) -> Capabilities:
    return Capabilities(cluster=True)


def connect(url: Url) -> Driver:
    for module in ("psycopg", "psycopg_pool"):
        require(module, extra="pgvector")
    from .driver import Pgvector

    return Pgvector(url)
