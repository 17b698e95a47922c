"""Put off the maintenance that follows a write, if it fails."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.errors import DamagedIndexError


@contextmanager
def deferrable() -> Iterator[None]:
    """Log a failure instead of raising it: the write is committed, and must not be reported as lost."""
    try:
        yield
    except (OSError, DamagedIndexError) as error:
        logging.getLogger("latefold").warning(
            "latefold: maintenance is put off until the next write: %s", error
        )
