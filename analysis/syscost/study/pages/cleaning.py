"""Makes a notebook's HTML safe to serve: it runs no script, and asks no server for anything."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

import nh3
from bs4 import BeautifulSoup, Tag

from syscost.core.errors import Kind, Notice

# As a cell's tag or an element's class, this keeps it off a site's pages.
JUPYTER_ONLY = "jupyter-only"

_TAGS = """
    a abbr b blockquote br caption cite code col colgroup dd del details div dl dt em figcaption
    figure h1 h2 h3 h4 h5 h6 hr i img ins kbd li mark meter ol p pre progress q s samp section small
    span strong sub summary sup table tbody td tfoot th thead tr tt u ul var center font
    math menclose mfrac mi mmultiscripts mn mo mover mpadded mphantom mprescripts mroot mrow ms
    mspace msqrt mstyle msub msubsup msup mtable mtd mtext mtr munder munderover
    svg circle defs ellipse g line marker path polygon polyline rect text tspan
"""
_ALLOWED = frozenset(_TAGS.split())
_ATTRIBUTES = """
    align alt border cellpadding cellspacing class color colspan dir face height hidden high id lang
    low max min open optimum reversed role rowspan scope size span start style title type valign
    value width bgcolor
    accent accentunder columnalign columnlines columnspacing columnspan depth display displaystyle
    fence form frame largeop linebreak linethickness lspace mathbackground mathcolor mathsize
    mathvariant maxsize minsize movablelimits notation rowalign rowlines rowspacing rspace
    scriptlevel separator stretchy symmetric voffset xmlns
    cx cy d dominant-baseline dx dy fill fill-opacity fill-rule font-family font-size font-style
    font-weight marker-end marker-mid marker-start markerHeight markerUnits markerWidth opacity
    orient points preserveAspectRatio r refX refY rx ry stroke stroke-dasharray stroke-linecap
    stroke-linejoin stroke-opacity stroke-width text-anchor transform viewBox x x1 x2 y y1 y2
"""
# nh3 does not look inside CSS, which these attributes hold. A backslash could spell anything.
_STYLES = ("style", "fill", "stroke", "marker-end", "marker-mid", "marker-start")
_FETCHES = re.compile(r"url\((?!#)|image-set|\\", re.IGNORECASE)


def _unless_it_fetches(_tag: str, name: str, value: str) -> str | None:
    """Returns an attribute's value, or None if it could load or run something."""
    if name == "src":
        return value if value.startswith("data:image/") else None
    if name == "href":
        return None if value.lstrip().lower().startswith("data:") else value
    return None if name in _STYLES and _FETCHES.search(value) else value


_SANITIZER = nh3.Cleaner(
    tags=_ALLOWED,
    attributes={"*": set(_ATTRIBUTES.split()), "a": {"href"}, "img": {"src"}},
    generic_attribute_prefixes={"aria-"},
    attribute_filter=_unless_it_fetches,
    url_schemes={"http", "https", "mailto", "data"},
    link_rel=None,
)


def _show_as_text(tag: Tag) -> None:
    """Replaces an element with the text of its tag, and keeps its content.

    Most are never closed, such as the one in vector<int>, and so hold the rest of a paragraph.
    """
    values = {n: " ".join(v) if isinstance(v, list) else v for n, v in tag.attrs.items()}
    words = [tag.name, *(f'{name}="{value}"' if value else name for name, value in values.items())]
    if tag.name == "script":
        tag.replace_with(f"<{' '.join(words)}>{tag.get_text()}</script>")
    else:
        tag.insert_before(f"<{' '.join(words)}>")
        tag.unwrap()


@dataclass
class Cleaner:
    """Cleans one notebook's HTML, fits its links and images to the site, and gathers warnings."""

    # The address that each file of the site has, by the name that notebooks give it.
    addresses: Mapping[str, str]
    # A picture's data address, or None if it cannot be had.
    picture: Callable[[str], str | None]
    warnings: list[str] = field(default_factory=list)

    def clean(self, markup: str, prose: bool) -> str:
        """Returns the markup with only the allowed elements and attributes.

        Any other element is shown as text in prose, and is left out of an HTML output.
        """
        soup = BeautifulSoup(markup, "html.parser")
        # This pass fits the markup to the site and says what is lost. nh3 has the last word.
        self._children(soup, prose)
        return _SANITIZER.clean(str(soup))

    def _children(self, parent: Tag, prose: bool) -> None:
        for tag in [child for child in parent.children if isinstance(child, Tag)]:
            if JUPYTER_ONLY in tag.get_attribute_list("class"):
                tag.decompose()
            elif tag.name in _ALLOWED:
                self._children(tag, prose)
                self._adapt(tag)
            elif tag.name == "style":
                tag.decompose()
            elif prose:
                self.warnings.append(f"a <{tag.name}> element is shown as text.")
                self._children(tag, prose)
                _show_as_text(tag)
            elif tag.name in ("html", "body"):
                self._children(tag, prose)
                tag.unwrap()
            else:
                self.warnings.append(f"a <{tag.name}> element was left out.")
                tag.decompose()

    def _adapt(self, tag: Tag) -> None:
        address, source = (str(tag.attrs.pop(name, "")).strip() for name in ("href", "src"))
        if tag.name == "a" and address:
            self._link(tag, address)
        elif tag.name == "img":
            self._image(tag, source)
        elif re.fullmatch(r"h\d", tag.name):
            # As Jupyter names them, so that a link to a section works in both.
            tag["id"] = tag.get_text().strip().replace(" ", "-")
        elif tag.name == "table":
            tag.wrap(Tag(name="div", attrs={"class": "scrolls"}))

    def _link(self, tag: Tag, address: str) -> None:
        path, mark, section = address.partition("#")
        name = unquote(path).removeprefix("./")
        if not path or re.match(r"https?://|mailto:", address):
            tag["href"] = address
        elif name in self.addresses:
            tag["href"] = quote(self.addresses[name]) + mark + section
        else:
            text = f"the link to {address} leads out of the site, and is plain text."
            self.warnings.append(Notice(text, Kind.LINK_OUT_OF_SITE))
            tag.unwrap()

    def _image(self, tag: Tag, source: str) -> None:
        if found := source if source.startswith("data:image/") else self.picture(unquote(source)):
            tag["src"] = found
            return
        remote = re.match(r"(\w+:)?//", source)
        why = "a site makes no network request" if remote else "it cannot be found"
        self.warnings.append(f"the image {source} was left out, as {why}.")
        tag.replace_with(f"[Image: {tag.get('alt') or source}]")
