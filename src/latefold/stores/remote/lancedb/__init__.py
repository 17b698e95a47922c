"""An index in LanceDB."""

from ....extras import require
from ..driver import Driver
from ..urls import Url


def connect(url: Url) -> Driver:
    require("lancedb", extra="lancedb")
    from .driver import Lance

    return Lance(url)
