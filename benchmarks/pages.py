"""Recall, speed and the cost of pooling on real patch vectors, on one thread: `python -m benchmarks.pages`.

Pages are drawn from a collection's texts, in varied layouts with charts. dinov2-small sees each at 448 x 448,
as ColPali does, and its 1,025 vectors are projected to width 128. It reads no text, so a query is a picture:
a piece of a page, cut off the patch grid and encoded alone, which makes 26 vectors.
"""

import argparse
import functools
import textwrap
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from threadpoolctl import threadpool_limits

import latefold
from latefold import readers
from latefold.ingest.pooling import FACTORS, pool

from .collection import CACHE, cached
from .datasets import SHARED
from .measure import table

SIDE, PIECE, SHARD, QUERIES, K = 448, 70, 50, 100, 10


def draw(texts: list[str], number: int) -> Image.Image:
    random = np.random.default_rng(number)
    page = Image.new("RGB", (2 * SIDE, 2 * SIDE), "white")
    pen, columns, size = ImageDraw.Draw(page), random.integers(1, 4), int(random.integers(15, 27))
    font, width = ImageFont.load_default(size), (2 * SIDE - 80) // columns
    color = tuple(random.integers(0, 200, 3).tolist())
    pen.text((40, 30), texts[number][:48], color, ImageFont.load_default(34))
    for left in range(40, 40 + columns * width, width):
        top = 100
        while top < 2 * SIDE - 200:
            if random.random() < 0.25:
                step = (width - 30) // int(random.integers(3, 12))
                for x in range(left, left + width - 30 - step, step):
                    pen.rectangle((x, top + random.integers(120), x + step * 3 // 4, top + 130), color)
                top += 160
            else:
                lines = textwrap.wrap(texts[random.integers(len(texts))], int(1.85 * width / size))
                for line in lines[: min(random.integers(3, 12), (2 * SIDE - 40 - top) // (size + 5))]:
                    pen.text((left, top), line, "black", font)
                    top += size + 5
                top += size
    return page.reduce(2)


def piece(page: Image.Image, number: int) -> Image.Image:
    """A piece with ink on it."""
    corners = np.random.default_rng(number).integers(SIDE - PIECE, size=(3, 2)).tolist()
    return max((page.crop((x, y, x + PIECE, y + PIECE)) for x, y in corners), key=np.std)


@functools.cache
def dino():
    import torch
    from transformers import AutoModel

    native = torch.cpu._is_avx512_bf16_supported()
    return AutoModel.from_pretrained("facebook/dinov2-small", dtype="bfloat16" if native else "float32")


def encode(image: Image.Image) -> np.ndarray:
    import torch

    pixels = (np.asarray(image) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.inference_mode():
        hidden = dino()(torch.tensor(pixels, dtype=dino().dtype).permute(2, 0, 1)[None]).last_hidden_state
    projection = np.linalg.qr(np.random.default_rng(0).standard_normal((384, 128)))[0]
    vectors = hidden[0].float().numpy() @ projection
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)


def load(corpus: Path, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Pages, and a piece of each. They are cached a few at a time, so a stopped run loses little."""
    texts = [" ".join(record.text.split()) for record in islice(readers.read(corpus), 5000)]

    def make(first: int, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        pages = {number: draw(texts, number) for number in range(first, first + SHARD)}
        np.save(folder / "pages.npy", [encode(page) for page in pages.values()])
        np.save(folder / "pieces.npy", [encode(piece(page, number)) for number, page in pages.items()])

    folders = [
        cached(CACHE / "pages" / f"{corpus.parent.name}-{first}", functools.partial(make, first))
        for first in range(0, count, SHARD)
    ]
    pages, pieces = (
        np.concatenate([np.load(folder / name) for folder in folders], dtype=np.float32)[:count]
        for name in ("pages.npy", "pieces.npy")
    )
    return pages, pieces


def spliced(pages: np.ndarray, count: int) -> np.ndarray:
    """These pages, and then synthetic ones up to `count`: a band of patches from each of four of them."""
    bands = np.minimum(np.arange(pages.shape[1]) // 256, 3)
    sources = np.random.default_rng(0).integers(len(pages), size=(count - len(pages), 4))
    return np.concatenate([pages, pages[sources[:, bands], np.arange(len(bands))]])


def exact(queries: np.ndarray, pages: list[np.ndarray]) -> np.ndarray:
    """(queries, pages) of MaxSim, in NumPy."""
    flat = queries.reshape(-1, queries.shape[2])
    return np.transpose([(flat @ page.T).max(axis=1).reshape(len(queries), -1).sum(axis=1) for page in pages])


def recall(found: np.ndarray, scores: np.ndarray) -> str:
    """A page that ties with the last of the best counts as one of them."""
    return f"{np.mean(np.take_along_axis(scores, found, 1) >= np.sort(scores)[:, [-K]] - 1e-5):.3f}"


def timed(work: Callable[[Any], Any], items: np.ndarray) -> tuple[list[Any], str]:
    """Results, and the CPU's milliseconds for each, which other programs disturb less than the clock's."""
    work(items[0])
    start, results = time.process_time(), list(map(work, items))
    return results, f"{(time.process_time() - start) / len(items) * 1e3:.1f}"


def row(pages: np.ndarray, queries: np.ndarray, factor: int, whole: np.ndarray) -> list[object]:
    stored, pooling = timed(lambda page: pool(page, factor)[0], pages)
    scores = whole if factor == 1 else exact(queries, stored)
    with latefold.Index(threads=1) as index:
        index.add(list(map(str, range(len(pages)))), stored)

        def search(**options: float) -> tuple[np.ndarray, str]:
            results, ms = timed(lambda query: index.search(query, K, **options), queries)
            return np.array([[int(hit.id) for hit in hits] for hits in results]), ms

        default, *others = search(), search(recall=0.99), search(recall=1.0)
        size = index.info()["bytes"] / len(pages)
    return [
        factor,
        f"{np.mean(list(map(len, stored))):,.0f}",
        f"{size / 1e3:.0f}",
        *(f"{recall(found, scores)} in {ms} ms" for found, ms in (default, *others)),
        timed(lambda query: exact(query[None], stored), queries[:3])[1],
        recall(default[0], whole),
        pooling,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path, default=SHARED / "scifact" / "corpus.jsonl.gz")
    parser.add_argument("--pages", type=int, default=150)
    parser.add_argument("--splice", type=int, metavar="N", help="splice the pages to make this many")
    parser.add_argument("--pool", type=int, nargs="+", choices=FACTORS, default=FACTORS)
    args = parser.parse_args()
    pages, pieces = load(args.corpus.resolve(), args.pages)
    pages = spliced(pages, args.splice) if args.splice else pages
    with threadpool_limits(1):
        whole = exact(pieces[:QUERIES], list(pages))
        rows = [row(pages, pieces[:QUERIES], factor, whole) for factor in args.pool]
    header = ["Pool", "Vectors a page", "kB a page", "Default recall", "recall=0.99", "recall=1", "NumPy, ms"]
    header += ["Unpooled top 10 found", "Pooling, ms a page"]
    print(table(f"{len(pages):,} pages", header, rows))


if __name__ == "__main__":
    main()
