"""The limit on how far a gzipped file or a zip container, such as a .docx, may unpack."""

import gzip
import io
import zipfile
from pathlib import Path
from typing import BinaryIO, cast

MAX_UNPACKED = 256 << 20
MAX_RATIO = 100  # a large collection may pass that size, but text never packs this well

_BLOCK = 1 << 20


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_bytes(path: Path) -> BinaryIO:
    """Open a file, and gunzip it if its name says so."""
    if not is_gzipped(path):
        return path.open("rb")
    # The size in gzip's trailer wraps at 4 GiB and covers only the last member, so it has to be counted.
    with gzip.open(path) as file:
        while file.read(_BLOCK):
            _check(path, file.tell())
    return cast(BinaryIO, gzip.open(path))


def read_bytes(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read()


def read_head(path: Path, size: int) -> bytes:
    with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
        return file.read(size)


def open_seekable(path: Path) -> BinaryIO:
    """`open_bytes`, for a format that is read out of order. Seeking back in gzip would start again."""
    return io.BytesIO(read_bytes(path)) if is_gzipped(path) else path.open("rb")


def check_size(path: Path) -> None:
    """Refuse a zip container that unpacks too far, by its directory. Any other file passes."""
    with open_seekable(path) as file:
        try:
            if zipfile.is_zipfile(file):
                with zipfile.ZipFile(file) as archive:
                    _check(path, sum(member.file_size for member in archive.infolist()))
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
            raise ValueError("the file is damaged; download or export it again") from error


def _check(path: Path, unpacked: int) -> None:
    if unpacked > MAX_UNPACKED and unpacked > MAX_RATIO * path.stat().st_size:
        raise ValueError(
            f"it unpacks past the limit of {MAX_UNPACKED >> 20} MiB, and to over {MAX_RATIO} times its size; "
            "split it into smaller files"
        )
