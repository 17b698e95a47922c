"""An index in Milvus."""

from ....extras import require
from ..driver import Driver
from ..embedded import folder
from ..urls import Url


def connect(url: Url) -> Driver:
    for module in ("pymilvus", "pybase64"):
        require(module, extra="milvus")
    from .driver import Milvus
    from .lite import Lite

    return Lite(url) if folder(url) else Milvus(url)
