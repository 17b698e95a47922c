"""An index in Qdrant."""

from ....core.extras import require
from ...protocol import Capabilities
from ..driver import Driver
from ..urls import Url


def capabilities(url: Url) -> Capabilities:
    """A path is the embedded form, which admits one process."""
    return Capabilities(cluster=not url.place.startswith("/"))


def connect(url: Url) -> Driver:
    for module in ("qdrant_client", "pybase64"):
        require(module, extra="qdrant")
    from .driver import Qdrant

    return Qdrant(url)
