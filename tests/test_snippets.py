from latefold.cli.snippets import snippet, threshold
from latefold.explaining import Alignment


def match(text, word, score):
    start = text.index(word)
    return [Alignment((0, 1), (start, start + len(word)), score, 1.0)]


def test_lines_are_broken_and_indented_as_written():
    text = "Kit:\r\n\r\n- rope\r\n\t- red \x1b[2J\n| a  | b |\n"
    shown = snippet(text, match(text, "red", 0.9), 0.5, styled=False).plain
    assert shown == "Kit:\n- rope\n    - **red** \\x1b[2J\n| a  | b |"


def test_a_long_list_is_cut_around_its_match():
    text = "\n".join(f"item{n}" for n in range(100))
    lines = snippet(text, match(text, "item90", 0.9), 0.5, styled=False).plain.splitlines()
    assert "**item90**" in lines
    assert len(lines) <= 13


def test_a_weak_hit_has_no_marks():
    strong, weak = match("cat", "cat", 0.9), match("dog", "dog", 0.3)
    assert snippet("dog", weak, threshold([strong, weak]), styled=False).plain == "dog"
