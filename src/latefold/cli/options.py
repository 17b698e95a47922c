"""Arguments that several commands share."""

import argparse
import json
from contextlib import suppress
from typing import Any


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", help="a Hugging Face name or a folder (default: the index's; ColBERTv2 for a new one)"
    )


def add_pool(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pool",
        type=int,
        choices=(1, 2, 3),
        help="a new index stores a half (2) or a third (3) of the vectors",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="a torch device to search on, such as cuda (default: none)")


def add_where(parser: Any) -> None:
    parser.add_argument(
        "--where",
        metavar="JSON",
        type=json_object,
        help="""a metadata filter, like '{"year": {"$gte": 2020}}'""",
    )


def key_value(text: str) -> dict[str, Any]:
    """KEY=VALUE, or nothing. The value is text, unless it is JSON. A number must be plainly written."""
    key, equals, value = text.partition("=")
    if text and not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, like team=support")
    with suppress(ValueError):
        parsed = json.loads(value)
        if isinstance(parsed, list | dict | str) or json.dumps(parsed, allow_nan=False) == value:
            return {key: parsed}
    return {key: value} if text else {}


def json_object(text: str) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except json.JSONDecodeError:
        parsed = None
    if not isinstance(parsed, dict):
        raise argparse.ArgumentTypeError(f"""{text!r} is not a JSON object like '{{"tenant": "acme"}}'""")
    return parsed
