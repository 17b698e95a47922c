"""Why a hit scored as it did: each query token, the document's token that it matched, and its share."""

from collections import defaultdict
from typing import Any

import numpy as np
from rich.panel import Panel
from rich.table import Column, Table
from rich.text import Text

from ..explaining import Alignment
from .terminal import escape


def explanation(query: str, text: str | None, alignments: list[Alignment]) -> list[dict[str, Any]]:
    """A row for each query token. A token that the model added has no text."""
    return [
        {
            "query_token": each.query_span and query[slice(*each.query_span)],
            "document_token": each.text_span and (text or "")[slice(*each.text_span)],
            **each._asdict(),
        }
        for each in alignments
    ]


def shading(heat: np.ndarray) -> Panel:
    """A page's heat map. A character is twice as tall as wide, so a line stands for two rows of patches."""
    lines = (heat[row : row + 2].max(axis=0) for row in range(0, len(heat), 2))
    drawn = "\n".join("".join("  .:*#"[int(value * 5.999)] for value in line) for line in lines)
    return Panel(Text(drawn, no_wrap=True), expand=False, padding=0, border_style="dim")


def table(rows: list[dict[str, Any]]) -> Table:
    """The query's own tokens in order, and then the added ones, summed by the token that they matched."""
    lines, added = [], defaultdict(list)
    for row in rows:
        if row["query_span"]:
            lines.append((row["query_token"], [row]))
        else:
            added[row["document_token"]].append(row)
    lines += [(f"({len(group)} added)", group) for group in added.values()]
    numbers = (Column(name, justify="right") for name in ("score", "share"))
    result = Table("query", "document", *numbers, box=None, pad_edge=False, header_style="dim")
    for label, group in lines:
        score, share = (sum(row[name] for row in group) for name in ("score", "share"))
        matched = group[0]["document_token"] or "(no text)"
        result.add_row(escape(label), escape(matched), f"{score:.2f}", f"{share:.1%}")
    return result
