"""Redraws the committed notebooks from the reference study; --measure records that first."""

import sys

from syscost.api.studies import measure_study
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
for path in notebook_paths():
    notebook = execute_notebook(path, "reference", path.parent)
    set_source(notebook, "live")
    write_atomically(path, notebook_bytes(notebook))
    print(f"{path.name}: {path.stat().st_size // 1000} kB")
