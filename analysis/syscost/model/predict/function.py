"""Predicts for a workload: gathers its inputs, and works out its overhead, scenarios and advice."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from syscost.model.additive import AdditiveModel
from syscost.model.predict.assumptions import usual_pages
from syscost.model.predict.overhead import Scenario, predict_overhead
from syscost.model.predict.result import Prediction, host_state
from syscost.model.predict.scenarios import (
    PTI_NAMES,
    StartingScenario,
    advise,
    fitted_pcid,
    scenarios,
)
from syscost.model.predict.workload import GIVEN, gather_inputs
from syscost.model.storage import BOOTS, published_model
from syscost.readers.reading import Combined
from syscost.readers.report import Values

# The settings that say nothing of the program.
_OF_THE_HOST = {"pti", "pcid", "treatment", "batch"}
# Two figures for one overhead agree if they are within the larger of these.
_SAME_SHARE, _SAME_POINTS = 0.1, 0.001


def _pcid_is_dearer(options: dict[str, Scenario]) -> bool:
    with_it, without = (options[PTI_NAMES[pcid]].overhead.value or 0 for pcid in (True, False))
    return with_it > without > 0


def _against_probe(model: AdditiveModel, headline: Scenario, probed: Values) -> Iterator[str]:
    """Yields why the refills differ from a probe's own figure for a flush, if they do."""
    parts = [headline.terms[n].estimate.value for n in ("tlb", "cache") if n in headline.terms]
    theirs = probed.get("measured_flush", probed.get("predicted_flush"))
    if theirs is None or not parts or parts[0] is None or headline.workload.pcid:
        return
    ours = sum(part or 0 for part in parts)
    if math.isclose(ours, theirs, rel_tol=_SAME_SHARE, abs_tol=_SAME_POINTS):
        return
    how = "predicted that a TLB flush after every call adds"
    why = "The probe priced a page from loops that it timed there and then"
    if "measured_flush" in probed:
        how = "measured that a TLB flush after every call adds"
        why = "The probe's figure is from the program itself, and so is the better one"
    reach, pages = model.value_of("reach"), headline.workload.hot_pages or 0
    sweeps = "the model's own sweeps" + (", of another machine" if model.credit else "")
    if reach and pages > reach:
        sweeps += f", in which a flush costs nothing beyond {reach:,.0f} pages"
    yield (
        f"The probe {how} {theirs:.1%}, while the tlb and cache terms here come to {ours:.1%}. "
        f"{why}. These terms are from {sweeps}."
    )


def predict_workload(
    model: AdditiveModel,
    either_boot: bool,
    evidence: Combined | None,
    settings: Mapping[str, object],
) -> Prediction:
    """Predicts for the workload that some readings and settings describe.

    `either_boot` lets the workload's PCID choose between the models of Gregg's two boots.
    """
    workload, sources, warnings = gather_inputs(evidence, settings)
    if "pages" not in sources:
        workload = replace(workload, pages=usual_pages(model))
    if either_boot:
        model = published_model(BOOTS[bool(workload.pcid)])
        if workload.pcid is None and workload.pti:
            warnings.append("PCID is taken to be off, as the dearer case. Set pcid, or add lscpu.")
    # Two boots answer only for the PCID that they had. Asking for another is refused, but a file
    # that merely describes another host is not.
    if model.compares_boots and (either_boot or sources.get("pcid") != GIVEN):
        if workload.pcid not in (None, fitted_pcid(model)):
            source = sources.pop("pcid")
            warnings.append(f"PCID is as it was in the model's boot, whatever {source} says.")
        workload = replace(workload, pcid=fitted_pcid(model))
        headline = predict_overhead(model, replace(workload, pcid=None))
    else:
        headline = predict_overhead(model, workload)
    # A setting that describes another program leaves nothing to compare.
    changed = {name for name, source in sources.items() if source == GIVEN} - _OF_THE_HOST
    if evidence and not changed:
        warnings += _against_probe(model, headline, evidence.values)
    if not workload.pti and sources["pti"] != GIVEN:
        warnings.append(
            "The host does not run PTI, so nothing is added for it; `syscost bill` lists the "
            "mitigations that are on. Set pti=on to suppose it."
        )

    # The overhead is that of the model's treatments. The advice starts from how the host runs.
    state: dict[str, Any] = {n: v for n, v in host_state(model).items() if n not in sources}
    workload = replace(workload, **state)
    as_run = replace(headline.workload, pti=workload.pti, pcid=workload.pcid)
    headline, start = replace(headline, workload=as_run), StartingScenario.of(model, workload)
    options, advice = scenarios(model, start), advise(model, start)
    if _pcid_is_dearer(options):
        warnings.append(
            "The scenario with PCID comes out dearer than the one without only because their "
            "figures are from different machines. On one machine, PCID does not add time."
        )
    return Prediction(advice, sources, start.name, model, workload, headline, options, warnings)
