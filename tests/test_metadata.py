"""Dates in metadata and filters, and values that are refused."""

import operator
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from latefold import Index, readers

PARIS = timezone(timedelta(hours=1))
# In order. Each list is one instant.
INSTANTS = [
    [date(999, 1, 1), np.datetime64("0999")],
    [np.datetime64("2023-12-31T23:59"), datetime(2024, 1, 1, 0, 59, tzinfo=PARIS)],
    [
        *(date(2024, 1, 1), datetime(2024, 1, 1), datetime(2024, 1, 1, 1, tzinfo=PARIS)),
        *(np.datetime64("2024-01-01", unit) for unit in ("Y", "M", "D", "h", "s", "ms", "ns")),
        *(pd.Timestamp("2024-01-01"), pd.Timestamp("2023-12-31 19:00", tz="America/New_York")),
    ],
    [np.datetime64("2024-01-01T00:00:00.000000010"), pd.Timestamp("2024-01-01 00:00:00.00000001", tz=UTC)],
    [np.datetime64("2024-01-01T00:00:00.5"), datetime(2024, 1, 1, 0, 0, 0, 500_000, UTC)],
    [pd.Timestamp("2024-01-01 00:00:00.500000001")],
    [datetime(2024, 1, 1, 0, 0, 1)],
]


def stored(value):
    index = Index()
    index.add(["a"], np.ones((1, 1, 2)), metadata=[{"outer": {"inner": value}}])
    return index.get("a").metadata["outer"]["inner"]


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_instants_match_and_order_whatever_their_types(name):
    ranked = [(rank, value) for rank, same in enumerate(INSTANTS) for value in same]
    index, ids = Index(), list(map(str, range(len(ranked))))
    index.add(ids, np.ones((len(ids), 1, 2)), metadata=[{"at": value} for _, value in ranked])
    test = {"le": "$lte", "ge": "$gte"}.get(name, f"${name}")
    for rank, value in ranked:
        expected = [id for id in ids if getattr(operator, name)(ranked[int(id)][0], rank)]
        assert index.ids(where={"at": {test: value}}) == expected, value
    assert index.ids(where={"at": {"$in": np.array(["2024-01-01T00:00:01"], "M8[ns]")}}) == ids[-1:]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (date(2024, 1, 2), "2024-01-02"),
        (datetime(2024, 1, 2, 3, tzinfo=PARIS), "2024-01-02T02:00:00+00:00"),
        (time(3, 4), "03:04:00"),
        (np.array([["2024-01-02T03:04", "NaT"]], "M8[ns]"), [["2024-01-02T03:04:00", None]]),
        (np.array("2024-01-02", "M8[D]"), "2024-01-02"),
        (np.array([(1, "2024-01-02")], "i4,M8[ns]"), [[1, "2024-01-02T00:00:00"]]),
        (np.array([pd.NaT, date(2024, 1, 2)]), [None, "2024-01-02"]),
    ],
)
def test_dates_are_stored_as_iso_text(value, expected):
    assert stored(value) == expected


@pytest.mark.parametrize(
    "value",
    [
        *(timedelta(1), np.timedelta64(1, "ns"), np.array([1], "m8[ns]"), pd.Timedelta(1)),
        *(np.datetime64("12000"), np.datetime64("-0001"), datetime.min.replace(tzinfo=PARIS)),
        *(float("nan"), np.float32("inf"), b"x", {1}, Decimal(1), 1j, {2: 3}, [object()]),
    ],
)
def test_a_refused_value_names_its_key(value):
    with pytest.raises(ValueError, match=r"document 'a' .* the key 'outer\.inner'"):
        stored(value)
    with pytest.raises(ValueError, match="on 'at'"):
        Index().ids(where={"at": {"$in": [value]}})


@pytest.mark.parametrize("missing", [pd.NaT, np.datetime64("NaT", "s")])
def test_a_filter_may_not_have_nat(missing):
    with pytest.raises(ValueError, match="on 'at' has NaT"):
        Index().delete(where={"at": missing})


def test_parquet_spells_instants_as_python_does(tmp_path):
    at = datetime(2024, 1, 2, 3, 4, 5, 500_000, UTC)
    kinds = {"zoned": pa.timestamp("ms", "Asia/Tokyo"), "naive": pa.timestamp("ns")}
    columns = {name: pa.array([at], kind) for name, kind in kinds.items()}
    pq.write_table(
        pa.table({"text": ["a"], "days": [[at.date()]], **columns}), path := tmp_path / "a.parquet"
    )
    [record] = readers.read(path)
    assert [record.metadata[key] for key in ("zoned", "naive", "days")] == stored(
        [at, at.replace(tzinfo=None), [at.date()]]
    )
