"""Lays out a site's pages, with the style and the scripts that they share."""

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import vl_convert

from syscost.charts.renderer import VEGA_LITE
from syscost.host.description import host_line
from syscost.host.limits import why_no_drawing
from syscost.study.pages.chapters import Chapter, code_styles
from syscost.study.pages.citation import citation
from syscost.study.pages.report import Headline, host_facts
from syscost.study.pages.side_by_side import SideBySide
from syscost.study.site_folder import ARCHIVE

FRONT_PAGE, REPRODUCE_PAGE, COMPARISON_PAGE = "index.html", "reproduce.html", "comparison.html"
_HERE = Path(__file__).parent
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class _Page(NamedTuple):
    address: str
    title: str
    template: str
    # What the contents show beside its title.
    number: str = ""
    blurb: str = ""
    chapter: Chapter | None = None
    notebook: str = ""


@functools.cache
def _vega() -> bytes:
    """Returns the script that draws charts, or one that says why they cannot be drawn."""
    if reason := why_no_drawing():
        return f"const vegaEmbed = () => Promise.reject(Error({json.dumps(reason)}));\n".encode()
    bundle = vl_convert.javascript_bundle(vl_version=VEGA_LITE)  # type: ignore[call-arg]
    return f"(function () {{\n{bundle}\n}})();\n".encode()


def _chapter_page(stored: dict[str, Any], chapter: Chapter) -> _Page:
    numbered = re.fullmatch(r"(\d{1,2})\. (.+)", chapter.title)
    number, title = numbered.groups() if numbered else ("", chapter.title)
    return _Page(
        stored["page"], title, "chapter.html", number, chapter.blurb, chapter, stored["file"]
    )


def site_pages(
    manifest: dict[str, Any],
    chapters: Sequence[Chapter],
    report: Sequence[Headline],
    comparison: SideBySide | None,
) -> dict[str, bytes]:
    """Returns every page of a site, and the assets that they use, by their paths."""
    pages = [_Page(FRONT_PAGE, "Front page", FRONT_PAGE)]
    if comparison:
        opening = "The same plan, measured again on another machine or another day."
        pages.append(
            _Page(COMPARISON_PAGE, "Beside the published study", COMPARISON_PAGE, "", opening)
        )
    pages += map(_chapter_page, manifest["notebooks"], chapters)
    opening = "The raw runs, the machine, and the commands that check, replay and repeat it."
    pages.append(_Page(REPRODUCE_PAGE, "Reproduce this study", REPRODUCE_PAGE, "", opening))

    shared = {
        "site": manifest,
        "pages": pages,
        "comparison": comparison,
        "report": report,
        "citation": citation(manifest),
        "archive": ARCHIVE,
        "host_line": host_line(manifest["host"]),
        "host_facts": host_facts(manifest["host"]),
    }
    texts = {
        page.address: _TEMPLATES.get_template(page.template).render(
            shared, page=page, previous=previous, following=following
        )
        for previous, page, following in zip(
            [None, *pages], pages, [*pages[1:], None], strict=False
        )
    }
    files = {address: text.encode(errors="replace") for address, text in texts.items()}
    files |= {
        f"assets/{name}": (_HERE / "assets" / name).read_bytes() for name in ("site.css", "site.js")
    }
    files["assets/site.css"] += code_styles().encode()
    if any('src="assets/vega.js"' in text for text in texts.values()):
        files["assets/vega.js"] = _vega()
    return files
