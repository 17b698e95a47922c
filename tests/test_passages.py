import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latefold.core.text import is_blank
from latefold.ingest.splitting import split


def window(room):
    """A model whose tokens are runs of up to three characters that are not spaces."""

    def fit(text):
        starts = [match.start() for match in re.finditer(r"\S{1,3}", text)]
        return starts[room] if len(starts) > room else len(text)

    return fit


@settings(derandomize=True, deadline=None)
@given(st.text("ab .#\n\u3002", max_size=300), st.integers(1, 20))
def test_passages_fit_and_give_the_text_back(text, room):
    fit = window(room)
    passages = list(split(text, fit))
    assert "".join(passages) == text
    assert all(passage and fit(passage) == len(passage) for passage in passages)


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("aa bb cc dd ee\n", "# ff\n\ngg hh ii jj"),
        ("aa bb cc dd ee\n\n", "ff. gg hh ii jj"),
        ("aa bb cc dd ee\r\n\r\n", "ff. gg hh ii jj"),
        ("aa bb cc dd ee. ", "ff gg hh ii jj"),
        ("aa bb cc dd ee ff gg ", "hhhhhh ii"),
        ("a" * 24, "a" * 6),
    ],
)
def test_cuts_fall_on_the_strongest_pause(first, rest):
    assert list(split(first + rest, window(8))) == [first, rest]


def test_long_white_space_stays_with_its_words():
    text = "a" + " " * 10_000 + "b"
    assert list(split(text, window(2))) == [text]


def test_work_is_linear():
    seen = []
    fit = window(300)
    text = "word " * 40_000
    list(split(text, lambda part: seen.append(len(part)) or fit(part)))
    assert sum(seen) < 5 * len(text)


def test_blank():
    assert all(map(is_blank, ["", " \n\t", "\ufeff\u200b\xa0\0"]))
    assert not any(map(is_blank, [".", " \u5b57"]))
