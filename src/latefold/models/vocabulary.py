"""Whether a model's vocabulary covers a text."""

from collections.abc import Callable, Iterable

MULTILINGUAL_MODEL = "lightonai/mLateOn"


def can_read(text: str, unknown: Callable[[str], Iterable[tuple[int, int]]]) -> bool:
    """False if most of `text` is outside ASCII, and a fifth or more of that part is unknown to the model.

    `unknown` gives the spans of a text's unknown tokens. A fifth is enough, because an English vocabulary
    has the commonest Chinese characters without knowing the language. Symbols, such as emoji, count only
    in a text that has no letter or digit.
    """
    if text.isascii():
        return True
    counted = [i for i, character in enumerate(text) if character.isalnum()] or [
        i for i, character in enumerate(text) if not character.isspace()
    ]
    foreign = {i for i in counted if not text[i].isascii()}
    if 2 * len(foreign) <= len(counted):
        return True
    lost = foreign.intersection(i for span in unknown(text) for i in range(*span))
    return 5 * len(lost) < len(foreign)


def advice(model: str) -> str:
    return (
        f"the model {model!r} does not know most of its words; "
        f"build a new index with a multilingual model, such as {MULTILINGUAL_MODEL!r}"
    )
