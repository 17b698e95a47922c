"""An index in Qdrant."""

from ....extras import require
from ..driver import Driver
from ..embedded import folder
from ..urls import Url


def connect(url: Url) -> Driver:
    require("qdrant_client", extra="qdrant")
    from .driver import Qdrant
    from .local import Local

    return Local(url) if folder(url) else Qdrant(url)
