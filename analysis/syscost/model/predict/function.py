"""Predicts for a workload: gathers its inputs, and works out its overhead, scenarios and advice."""

import itertools
import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from syscost.model.additive import AdditiveModel
from syscost.model.predict.assumptions import usual_pages
from syscost.model.predict.overhead import Scenario, predict_overhead
from syscost.model.predict.scenarios import (
    PTI_NAMES,
    Advice,
    Starting,
    advise,
    fitted_pcid,
    scenarios,
    under_pti,
)
from syscost.model.predict.workload import GIVEN, Workload, gather
from syscost.model.storage import BOOTS, published_model
from syscost.readers.reading import Combined
from syscost.readers.report import Values

_SCENARIO_KEYS = ("overhead", "throughput_loss", "is_bound", "lacks_refills", "terms", "provenance")

# The grid around a workload, for charts that have no kernel to ask.
_RATES = [step * 10**power for power in range(3, 6) for step in (1, 2, 3, 5, 7)] + [10**6]

_HOT_PAGES = [0, 16, 32, 64, 128, 256, 512, 1024]

_USUAL_HOT_PAGES = 64

# The settings that say nothing of the program.
_OF_THE_HOST = {"pti", "pcid", "treatment", "batch"}

# Two figures for one overhead agree if they are within the larger of these.
_SAME_SHARE, _SAME_POINTS = 0.1, 0.001


class Assumption(NamedTuple):
    """Why a setting that was neither given nor read is as it is."""

    reason: str
    # False where no value stands in for the setting.
    has_value: bool = True


@dataclass(frozen=True)
class PredictionResults:
    model: AdditiveModel
    # As it was described. Each scenario's has its gaps filled.
    workload: Workload
    sources: dict[str, str]
    # The workload under the model's own treatments.
    headline: Scenario
    # The name of the scenario that the advice starts from.
    current: str
    scenarios: dict[str, Scenario]
    advice: list[Advice]
    # The warnings that are not about the headline.
    remarks: list[str]

    def warnings(self, without_terms: Container[str] = ()) -> list[str]:
        gaps = [text for name, text in self.headline.gaps.items() if name not in without_terms]
        return [*self.remarks, *gaps, *self.headline.extrapolations]

    @property
    def assumed(self) -> dict[str, Assumption]:
        """What stands in for each setting that was neither given nor read."""
        filled = self.headline.workload
        usual, absent = Assumption("assumed"), Assumption("not given", has_value=False)
        left_out = Assumption("not given, so left out", has_value=False)
        found = {
            "context_switches_per_s": left_out,
            "page_faults_per_s": left_out,
            "wss": absent,
            "hot_pages": absent if filled.hot_pages is None else usual,
            "bytes_between_calls": Assumption("as in the sweep at this rate")
            if filled.wss
            else usual,
            "pages": usual,
            "pattern": Assumption("as in the sweep"),
            "stride": Assumption("as in the sweep"),
            "pti": usual,
            "pcid": Assumption("not given, so as fitted", has_value=False),
        }
        found |= dict.fromkeys(_host_state(self.model), Assumption("as on the model's host"))
        given = {*self.sources, *(["hot_pages"] if "touched_pages" in self.sources else [])}
        return {name: why for name, why in found.items() if name not in given}

    def to_json(self) -> dict[str, Any]:
        return self.headline.to_json() | {
            "warnings": self.warnings(),
            "sources": dict(self.sources),
            "assumed": {name: why.reason for name, why in self.assumed.items()},
            "current_scenario": self.current,
            "scenarios": [
                {"name": name, "source": scenario.source}
                | {key: scenario.to_json()[key] for key in _SCENARIO_KEYS}
                for name, scenario in self.scenarios.items()
            ],
            "advice": [advice.to_json() for advice in self.advice],
            "credit": self.model.credit,
        }


def _host_state(model: AdditiveModel) -> dict[str, bool]:
    """Returns what is known of PTI and PCID on the machine where stand-ins were measured."""
    known = {} if model.compares_boots else {n: model.host.get(n) for n in ("pti", "pcid")}
    return {name: bool(on) for name, on in known.items() if on is not None}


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
) -> PredictionResults:
    workload, sources, warnings = gather(evidence, settings)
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
    state: dict[str, Any] = {n: v for n, v in _host_state(model).items() if n not in sources}
    workload = replace(workload, **state)
    as_run = replace(headline.workload, pti=workload.pti, pcid=workload.pcid)
    headline, start = replace(headline, workload=as_run), Starting.of(model, workload)
    options, advice = scenarios(model, start), advise(model, start)
    if _pcid_is_dearer(options):
        warnings.append(
            "The scenario with PCID comes out dearer than the one without only because their "
            "figures are from different machines. On one machine, PCID does not add time."
        )
    return PredictionResults(
        model, workload, sources, headline, start.name, options, advice, warnings
    )


def starting_point(prediction: PredictionResults) -> tuple[float, int]:
    """The workload's rate and hot pages, which the grid includes."""
    workload = prediction.workload
    hot_pages = workload.hot_pages if workload.touched_pages is None else workload.touched_pages
    rate = max(round(prediction.workload.syscalls_per_s), 1)
    return rate, _USUAL_HOT_PAGES if hot_pages is None else hot_pages


def scenario_grid(prediction: PredictionResults) -> pd.DataFrame:
    """Returns the overhead under PTI for each rate, number of hot pages, PCID and page size."""
    own_rate, own_pages = starting_point(prediction)
    rates, hot = np.union1d(_RATES, [own_rate]), np.union1d(_HOT_PAGES, [own_pages])
    rows = []
    for pcid in (False, True):
        basis = under_pti(prediction.model, pcid)
        for pages, hot_pages, rate in itertools.product(
            ("base", "thp"), hot.tolist(), rates.tolist()
        ):
            setting = {"syscalls_per_s": rate, "hot_pages": hot_pages, "pages": pages}
            touched = None if prediction.workload.touched_pages is None else hot_pages
            changed = replace(prediction.workload, pti=True, touched_pages=touched, **setting)
            scenario = basis.scenario(changed)
            terms = {name: term.estimate.value for name, term in scenario.terms.items()}
            labels = {"pcid": int(pcid), "partial": int(scenario.lacks_refills)}
            rows.append(setting | labels | scenario.overhead.to_json() | terms)
    return pd.DataFrame(rows)
