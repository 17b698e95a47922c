"""An index in Milvus."""

from ....core.extras import require
from ...protocol import Capabilities
from ..driver import Driver
from ..urls import Url


def capabilities(url: Url) -> Capabilities:
    """A path is Milvus Lite, which admits one process."""
    return Capabilities(cluster=not url.place.startswith("/"))


def connect(url: Url) -> Driver:
    for module in ("pymilvus", "pybase64"):
        require(module, extra="milvus")
    from .driver import Milvus

    return Milvus(url)
