"""An index in Qdrant."""

from ....extras import require
from ..driver import Driver
from ..embedded import folder
from ..urls import Url


def connect(url: Url) -> Driver:
    for module in ("qdrant_client", "pybase64"):
        require(module, extra="qdrant")
    from .driver import Qdrant
    from .local import Local

    return Local(url) if folder(url) else Qdrant(url)
