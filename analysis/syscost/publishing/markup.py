"""Markdown, maths and code as HTML. Maths becomes MathML, which needs no script or font."""

import html

from latex2mathml.converter import convert
from mistune import HTMLRenderer
from nbconvert.filters.markdown_mistune import MarkdownWithMath
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, get_lexer_by_name
from pygments.util import ClassNotFound


def code_html(code: str, language: str) -> str:
    try:
        lexer = get_lexer_by_name(language)
    except ClassNotFound:
        lexer = TextLexer()
    return highlight(code, lexer, HtmlFormatter())


def cell_html(source: str) -> str:
    if source.startswith("%%kernel"):
        line, _, code = source.partition("\n")
        magic = f'<pre><span class="nd">{html.escape(line)}</span>\n'
        return code_html(code, "c").replace("<pre>", magic, 1)
    return code_html(source, "ipython3")


def code_styles() -> str:
    def rules(style: str) -> str:
        return "\n".join(HtmlFormatter(style=style).get_token_style_defs(".highlight"))

    themes = {
        "not (prefers-color-scheme: dark)": "xcode",
        "(prefers-color-scheme: dark)": "github-dark",
    }
    return "".join(f"@media {query} {{\n{rules(style)}\n}}\n" for query, style in themes.items())


class _Renderer(HTMLRenderer):
    def __init__(self, warnings: list[str]) -> None:
        # The cleaner sees to whatever is harmful.
        super().__init__(escape=False, allow_harmful_protocols=True)
        self._warnings = warnings

    def block_code(self, code: str, info: str | None = None) -> str:
        return code_html(code, next(iter((info or "").split()), "text"))

    def inline_math(self, body: str, display: str = "inline") -> str:
        try:
            return convert(body, display=display)
        except Exception:  # latex2mathml's errors have no base class.
            self._warnings.append(
                f"the formula {body.strip()} is not understood, and is shown as it is."
            )
            return f"<code>{html.escape(body)}</code>"

    def block_math(self, body: str) -> str:
        return f'<span class="formula">{self.inline_math(body, "block")}</span>'

    def latex_environment(self, name: str, body: str) -> str:
        whole = body if name.startswith("equation") else f"\\begin{{{name}}}{body}\\end{{{name}}}"
        return self.block_math(whole)


def markdown_html(text: str, warnings: list[str]) -> str:
    """With Jupyter's rules for where maths begins and ends."""
    return str(MarkdownWithMath(renderer=_Renderer(warnings)).render(text))
