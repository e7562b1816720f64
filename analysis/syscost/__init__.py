"""Measure, model and explain what system calls and TLB misses cost on this machine.

Names load on first use, so importing syscost is instant and has no side effects.
"""

import importlib

from syscost.version import VERSION as __version__

# Importing typing would take most of this module's time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from syscost.api.billing import Bill, bill
    from syscost.api.booting import Boots, boots, load_boots
    from syscost.api.checkup import doctor
    from syscost.api.comparing import Comparison, compare
    from syscost.api.explaining import Explanation, explain
    from syscost.api.fleets import Fleet, fleet
    from syscost.api.formulas import FormulaModel, FormulaPrediction
    from syscost.api.kpti import KptiCurves, kpti_curves
    from syscost.api.loading import load
    from syscost.api.measurement import Measurement, published
    from syscost.api.measuring import measure
    from syscost.api.modelling import Model, fit, load_model, predict
    from syscost.api.predicting import Prediction
    from syscost.api.reading import Reading, read
    from syscost.api.repeating import repeat
    from syscost.api.simulating import simulate
    from syscost.api.studies import Study
    from syscost.errors import SyscostError
    from syscost.experiments.kernel import Kernel
    from syscost.explorer.app import explore
    from syscost.programs.probe.function import probe
    from syscost.programs.probe.result import Probe
    from syscost.programs.trial.function import trial
    from syscost.programs.trial.result import Trial
    from syscost.stats.estimate import Estimate

_HOMES = {
    "api.billing": ["Bill", "bill"],
    "api.booting": ["Boots", "boots", "load_boots"],
    "api.checkup": ["doctor"],
    "api.comparing": ["Comparison", "compare"],
    "api.explaining": ["Explanation", "explain"],
    "api.fleets": ["Fleet", "fleet"],
    "api.formulas": ["FormulaModel", "FormulaPrediction"],
    "api.kpti": ["KptiCurves", "kpti_curves"],
    "api.loading": ["load"],
    "api.measurement": ["Measurement", "published"],
    "api.measuring": ["measure"],
    "api.modelling": ["Model", "fit", "load_model", "predict"],
    "api.predicting": ["Prediction"],
    "api.reading": ["Reading", "read"],
    "api.repeating": ["repeat"],
    "api.simulating": ["simulate"],
    "api.studies": ["Study"],
    "errors": ["SyscostError"],
    "experiments.kernel": ["Kernel"],
    "explorer.app": ["explore"],
    "programs.probe.function": ["probe"],
    "programs.probe.result": ["Probe"],
    "programs.trial.function": ["trial"],
    "programs.trial.result": ["Trial"],
    "stats.estimate": ["Estimate"],
}

__all__ = [
    "Bill",
    "Boots",
    "Comparison",
    "Estimate",
    "Explanation",
    "Fleet",
    "FormulaModel",
    "FormulaPrediction",
    "Kernel",
    "KptiCurves",
    "Measurement",
    "Model",
    "Prediction",
    "Probe",
    "Reading",
    "Study",
    "SyscostError",
    "Trial",
    "__version__",
    "bill",
    "boots",
    "compare",
    "doctor",
    "explain",
    "explore",
    "fit",
    "fleet",
    "kpti_curves",
    "load",
    "load_boots",
    "load_model",
    "measure",
    "predict",
    "probe",
    "published",
    "read",
    "repeat",
    "simulate",
    "trial",
]


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            from syscost.notebook import shorten_tracebacks

            shorten_tracebacks()
            return getattr(importlib.import_module(f"syscost.{module}"), name)
    raise AttributeError(f"module 'syscost' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: "Any") -> None:
    """What `%load_ext syscost` calls."""
    from syscost.magic import KernelMagic
    from syscost.notebook import shorten_tracebacks

    shorten_tracebacks()
    shell.register_magics(KernelMagic)
