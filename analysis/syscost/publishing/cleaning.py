"""Makes a notebook's HTML safe to serve: it runs no script, and asks no server for anything."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from bs4 import BeautifulSoup, Tag
from bs4.element import PreformattedString

_TAGS = """
    a abbr b blockquote br caption cite code col colgroup dd del details div dl dt em figcaption
    figure h1 h2 h3 h4 h5 h6 hr i img ins kbd li mark meter ol p pre progress q s samp section small
    span strong sub summary sup table tbody td tfoot th thead tr tt u ul var center font
    math menclose mfrac mi mmultiscripts mn mo mover mpadded mphantom mprescripts mroot mrow ms
    mspace msqrt mstyle msub msubsup msup mtable mtd mtext mtr munder munderover
    svg circle defs ellipse g line marker path polygon polyline rect text tspan
"""
_ALLOWED = frozenset(_TAGS.split())
# What runs or fetches. `href` and `src` are dealt with apart.
_ACTIVE_NAME = re.compile(r"on.*|srcset|background|ping|poster|name|data-spec|.*:href")
_ACTIVE_VALUE = re.compile(r"url\((?!#)|image-set|\\")
_TEXT_ATTRIBUTES = ("alt", "title", "aria-label")


def _show_as_text(tag: Tag) -> None:
    """Most are never closed, such as the one in vector<int>, and hold the rest of a paragraph."""
    values = {n: " ".join(v) if isinstance(v, list) else v for n, v in tag.attrs.items()}
    words = [tag.name, *(f'{name}="{value}"' if value else name for name, value in values.items())]
    if tag.name == "script":
        tag.replace_with(f"<{' '.join(words)}>{tag.get_text()}</script>")
    else:
        tag.insert_before(f"<{' '.join(words)}>")
        tag.unwrap()


@dataclass
class Cleaner:
    # The address that each file of the site has, by the name that notebooks give it.
    addresses: Mapping[str, str]
    # A picture's data address, or None if it cannot be had.
    picture: Callable[[str], str | None]
    warnings: list[str] = field(default_factory=list)

    def clean(self, markup: str, prose: bool) -> str:
        """Any other element is shown as text in prose, and is left out of an HTML output."""
        soup = BeautifulSoup(markup, "html.parser")
        for comment in soup.find_all(string=lambda text: isinstance(text, PreformattedString)):
            comment.extract()
        self._children(soup, prose)
        return str(soup)

    def _children(self, parent: Tag, prose: bool) -> None:
        for tag in [child for child in parent.children if isinstance(child, Tag)]:
            if tag.name in _ALLOWED:
                self._children(tag, prose)
                self._attributes(tag)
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

    def _attributes(self, tag: Tag) -> None:
        address, source = (str(tag.attrs.pop(name, "")).strip() for name in ("href", "src"))
        tag.attrs = {
            name: value
            for name, value in tag.attrs.items()
            if name in _TEXT_ATTRIBUTES
            or not (_ACTIVE_NAME.fullmatch(name) or _ACTIVE_VALUE.search(str(value).lower()))
        }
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
            self.warnings.append(f"the link to {address} leads out of the site, and is plain text.")
            tag.unwrap()

    def _image(self, tag: Tag, source: str) -> None:
        if found := source if source.startswith("data:image/") else self.picture(unquote(source)):
            tag["src"] = found
            return
        remote = re.match(r"(\w+:)?//", source)
        why = "a site makes no network request" if remote else "it cannot be found"
        self.warnings.append(f"the image {source} was left out, as {why}.")
        tag.replace_with(f"[Image: {tag.get('alt') or source}]")
