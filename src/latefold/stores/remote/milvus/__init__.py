"""An index in Milvus."""

from ....core.extras import require
from ...protocol import Capabilities
from ..driver import Driver
from ..embedded import folder
from ..urls import Url


def capabilities(url: Url) -> Capabilities:
    """A path is Milvus Lite, which admits one process."""
    return Capabilities(cluster=not url.place.startswith("/"))


def connect(url: Url) -> Driver:
    for module in ("pymilvus", "pybase64"):
        require(module, extra="milvus")
    from .driver import Milvus
    from .lite import Lite

    return Lite(url) if folder(url) else Milvus(url)
