"""What an index keeps beside a page's vectors, so that showing a hit never needs the original file."""

import hashlib
import io
import struct
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.documents import Document

if TYPE_CHECKING:
    from PIL.Image import Image

THUMBNAIL_SIDE = 384

_MAGIC = b"lfpage1\0"
_HEAD = struct.Struct("<8s16sHH")


def digest(page: "Image") -> bytes:
    return hashlib.blake2b(repr(page.size).encode() + page.tobytes(), digest_size=16).digest()


class Preview(NamedTuple):
    """Stored as its passage's attachment: the head, the grid in 32-bit numbers, and the thumbnail."""

    digest: bytes  # of the page's pixels, to tell whether it has changed
    grid: np.ndarray  # (rows, columns): the position, among the stored vectors, of each patch's
    thumbnail: bytes  # JPEG

    @classmethod
    def make(cls, page: "Image", grid: np.ndarray) -> "Preview":
        small, file = page.copy(), io.BytesIO()
        small.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        small.save(file, "JPEG", quality=70, optimize=True)
        return cls(digest(page), grid, file.getvalue())

    def pack(self) -> bytes:
        head = _HEAD.pack(_MAGIC, self.digest, *self.grid.shape)
        return head + self.grid.astype("<u4").tobytes() + self.thumbnail

    @classmethod
    def of(cls, document: Document | None) -> "Preview | None":
        """None unless the document is a page."""
        data = document.passages[0].attachment if document else None
        if not data or not data.startswith(_MAGIC):
            return None
        _, digest, rows, columns = _HEAD.unpack_from(data)
        grid = np.frombuffer(data, "<u4", rows * columns, _HEAD.size).reshape(rows, columns)
        return cls(digest, grid, data[_HEAD.size + grid.nbytes :])

    def heatmap(self, query: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """How far each patch stands above the page's median for any query token, scaled to a peak of 1."""
        scores = (vectors @ query.T)[self.grid]
        heat = (scores - np.median(scores, axis=(0, 1))).max(axis=2).clip(0)
        return (heat / (heat.max() or 1)).astype(np.float32)
