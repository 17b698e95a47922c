"""What a row's key and blobs hold."""

import json
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from ...core.batches import Batch, split_headings
from ...core.documents import Hit, Metadata, Passage
from ...core.errors import SYMPTOMS, damage_in, damaged, read_json
from ...training.strata import TYPICAL_STRATUM
from .driver import Row
from .terms import FIRST, id_term, metadata_terms, stratum_term

DOCUMENT = 24  # digits with which a key begins, the same for all of a document's passages
_VERSION_BYTES = 8  # a label begins with a hash of the document, which exposes rows of other versions


class Label(NamedTuple):
    """A document's header, stored with its first passage. Its other passages store only `version`."""

    id: str
    passages: int
    tokens: int
    metadata: Metadata
    version: bytes

    @classmethod
    def read(cls, label: bytes) -> "Label":
        try:
            id, passages, tokens, metadata = fields = read_json(
                label[_VERSION_BYTES:].decode(errors="surrogatepass")
            )
        except SYMPTOMS as error:
            raise damaged("a row's label", error) from error
        if list(map(type, fields)) != [str, int, int, dict] or not 1 <= passages <= tokens < 1 << 48:
            raise damaged("a row's label", "it does not describe a document")
        return cls(id, passages, tokens, metadata, label[:_VERSION_BYTES])

    def stored(self) -> bytes:
        return self.version + _utf8(json.dumps(self[:4], ensure_ascii=False))

    def owns(self, key: str, label: bytes) -> bool:
        """Whether the row with this key and label is of this version of the document."""
        return passage_of(key) < self.passages and label[:_VERSION_BYTES] == self.version

    def hit(self, key: str, content: bytes, score: float) -> Hit:
        """The hit for one of its rows, from that row's text field."""
        _, text, _, headings = read_content(content)
        return Hit(self.id, score, self.metadata, text, passage_of(key), headings)

    def keys(self) -> list[str]:
        return [key_of(self.id, passage) for passage in range(self.passages)]


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def key_of(id: str, passage: int = 0) -> str:
    return f"{blake2b(_utf8(id), digest_size=12).hexdigest()}{passage:08x}"


def first_key(key: str) -> str:
    return key[:DOCUMENT] + "00000000"


def passage_of(key: str) -> int:
    return int(key[DOCUMENT:], 16)


def _content(text: str | None, attachment: bytes, headings: str) -> bytes:
    """A row's text field. Each part is left out if there is none.

    It holds "a", a length and the attachment; "h", a length and the headings; then "t" and the text.
    """
    parts = (b"a", attachment), (b"h", _utf8(headings))
    head = b"".join(marker + len(part).to_bytes(4, "little") + part for marker, part in parts if part)
    return head if text is None else head + b"t" + _utf8(text)


def read_content(content: bytes, vectors: np.ndarray | None = None) -> Passage:
    parts, at = [], 0
    for marker in (b"a", b"h"):
        start = at + 5
        at = (
            start + int.from_bytes(content[at + 1 : start], "little")
            if content[at : at + 1] == marker
            else at
        )
        parts.append(content[start:at])
    if at > len(content) or content[at : at + 1] not in b"t":
        raise damaged("a row's text", "it is cut short, or has no marker")
    with damage_in("a row's text"):
        text = content[at + 1 :].decode(errors="surrogatepass") if len(content) > at else None
        return Passage(vectors, text, parts[0], split_headings(parts[1].decode(errors="surrogatepass")))


def stored_record(record: np.ndarray, tokens: int) -> bytes:
    return tokens.to_bytes(4, "little") + record.tobytes()


def read_records(stored: Sequence[bytes], start: int = 0) -> tuple[list[np.ndarray], list[int]]:
    """The codec's records and their token counts, from byte `start` on. The codec checks that they agree."""
    end = start + 4
    if min(map(len, stored), default=end) < end:
        raise damaged("a stored passage", "it is cut short")
    counts = np.frombuffer(b"".join([each[start:end] for each in stored]), "<u4")
    return [np.frombuffer(each, np.uint8, -1, end) for each in stored], counts.tolist()


def row_terms(label: Label) -> tuple[list[int], list[int]]:
    """The terms of a document's first passage, and the terms of each later one."""
    terms = [id_term(label.id), *metadata_terms(label.metadata)]
    return [FIRST, *terms], terms


def with_stratum(terms: list[int], stratum: int) -> list[int]:
    return terms if stratum == TYPICAL_STRATUM else [*terms, stratum_term(int(stratum))]


def _version(metadata: str, texts: list[str | None], records: list[np.ndarray]) -> bytes:
    """Hash text in place of its tokens, so that workers whose models round differently agree."""
    digest = blake2b(json.dumps([metadata, texts]).encode(), digest_size=_VERSION_BYTES)
    for text, record in zip(texts, records, strict=True):
        if text is None and len(texts) > 1:
            digest.update(record.data)
    return digest.digest()


def document_rows(
    batch: Batch, strata: np.ndarray, vectors: np.ndarray, records: list[np.ndarray], coarse: list[bytes]
) -> list[Row]:
    """The rows to write. A document's first passage comes last, because it makes the document visible."""
    fields, lengths, rows = batch.fields, batch.sets.lengths.tolist(), []
    stop = len(lengths)
    for start in reversed([row for row, passage in enumerate(fields.passages) if not passage]):
        metadata = fields.metadata[start]
        version = _version(metadata, fields.texts[start:stop], records[start:stop])
        label = Label(
            fields.ids[start], stop - start, sum(lengths[start:stop]), json.loads(metadata), version
        )
        first, other = row_terms(label)
        for row in range(start, stop):
            rows.append(
                Row(
                    key_of(label.id, row - start),
                    with_stratum(other if row > start else first, strata[row]),
                    vectors[row],
                    stored_record(records[row], lengths[row]),
                    version if row > start else label.stored(),
                    _content(fields.texts[row], fields.attachments[row], fields.headings[row]),
                    coarse[row],
                )
            )
        stop = start
    return rows[::-1]
