"""Names that people give to groups of runs, and may write in either case."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

NAMED_BASELINE = re.compile(r"(?:before|baseline)\b", re.IGNORECASE)


def folded(label: str) -> str:
    """Returns a label in lower case, except for options and paths, in which case matters."""
    words = unicodedata.normalize("NFC", label).split()
    return " ".join(w if w.startswith(("-", "/", "./")) else w.casefold() for w in words)


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Maps each folded label to the way in which it is most often written."""
    return {folded(label): label for label, _ in reversed(Counter(labels).most_common())}
