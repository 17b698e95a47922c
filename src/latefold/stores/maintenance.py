"""What if the maintenance that follows a write cannot be done."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.errors import DamagedIndexError


@contextmanager
def deferrable() -> Iterator[None]:
    """The write itself is safe, and must not be reported as lost."""
    try:
        yield
    except (OSError, DamagedIndexError) as error:
        logging.getLogger("latefold").warning(
            "latefold: maintenance is put off until the next write: %s", error
        )
