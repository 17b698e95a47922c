"""What a sync did, as figures and as sentences."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..core.messages import count, shorten

_NAMED = 10  # items in one notice; the report has them all


@dataclass
class SyncReport:
    """The numbers count documents. Paths are absolute."""

    indexed: int = 0  # new or changed
    unchanged: int = 0
    moved: int = 0  # with their files
    deleted: int = 0
    kept: int = 0  # no file holds them now, and pruning would delete them
    empty: list[str] = field(default_factory=list)  # the ids with nothing to index
    failed: dict[str, str] = field(default_factory=dict)  # unreadable files and folders, and why
    no_text: list[str] = field(default_factory=list)  # files such as scans, met for the first time
    secrets: list[str] = field(default_factory=list)  # files left out since they seem to hold one
    excluded: list[str] = field(default_factory=list)  # files and folders, by a .gitignore or a pattern
    passed_over: Counter[str] = field(default_factory=Counter)  # files in other formats, by ending
    missing: list[str] = field(default_factory=list)  # sources that are gone or empty, and were left alone
    folders: list[str] = field(default_factory=list, repr=False)  # in which a change would matter
    warnings: list[str] = field(default_factory=list)

    def adds_to(self, earlier: "SyncReport") -> bool:
        """Whether this sync changed the index, or has something to say that the earlier one had not."""
        said = set(self.notices()) <= set(earlier.notices()) and self.failed.items() <= earlier.failed.items()
        return bool(self.indexed or self.moved or self.deleted or self.kept > earlier.kept or not said)

    def summary(self) -> str:
        rest = {"unchanged": self.unchanged, "moved": self.moved, "empty": len(self.empty)}
        rest["deleted"] = self.deleted
        notes = "".join(f", {number:,} {label}" for label, number in rest.items() if number)
        return f"Indexed {count(self.indexed, 'document')}{notes}."

    def notices(self) -> list[str]:
        """A sentence for each kind of thing that was left out, other than the failures."""
        lists = [
            ("Skipped {}", "empty document", self.empty),
            ("Found no text in {}, which may need OCR or an image model", "file", self.no_text),
            ("Left out {} that may hold secrets (name one to index it)", "file", self.secrets),
            ("Left out {} that a .gitignore or a pattern excludes", "path", self.excluded),
            ("Left {} alone, gone or empty now (name one to prune it)", "source", self.missing),
        ]
        lines = [f"{text.format(count(len(of), noun))}: {_some(of)}" for text, noun, of in lists if of]
        if others := self.passed_over:
            kinds = ", ".join(f"{number:,} {kind}" for kind, number in others.most_common())
            lines.append(f"Passed over {count(others.total(), 'file')} in other formats: {kinds}")
        return lines + self.warnings


def _some(items: Iterable[str]) -> str:
    names = list(map(shorten, items))
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else "")
