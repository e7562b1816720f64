"""Where the files that ship with the package are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent

DATA = _PACKAGE / "data"
REFERENCE_RUNS = DATA / "reference"
REFERENCE_BOOTS = DATA / "boots"
NOTEBOOKS = _PACKAGE / "notebooks"
C_SOURCES = _PACKAGE / "kernels_c"
