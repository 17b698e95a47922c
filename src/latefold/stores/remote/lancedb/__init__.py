"""An index in LanceDB."""

from ....core.extras import require
from ...protocol import Capabilities
from ..driver import Driver
from ..urls import Url


def capabilities(url: Url) -> Capabilities:
    """A relative path means another folder on each machine."""
    return Capabilities(cluster=url.place.startswith("/"))


def connect(url: Url) -> Driver:
    require("lancedb", extra="lancedb")
    from .driver import Lance

    return Lance(url)
