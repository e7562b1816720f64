"""Gives a notebook's charts the pictures that GitHub and an untrusted JupyterLab show.

They are drawn here and not in the kernels, since the drawing engine takes seconds to start.
"""

import base64
from typing import Any

from nbformat import NotebookNode

from syscost.charts.renderer import small_png
from syscost.host.limits import why_no_drawing
from syscost.publishing.notebooks import chart_outputs, chart_type

_PNG = "image/png"


def loads_an_address(spec: Any) -> bool:
    """Whether a chart takes its data or its images from a URL."""
    if isinstance(spec, list):
        return any(map(loads_an_address, spec))
    if not isinstance(spec, dict):
        return False
    parts = [part for name, part in spec.items() if name not in ("datasets", "values")]
    return "url" in spec or loads_an_address(parts)


def add_pictures(notebook: NotebookNode, earlier: NotebookNode | None = None) -> list[str]:
    """Takes the picture from `earlier` where it has the same chart. Returns any warnings."""
    drawn = [o for o in chart_outputs(earlier) if _PNG in o.data] if earlier else []
    warnings = []
    for output in chart_outputs(notebook):
        kind = chart_type(output)
        spec = output.data[kind]
        output.data.pop(_PNG, None)
        if same := next((o for o in drawn if o.data.get(kind) == spec), None):
            output.data[_PNG], size = same.data[_PNG], same.metadata.get(_PNG, {})
        elif loads_an_address(spec):
            continue
        elif reason := why_no_drawing():
            warnings = [f"its charts are not drawn. {reason}"]
            continue
        else:
            try:
                png, size = small_png(spec)
            except ValueError as error:
                warnings.append(f"a chart cannot be drawn: {' '.join(str(error).split())[:200]}")
                continue
            output.data[_PNG] = base64.b64encode(png).decode()
        output.metadata[_PNG] = size
    return warnings
