"""Validation of a text that a model is to read."""


def is_blank(text: str) -> bool:
    """Whether `text` holds nothing but white space and invisible characters."""
    return not any(character.isprintable() and character != " " for character in text)


def check_text(text: object, item: str) -> None:
    if not isinstance(text, str):
        raise ValueError(f"{item} is {type(text).__name__}, not a string")
    if is_blank(text):
        raise ValueError(f"{item} is empty")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{item} has invalid Unicode at character {error.start}") from error
