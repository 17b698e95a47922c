"""The collection that holds an index's state and the blobs that are too large for one entity.

Milvus has no conditional write, so writers agree on each revision by Disk Paxos (Gafni and Lamport, 2003):
each writes only its own ballot, then reads everyone's. A writer that dies holds nobody up.
"""

import json
import random
import secrets
import time
from contextlib import suppress
from typing import Any

from pybase64 import b64decode, b64encode
from pymilvus import DataType, FieldSchema

from .. import revisions
from ..driver import Gone
from ..limits import cut
from .client import KEY, MAX_VARCHAR, VECTOR, Client, among

_PIECES = 256  # of a blob in one request: 16 MiB


class StateCollection:
    """A row's `kind` is "decided" or "ballot", with a revision as its `number`; or it is a generation's name,
    and the row is one of the `number` pieces of a blob. The blob with that same name is its trained state.
    """

    def __init__(self, client: Client) -> None:
        self._client, self.name, self._owned = client, f"{client.url.table}_state", False

    def _create(self) -> None:
        fields = [
            FieldSchema("kind", DataType.VARCHAR, max_length=16),
            FieldSchema("number", DataType.INT64),
            FieldSchema("value", DataType.VARCHAR, max_length=MAX_VARCHAR),
        ]
        self._client.create(self.name, fields, size=2, shards=1)  # every collection must have a vector

    def _put(self, kind: str, number: int, values: dict[str, str]) -> None:
        shared = {VECTOR: [1.0, 0.0], "kind": kind, "number": number}
        self._client.call(
            "upsert", self.name, [{KEY: key, "value": v, **shared} for key, v in values.items()]
        )

    def _rows(self, expression: str, *, strong: bool = True) -> list[dict[str, Any]]:
        fields = ["kind", "number", "value"]
        return self._client.read("query", self.name, strong=strong, filter=expression, output_fields=fields)

    def _delete(self, expression: str) -> None:
        self._client.read("delete", self.name, strong=True, filter=expression)

    def latest(self, *, strong: bool = True) -> revisions.Entry | None:
        if not self._owned:
            if (owned := self._client.owns(self.name)) is False:
                raise self._client.url.name_taken(f"collection {self.name!r}")
            self._owned = bool(owned)
        with suppress(Gone):
            if self._owned and (rows := self._rows('kind == "decided"', strong=strong)):
                row = max(rows, key=lambda row: row["number"])
                return revisions.Entry(row["number"], *row["value"].split(" ", 1))
        self._owned = False
        return None

    def propose(self, entry: revisions.Entry) -> None:
        """Return once this revision is decided, for this entry or another."""
        if entry.revision == 1:
            self._create()
        revision, deadline = entry.revision, time.monotonic() + self._client.url.timeout
        value = self._agree(revision, f"{entry.writers} {entry.state}", deadline)
        if value is not None:
            self._put("decided", revision, {f"decided/{revision}": value})
            # Whoever still votes on what this deletes will read the row above instead.
            old = (
                f'(kind == "decided" and number < {revision}) or (kind == "ballot" and number <= {revision})'
            )
            self._delete(old)

    def _agree(self, revision: int, own: str, deadline: float) -> str | None:
        """The value that is chosen, or None if someone has already recorded it."""
        me, rounds = secrets.token_hex(8), 0
        accepted: tuple[str, str] = ("", "")  # the last ballot on which this writer voted, and its value
        while time.monotonic() < deadline:
            ballot = f"{rounds + 1:08d}{me}"
            for voting in (False, True):
                self._put("ballot", revision, {f"ballot/{me}": " ".join([ballot, *accepted])})
                rows = self._rows(f'kind in ["decided", "ballot"] and number >= {revision}')
                if any(row["kind"] == "decided" for row in rows):
                    return None
                ballots = [row["value"].split(" ", 2) for row in rows]
                if (highest := max(each[0] for each in ballots)) > ballot:
                    break
                if voting:
                    return accepted[1]
                accepted = ballot, max(ballots, key=lambda each: each[1])[2] or own
            rounds = int(highest[:8])
            time.sleep(random.uniform(0, min(0.02 * 2 ** min(rounds, 8), 2)))
        raise self._client.url.unavailable("too many writers are changing the index at once")

    def put_blob(self, generation: str, name: str, blob: bytes) -> None:
        self._create()
        pieces = cut(b64encode(blob).decode(), MAX_VARCHAR) or [""]
        for first in range(0, len(pieces), _PIECES):
            some = enumerate(pieces[first : first + _PIECES], first)
            self._put(generation, len(pieces), {f"{name}/{number}": piece for number, piece in some})

    def blob(self, name: str, *, strong: bool = False) -> bytes:
        rows = self._rows(among([f"{name}/0"]), strong=strong)
        keys = [f"{name}/{number}" for number in range(rows[0]["number"] if rows else 0)]
        rows = [
            *rows,
            *(row for some in cut(keys[1:], _PIECES) for row in self._rows(among(some), strong=strong)),
        ]
        pieces = {row[KEY]: row["value"] for row in rows}
        if not keys or len(pieces) < len(keys):
            raise Gone(name)
        return b64decode("".join(pieces[key] for key in keys))

    def drop_blobs(self, prefix: str) -> None:
        """Remove the blob with this name, and those whose names go on from it with a slash."""
        if self._client.owns(self.name):
            self._delete(f"{KEY} like {json.dumps(f'{prefix}/%')}")
