"""Measure, model and explain what system calls and TLB misses cost on this machine.

Names load on first use, so importing syscost is instant and has no side effects.
"""

import importlib
from typing import TYPE_CHECKING

from syscost.version import VERSION as __version__

if TYPE_CHECKING:
    from syscost.api.checkup import doctor
    from syscost.api.measurement import Measurement, load
    from syscost.api.measuring import measure
    from syscost.api.modelling import Model, Prediction, fit, load_model, predict
    from syscost.api.studies import Study
    from syscost.errors import SyscostError
    from syscost.stats.estimate import Estimate

_HOMES = {
    "api.checkup": ["doctor"],
    "api.measurement": ["Measurement", "load"],
    "api.measuring": ["measure"],
    "api.modelling": ["Model", "Prediction", "fit", "load_model", "predict"],
    "api.studies": ["Study"],
    "errors": ["SyscostError"],
    "stats.estimate": ["Estimate"],
}

__all__ = [
    "Estimate",
    "Measurement",
    "Model",
    "Prediction",
    "Study",
    "SyscostError",
    "__version__",
    "doctor",
    "fit",
    "load",
    "load_model",
    "measure",
    "predict",
]


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"syscost.{module}"), name)
    raise AttributeError(f"module 'syscost' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
