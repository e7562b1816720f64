"""A notebook's HTML keeps its looks in a site, and loses whatever runs or fetches."""

import pytest
from bs4 import BeautifulSoup

from syscost.core.errors import Kind, of_kind
from syscost.study.pages.chapters import markdown_html
from syscost.study.pages.cleaning import Cleaner


def cleaned(markup, prose=False):
    return Cleaner({"a.ipynb": "a.html"}, lambda _source: None).clean(markup, prose)


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ('<p onclick="x()" invented="1" data-spec="{}">a</p>', "<p>a</p>"),
        ('<p style="background:URL(https://example.invalid/)">a</p>', "<p>a</p>"),
        ('<p style="background:\\75rl(https://example.invalid/)">a</p>', "<p>a</p>"),
        ('<a href="javascript:x()">a</a><a href="data:text/html,b">b</a>', "ab"),
        ('<a href="a.ipynb#b" ping="https://example.invalid/">a</a>', '<a href="a.html#b">a</a>'),
        ('<img src="https://example.invalid/a.png" alt="far">', "[Image: far]"),
        ('<svg><a xlink:href="javascript:x()">a</a></svg>', "<svg><a>a</a></svg>"),
        ('<svg><g fill="url(//example.invalid/)"></g></svg>', "<svg><g></g></svg>"),
        ("<!-- hidden --><style>p {}</style><script>x()</script>a", "a"),
        # Python's parser takes all of this for one comment, and a browser does not.
        ("<![CDATA[><img src=//example.invalid/ onerror=x()>]]>", "<img>]]&gt;"),
    ],
)
def test_what_runs_or_fetches_is_removed(markup, expected):
    assert cleaned(markup) == expected


@pytest.mark.parametrize(
    "markup",
    [
        '<p style="color:red" title="url(a)" aria-label="b">a</p>',
        '<img src="data:image/png;base64,AAAA">',
        '<svg viewBox="0 0 9 9"><path d="M0 0L9 9" marker-end="url(#tip)"></path></svg>',
        '<details open=""><summary>a</summary>b</details>',
    ],
)
def test_what_is_harmless_stays(markup):
    assert BeautifulSoup(cleaned(markup), "html.parser") == BeautifulSoup(markup, "html.parser")


def test_a_link_out_of_the_site_has_its_own_kind_of_warning():
    cleaner = Cleaner({}, lambda _source: None)
    cleaner.clean('<a href="../docs/usage.md">a</a><iframe></iframe>', prose=False)
    assert len(cleaner.warnings) == 2
    assert of_kind(Kind.LINK_OUT_OF_SITE, cleaner.warnings) == cleaner.warnings[:1]


def test_maths_keeps_its_layout():
    page = cleaned(markdown_html(r"$$\binom{n}{k}$$", []), prose=True)
    assert 'display="block"' in page
    assert '<mfrac linethickness="0">' in page
