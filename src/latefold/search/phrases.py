"""The parts of a query that are matched word for word: quoted phrases, codes and names."""

import re
import unicodedata
from functools import lru_cache

_MOST_WORDS = 64  # outside quotes. A longer query is pasted prose, whose quotes and names are not requests
_MOST_NAMES = 16

# A mark that touches a letter or digit on its outer side is no quote, as in: a 5" pipe and a 3" valve.
_QUOTED = re.compile(r'(?<![A-Za-z0-9])["“”„]([^"“”„]*)["“”](?![A-Za-z0-9])')
_TERM = re.compile(r"(?P<term>\w+(?:[-./:]\w+)*)(?:['\u2019]s\b)?(?P<gap>\W*)")
_IDENTIFIER = re.compile(r"[^\W\d]\W?\d|\d[^\W\d]|\d[\d\W]{2}\d|[^\W_]_[^\W_]|[a-z][A-Z]|[A-Z]{3}")
_QUANTITY = re.compile(r"[\d.]+(-?[a-z]+)?")  # such as 1990s, 100mg or 2-factor
# Thai, Lao, Myanmar, Khmer, kana and Chinese characters, which are written without spaces.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_SEPARATORS = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))


def quoted(query: str) -> list[str]:
    """The phrases that a hit must hold."""
    found = [] if _is_prose(query) else _QUOTED.findall(query)
    return [phrase for phrase in dict.fromkeys(found) if normalized(phrase).strip()]


def names(query: str) -> list[str]:
    """What looks like a code or a name: XK-4410B, max_size, Ada Okafor, or all of a very short query."""
    terms = [] if _is_prose(query) else _TERM.findall(query)
    found = [term for term, _ in terms if len(terms) == 1 or _IDENTIFIER.search(term)]
    if 2 <= len(terms) <= 3 and query.islower():
        found.append(" ".join(term for term, _ in terms))
    run: list[str] = []
    opens_sentence = True
    for position, (term, gap) in enumerate(terms, 1):
        capital = term[0].isupper() and not _IDENTIFIER.search(term)
        if capital:
            run.append(term)
        if not capital or not gap.isspace() or position == len(terms):
            # Any word has a capital at the start of a sentence.
            if len(run) > opens_sentence:
                found += [" ".join(run), " ".join(run[opens_sentence:])]
            run, opens_sentence = [], any(mark in gap for mark in ".?!\n")
    return [name for name in dict.fromkeys(found) if len(name) > 1][:_MOST_NAMES]


def holds_name(text: str, name: str) -> bool:
    """Several words in lower case, such as ada okafor, are a name only where the text capitalises them."""
    if " " in name and name.islower():
        return name.title() in text
    return normalized(name) in normalized(text)


def is_code(name: str) -> bool:
    """Whether one of `names` is surely an identifier, and not a word, a year or an amount."""
    if (
        len(name) < 5
        or " " in name
        or (_QUANTITY.fullmatch(name) and not name.isdigit() and name.count(".") < 2)
    ):
        return False
    return "_" in name or any(map(str.isdigit, name))


def _is_prose(query: str) -> bool:
    return len(_QUOTED.sub(" ", query).split()) > _MOST_WORDS


def is_unspaced(text: str) -> bool:
    """Whether some of the text is in a script whose words a keyword index cannot tell apart."""
    return bool(_UNSPACED.search(text))


def normalized(text: str) -> bytes:
    """The words without case, accents or punctuation, with a space on each side of each.

    A text holds a phrase if `normalized(phrase) in normalized(text)`.
    """
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda match: _folded(match[0]), text)
    return b" %b " % b" ".join(text.encode().lower().translate(_SEPARATORS).split())


@lru_cache(1 << 14)
def _folded(character: str) -> str:
    if unicodedata.category(character)[0] not in "LMN":
        return " "
    letters = unicodedata.normalize("NFD", character.casefold())
    return "".join(
        f" {letter} " if is_unspaced(letter) else letter
        for letter in letters
        if not "\u0300" <= letter <= "\u036f"
    )
