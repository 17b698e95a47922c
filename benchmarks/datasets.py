"""Load a test collection by its source, making and caching its vectors on first use.

A source is one of:

    vectors.npz   ready vectors: `tokens`, `offsets`, `document_ids`, `queries` (zero-padded), `query_ids`
    some/folder   BEIR's layout, embedded with ColBERTv2 unless a vectors.py beside it has it ready
    scifact       a folder of that name in ../shared/data

and may end in:

    :cone         every token squeezed into a narrow cone (mean cosine 0.95), as in recent ColBERT models
    :e5           e5-small-v2's token output, width 384, for the first 2,500 documents (cut at 128 tokens)
                  and the first 200 queries
    :e5-128       the same, projected to width 128
    :int8         embedded here even where vectors are ready; likewise :float32
    :40000        the first 40,000 documents, or any other number, and up to 300 judged queries; embedded in
                  float16 shards, which every number shares
    :tiny         the first 300 documents and 20 queries, to try a benchmark out

`python -m benchmarks.datasets SOURCE...` fills the cache ($LATEFOLD_BENCH_CACHE, or
~/.cache/latefold-bench), exact scores included.
"""

import argparse
import gzip
import hashlib
import json
import runpy
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from latefold import models
from latefold.readers.qrels import read_qrels

from .collection import CACHE, Collection, Qrels, cached, split
from .shards import Shards, cut

__all__ = ["CACHE", "Collection", "load", "shards", "size", "texts"]

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"

T = TypeVar("T")
Sets = dict[str, np.ndarray]


def _locate(source: str | Path) -> tuple[Path, str]:
    base, _, variant = str(source).rpartition(":")
    if variant not in VARIANTS and not (base and variant.isdecimal()):
        base, variant = str(source), ""
    path = next((p.resolve() for p in (Path(base), SHARED / base) if p.exists()), None)
    if path is None:
        raise ValueError(
            f"no collection at {base!r}: give a BEIR-layout folder or an .npz of vectors, "
            f"which may end in a number, as in :40000, or in one of :{' :'.join(VARIANTS)}"
        )
    return path, variant


def texts(source: str | Path) -> tuple[dict[str, str], dict[str, str]]:
    """The text of a BEIR-layout source's documents and queries, by id."""
    return _texts(_locate(source)[0])


def load(source: str | Path) -> Collection:
    """The collection that `source` names, as described at the top of this module."""
    path, variant = _locate(source)
    name = f"{path.stem}:{variant}" if variant else path.stem

    def make(folder: Path) -> None:
        read = partial(_head, count=int(variant)) if variant.isdecimal() else VARIANTS.get(variant, _vectors)
        documents, queries = read(path)
        held = {
            query: {id_: grade for id_, grade in grades.items() if id_ in documents}
            for query, grades in _qrels(path).items()
            if query in queries
        }
        Collection.write(folder, name, documents, queries, {q: g for q, g in held.items() if g})

    return Collection(cached(CACHE / "collections" / f"{name.replace(':', '-')}-{_digest(path)}", make))


def _shard_folder(path: Path) -> Path:
    return CACHE / "shards" / f"{path.stem}-{_digest(path)}"


def size(source: str | Path) -> int:
    """The number of documents in a BEIR-layout source."""
    file = _shard_folder(_locate(source)[0]) / "size.txt"
    return int(cached(file, lambda path: path.write_text(str(len(texts(source)[0])))).read_text())


def shards(source: str | Path, count: int) -> Shards:
    """The first `count` documents of a BEIR-layout source, to stream. Embeds the shards that are missing."""
    total = size(source)
    found = Shards(_shard_folder(_locate(source)[0]), total, min(count, total))
    if not found.ready:
        documents, queries = texts(source)
        found.embed(models.load(models.DEFAULT_MODEL), list(documents.values()), list(queries.values()))
    return found


def _digest(path: Path) -> str:
    """Of the contents, so that neither an edited source nor one of the same name meets a stale cache."""
    files = [path] if path.is_file() else [_jsonl(path, "corpus"), _jsonl(path, "queries")]
    digest = hashlib.sha256()
    for file in [*files, *path.glob("qrels/test.tsv")]:
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:10]


def _jsonl(folder: Path, kind: str) -> Path:
    for file in (folder / f"{kind}.jsonl", folder / f"{kind}.jsonl.gz"):
        if file.is_file():
            return file
    raise ValueError(f"{folder} has no {kind}.jsonl or {kind}.jsonl.gz: give a folder in BEIR's layout")


def _qrels(folder: Path) -> Qrels:
    file = folder / "qrels" / "test.tsv"
    return read_qrels(file) if file.exists() else {}


