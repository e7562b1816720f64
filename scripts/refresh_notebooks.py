"""Redraws the committed notebooks and the README's chart from the reference study.

Usage: refresh_notebooks.py [--measure] [NUMBER...]
With --measure, records that study on this machine first. Numbers choose some of the notebooks.
"""

import sys
from pathlib import Path

from syscost import load
from syscost.api.studies import measure_study
from syscost.charts.renderer import small_png
from syscost.experiments.study_plan import STUDY
from syscost.files import write_atomically
from syscost.publishing.execution import (
    execute_notebook,
    notebook_bytes,
    notebook_paths,
    set_source,
)
from syscost.resources import REFERENCE_RUNS

if "--measure" in sys.argv:
    measure_study(list(STUDY), quick=False, folder=REFERENCE_RUNS)
numbers = [int(word) for word in sys.argv[1:] if word.isdigit()]
for path in notebook_paths():
    if numbers and int(path.name[:2]) not in numbers:
        continue
    notebook = execute_notebook(path, "reference", path.parent)
    set_source(notebook, "live")
    write_atomically(path, notebook_bytes(notebook))
    print(f"{path.name}: {path.stat().st_size // 1000} kB")

chart = load(REFERENCE_RUNS / "jump.parquet").chart("refill_ns_per_page", "bytes_between_calls")
picture = Path(__file__).parents[1] / "docs/jump.png"
write_atomically(picture, small_png(chart.to_dict())[0])
