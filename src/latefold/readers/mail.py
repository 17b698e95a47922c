"""E-mail: a message is one document. In a mailbox, its id is the file's path and `#message=N`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.dates import iso
from ..core.documents import Metadata
from . import html
from .archives import read_bytes
from .decoding import decode
from .markdown import titled
from .record import PlainText, Record

if TYPE_CHECKING:
    from email.message import EmailMessage

_FIELDS = {"title": "Subject", "from": "From", "to": "To", "cc": "Cc"}
_HEADERS = re.compile(rb"(?:From .*\n)?(?:[\w-]++:.*\n(?:[ \t].*\n)*+)++")
_SEPARATOR = re.compile(rb"^From \S+ .*\d:\d\d.*\n", re.MULTILINE)
_BOM = b"\xef\xbb\xbf"


def is_message(head: bytes) -> bool:
    """Whether a file begins with the headers of a message, as one in a Maildir does."""
    match = _HEADERS.match(head)
    names = set(re.findall(rb"(?m)^[\w-]+(?=:)", match[0].lower())) if match else set()
    return b"from" in names and not names.isdisjoint((b"received", b"message-id"))


def read(path: Path) -> Iterator[Record]:
    yield _record(str(path), read_bytes(path), {})


def read_mailbox(path: Path) -> Iterator[Record]:
    # Python's `mailbox` would open the file for writing.
    messages = filter(bytes.strip, _SEPARATOR.split(read_bytes(path).removeprefix(_BOM)))
    for number, content in enumerate(messages, 1):
        yield _record(f"{path}#message={number}", content, {"message": number})


def _record(id: str, content: bytes, fields: Metadata) -> Record:
    from email import message_from_bytes, policy  # slow to import, and a search has no use for it

    message = message_from_bytes(content.removeprefix(_BOM).lstrip(), policy=policy.default)
    if not message.keys():
        raise ValueError("not an e-mail message, as it has no headers; export it again")
    fields |= {key: str(value).strip() for key, name in _FIELDS.items() if (value := _header(message, name))}
    if sent := getattr(_header(message, "Date"), "datetime", None):
        fields["date"] = iso(sent)
    if names := [name for part in message.walk() if (name := part.get_filename())]:
        fields["attachments"] = names
    people = "\n".join(f"{_FIELDS[key]}: {fields[key]}" for key in ("from", "to") if key in fields)
    title, (body, is_markdown) = fields.get("title", ""), _body(message)
    if is_markdown:
        return Record(id, titled(title, f"{people}\n\n{body}".strip()), fields)
    return Record(id, PlainText("\n\n".join(filter(None, (title, people, body)))), fields)


def _header(message: "EmailMessage", name: str) -> Any:
    try:
        return message[name]
    except (AttributeError, IndexError, TypeError, ValueError):  # Python's parser fails on some bad addresses
        return None


def _body(message: "EmailMessage") -> tuple[str, bool]:
    """The text, and whether it is Markdown. Beside HTML, the plain part often only points to that."""
    part: Any = message.get_body(("html", "plain"))
    if part is None:
        return "", False
    content = part.get_payload(decode=True)
    try:
        text = content.decode(part.get_content_charset("utf-8")).replace("\r\n", "\n")
    except (LookupError, UnicodeDecodeError):  # the sender named no encoding, or the wrong one
        text = decode(content)
    return (html.convert(text)[1], True) if part.get_content_subtype() == "html" else (text.strip(), False)