def _texts(folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Documents that are not empty, and the test queries (BEIR keeps every split's in one file)."""

    def read(file: Path) -> dict[str, str]:
        with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8-sig") as lines:
            rows = [json.loads(line) for line in lines if line.strip()]
        texts = {str(row["_id"]): f"{row.get('title') or ''} {row['text']}".strip() for row in rows}
        return {id_: text for id_, text in texts.items() if text}

    judged = _qrels(folder)
    queries = {
        id_: text for id_, text in read(_jsonl(folder, "queries")).items() if not judged or id_ in judged
    }
    return read(_jsonl(folder, "corpus")), queries


def _first(items: dict[str, T], count: int) -> dict[str, T]:
    return dict(islice(items.items(), count))


def _unit(tokens: np.ndarray) -> np.ndarray:
    return tokens / np.linalg.norm(tokens, axis=1, keepdims=True)


def _vectors(path: Path) -> tuple[Sets, Sets]:
    if path.is_file():
        return _unpack(np.load(path))
    loader = path.with_name("vectors.py")
    if loader.is_file() and (path / "colbertv2").is_dir():
        return _unpack(runpy.run_path(str(loader))["load"](path.name))
    return _colbert(path)


def _unpack(arrays: Mapping[str, np.ndarray]) -> tuple[Sets, Sets]:
    documents = split(arrays["tokens"], arrays["offsets"])
    queries = [query[query.any(axis=1)] for query in arrays["queries"]]
    return (
        dict(zip(map(str, arrays["document_ids"]), documents, strict=True)),
        dict(zip(map(str, arrays["query_ids"]), queries, strict=True)),
    )


def _embed(encode: Callable, texts: dict[str, str], **options: object) -> Sets:
    tensors = encode(list(texts.values()), show_progress_bar=True, **options)
    return {id_: _unit(t.float().cpu().numpy()) for id_, t in zip(texts, tensors, strict=True)}


def _colbert(folder: Path, runtime: str | None = None) -> tuple[Sets, Sets]:
    """Documents are cut at 300 tokens, as in the published BEIR figures, and so are queries."""
    model = models.load(models.DEFAULT_MODEL, runtime=runtime)
    documents, queries = _texts(folder)
    (vectors,) = model.stream([cut(model, documents.values())], None)
    asked = model.queries(cut(model, queries.values()))
    return dict(zip(documents, vectors, strict=True)), dict(zip(queries, asked, strict=True))


def _head(folder: Path, count: int) -> tuple[Sets, Sets]:
    vectors, (documents, queries) = shards(folder, count), _texts(folder)
    asked = dict(zip(queries, vectors.queries(), strict=True))
    return dict(zip(islice(documents, count), vectors, strict=True)), _first(
        asked, 300 if _qrels(folder) else None
    )


def _e5(folder: Path) -> tuple[Sets, Sets]:
    from sentence_transformers import SentenceTransformer

    documents, queries = _texts(folder)
    model = SentenceTransformer("intfloat/e5-small-v2")
    model.max_seq_length = 128
    return (
        _embed(model.encode, _first(documents, 2500), prompt="passage: ", output_value="token_embeddings"),
        _embed(model.encode, _first(queries, 200), prompt="query: ", output_value="token_embeddings"),
    )


def _mapped(data: Collection, change: Callable[[np.ndarray], np.ndarray]) -> tuple[Sets, Sets]:
    return (
        dict(zip(data.ids, map(change, data.documents), strict=True)),
        dict(zip(data.query_ids, map(change, data.queries), strict=True)),
    )


def _e5_128(folder: Path) -> tuple[Sets, Sets]:
    data = load(f"{folder}:e5")
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((data.dim, 128)))[0].astype(np.float32)
    return _mapped(data, lambda tokens: _unit(tokens @ basis))


def _cone(path: Path) -> tuple[Sets, Sets]:
    data = load(path)
    axis = _unit(np.random.default_rng(0).standard_normal((1, data.dim), np.float32))
    return _mapped(data, lambda tokens: _unit(0.26 * tokens + axis))


def _tiny(path: Path) -> tuple[Sets, Sets]:
    documents, queries = _mapped(load(path), np.asarray)
    return _first(documents, 300), _first(queries, 20)


VARIANTS = {"cone": _cone, "e5": _e5, "e5-128": _e5_128, "tiny": _tiny}
VARIANTS |= {"int8": _colbert, "float32": partial(_colbert, runtime="onnx-float32")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="+", metavar="SOURCE")
    for source in parser.parse_args().sources:
        try:
            data = load(source)
        except ValueError as error:
            parser.error(str(error))
        queries, documents = data.exact_scores.shape
        print(f"{data.name}: {documents:,} documents, {len(data.tokens):,} tokens, {queries:,} queries")


if __name__ == "__main__":
    main()
