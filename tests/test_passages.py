import random
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latefold import readers
from latefold.core.batches import join_headings
from latefold.core.text import is_blank
from latefold.ingest.splitting import split, split_with_headings


def window(room):
    """A model whose tokens are runs of up to three characters that are not spaces."""

    def fit(text):
        starts = [match.start() for match in re.finditer(r"\S{1,3}", text)]
        return starts[room] if len(starts) > room else len(text)

    return fit


PIECES = [
    *"ab .:|>\n\r\0\ufeff\u2028\u3002",
    "\n# ",
    "\n## ",
    "\n```\n",
    "\n---\n",
    "\n|-|\n",
    "\n- ",
    "\n\n",
]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=120).map("".join), st.integers(1, 20))
def test_passages_fit_and_give_the_text_back(text, room):
    fit = window(room)
    passages = list(split(text, fit))
    for _, headings in split_with_headings(text, fit):
        join_headings("id", headings)
    assert "".join(passages) == text
    assert all(passage and fit(passage) == len(passage) for passage in passages)


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("aa bb cc dd ee\n", "# ff\n\ngg hh ii jj"),
        ("aa bb cc dd ee\n\n", "ff. gg hh ii jj"),
        ("aa bb cc dd ee\r\n\r\n", "ff. gg hh ii jj"),
        ("aa bb cc dd ee. ", "ff gg hh ii jj"),
        ("aa bbbbbbbbbbbbbbb ", "hhhhhhhhh ii"),
        ("a" * 24, "a" * 6),
    ],
)
def test_cuts_fall_on_the_strongest_pause(first, rest):
    assert list(split(first + rest, window(8))) == [first, rest]


def test_long_white_space_stays_with_its_words():
    text = "a" + " " * 10_000 + "b"
    assert list(split(text, window(2))) == [text]


@pytest.mark.parametrize(
    "unit", ["word ", "# a\nb\n", "# a\n", "```\nx\n```\n", "a|b\n-|-\n", "a:\n", "> - "]
)
def test_work_is_linear(unit):
    seen = []
    fit = window(300)
    text = unit * (40_000 // len(unit))
    assert "".join(split(text, lambda part: seen.append(len(part)) or fit(part))) == text
    assert sum(seen) < 12 * len(text)


def prose(sentences, seed=0):
    rng = random.Random(seed)
    words = ["".join(rng.choices("abcdefgh", k=3)) for _ in range(500)]
    return "".join(" ".join(rng.choices(words, k=rng.randint(3, 9))) + ". " for _ in range(sentences))


FENCE = "```sh\ncd app\n\n# install it. Then\nmake deps\n```\n"
TABLE = "| a | b |\n|---|---|\n| One. Two | c |\n| d | e |\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "whole",
    [
        FENCE,
        FENCE.replace("```", "~~~~"),
        TABLE,
        "Run these:\n\n" + FENCE,
        "## Setup\n\nRun these:\n\n" + FENCE,
        "You need:\n\n- flour",
        "**How do I reset it?**\n\nClick",
        "# One\n\n## Two\n\nText",
        "Title\n=====\n\nText",
    ],
)
def test_what_belongs_together_stays_together_wherever_it_falls(whole, newline):
    for before in range(16):
        text = f"{prose(before)}\n\n{whole}\n{prose(12)}".replace("\n", newline)
        assert any(whole.replace("\n", newline) in passage for passage in split(text, window(50)))


@pytest.mark.parametrize(
    "block", ["```\n" + "# One. Two three\n" * 40 + "```\n", TABLE + "| Four. Five | six. Seven |\n" * 40]
)
def test_a_long_block_is_cut_between_lines_and_keeps_its_heading(block):
    passages = list(split_with_headings("# Title\n\n" + block, window(50)))
    assert all(text.endswith("\n") and headings == ("Title",) for text, headings in passages)
    assert passages[0][0].count("\n") > 4


def test_headings_are_the_path_to_the_passages_text():
    sections = {
        "---\ntitle: no\n---\nIntro.\n\n": (),
        "# A\n\n## B #\n\nb\n\n> # quoted\n\n": ("A", "B"),
        "#### C#\n" + FENCE: ("A", "B", "C#"),
        "D\n---\nd\n\n": ("A", "D"),
        "# E\ne\n# Nothing follows\n": ("E",),
    }
    assert dict(split_with_headings("".join(sections), window(30))) == sections


def test_a_text_that_fits_is_one_passage_under_the_headings_that_cover_it():
    text = "\ufeff# A\n## B\nb\n## C\nc"
    assert list(split_with_headings(text, window(30))) == [(text, ("A",))]


def test_long_headings_are_shortened():
    text = "".join(f"{'#' * level} {'long ' * 2000}\n" for level in range(1, 7)) + "Text."
    *_, (_, headings) = split_with_headings(text, window(300))
    assert len(headings) == 6 and join_headings("id", headings)


@pytest.mark.parametrize("stop", [". ", ".\n\n", "\n", " "])
def test_an_edit_changes_few_passages(stop):
    text, fit = prose(500).replace(". ", stop), window(100)
    before = set(split(text, fit))
    edits = [text[:at] + "new words in here " + text[at:] for at in range(0, len(text), 600)]
    changed = [len(set(split(edit, fit)) - before) for edit in edits]
    assert len(before) > 35 and sum(changed) / len(changed) < 3
    assert len(set(split(text + "One more line.\n", fit)) - before) <= 2


def test_a_question_in_a_web_page_stays_with_its_answer(tmp_path):
    for before in range(8, 16):
        path = tmp_path / "faq.html"
        path.write_text(f"<title>FAQ</title><p>{prose(before)}<h2>Lost it?</h2><p>Click Forgot. {prose(9)}")
        [record] = readers.read(path)
        found = [each for each in split_with_headings(record.text, window(80)) if "Lost it?" in each[0]]
        assert [("Click Forgot." in text, headings) for text, headings in found] == [
            (True, ("FAQ", "Lost it?"))
        ]


@pytest.mark.parametrize("name", ["setup.py", "Makefile", "notes.txt"])
def test_a_comment_in_code_is_not_a_heading(tmp_path, name):
    code = "".join(f"# step {number}\ndef f{number}():\n    return {number}\n\n\n" for number in range(30))
    (tmp_path / name).write_text(code)
    [record] = readers.read(tmp_path / name)
    passages = list(split_with_headings(record.text, window(50)))
    assert "".join(text for text, _ in passages) == code and len(passages) < 15
    assert all(text.startswith("# step") and not headings for text, headings in passages)


@pytest.mark.parametrize("room", range(150, 330, 20))
@pytest.mark.parametrize(
    ("name", "whole"),
    [
        ("faq.html", "password?\n\nClick Forgot"),
        ("fence.md", "```sh\ncd app\n# install the dependencies\nmake deps\n```"),
    ],
)
def test_reported_files_are_cut_well(shared, name, whole, room):
    [record] = readers.read(shared / "files" / name)
    assert any(whole in passage for passage in split(record.text, window(room)))


def test_the_parser_is_not_imported_until_a_text_is_split():
    code = "import sys, latefold.retriever; assert 'markdown_it' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_blank():
    assert all(map(is_blank, ["", " \n\t", "\ufeff\u200b\xa0\0"]))
    assert not any(map(is_blank, [".", " \u5b57"]))
