"""Who made a site and when, and how to cite it."""

import datetime
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from syscost.cards.tables import latex_text
from syscost.cards.words import in_a_list
from syscost.core.errors import SyscostError

DEFAULT_TITLE = "What system calls and TLB misses cost"
_SOFTWARE_AUTHOR = "The syscost maintainers"
_ADDRESS = re.compile(r"https?://[^\s{}\\<>\"]+")


@dataclass(frozen=True)
class Imprint:
    """A site's title, authors, date and addresses. A gap gets its default as it is assembled."""

    title: str | None = None
    authors: Sequence[str] = ()
    date: str | None = None
    # Where the site will be, and where its readers can get syscost.
    url: str | None = None
    code_url: str | None = None

    def __post_init__(self) -> None:
        for address in filter(None, (self.url, self.code_url)):
            if not _ADDRESS.fullmatch(address):
                raise SyscostError(
                    f"{address!r} is not a web address. It must start with https://."
                )
        if not all(author.strip() for author in self.authors):
            raise SyscostError("An author's name is empty.")
        try:
            # With its dashes, since fromisoformat also takes 20250131 and 2025-W05-5.
            if self.date:
                datetime.date.fromisoformat(self.date if self.date[4::3] == "--" else "")
        except ValueError:
            raise SyscostError(f"A date is written as 2025-01-31, not as {self.date!r}.") from None

    def over(self, manifest: Mapping[str, Any]) -> Self:
        """Returns this, with its gaps filled from an earlier site."""
        gaps = (field.name for field in fields(self) if not getattr(self, field.name))
        return replace(self, **{name: manifest[name] for name in gaps if manifest.get(name)})


def citation(site: Mapping[str, Any]) -> dict[str, str]:
    """Returns a site's byline, and its reference as text and as BibTeX, from its manifest."""
    names, title, year = site["authors"], site["title"], site["date"][:4]
    authors = in_a_list(names)
    made = f"Made with syscost {site['packages']['syscost']}, by {_SOFTWARE_AUTHOR}"
    opening = [f"{authors} ({year})", title] if authors else [f"{title} ({year})"]
    sentences = (
        text if text.endswith((".", "?", "!")) else f"{text}." for text in [*opening, made]
    )

    def text(words: str) -> str:
        # BibTeX counts even the braces that are escaped.
        escaped = latex_text(words)
        return escaped.replace(r"\{", r"\textbraceleft{}").replace(r"\}", r"\textbraceright{}")

    entry = {
        "author": " and ".join(f"{{{text(n)}}}" if " and " in n else text(n) for n in names),
        "title": f"{{{text(title)}}}",
        "year": year,
        "date": site["date"],
        "url": site["url"],
        "note": made,
    }
    key = "".join(re.findall(r"[a-z]+", title.lower())[:3]) or "study"
    lines = "".join(f"  {name} = {{{value}}},\n" for name, value in entry.items() if value)
    return {
        "byline": " · ".join(filter(None, [authors, site["date"]])),
        "text": " ".join(sentences),
        "bibtex": f"@misc{{{key}{year},\n{lines}}}",
    }
