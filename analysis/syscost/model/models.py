"""`fit`, `load_model` and `predict`, and the models that they give and take."""

import copy
import os
from typing import TYPE_CHECKING, Any, Literal, overload

import pandas as pd

from syscost.cards.card import Card, Shown
from syscost.cards.tables import Table
from syscost.cards.words import INTERVALS, percent, source_line
from syscost.core.errors import SyscostError
from syscost.core.files import PathLike, as_path
from syscost.core.run import check_run_count
from syscost.host.mitigations import is_emulator
from syscost.model import storage
from syscost.model.additive import (
    NOTABLE_OVERHEAD,
    OVERHEAD_TOLERANCE,
    RELATIVE_TOLERANCE,
    AdditiveModel,
    Term,
)
from syscost.model.fitting import fit_model
from syscost.model.formula.fitting import fit_formula
from syscost.model.formula.result import FormulaModel, FormulaPrediction
from syscost.model.observations import reach_summary
from syscost.model.predict.function import predict_workload
from syscost.model.predict.result import Prediction
from syscost.model.storage import EITHER_BOOT, published_model
from syscost.readers.published import PREFIX
from syscost.readers.reading import ReadingLike, combine, reports_of
from syscost.results.comparison import against
from syscost.results.measurement import RunLike
from syscost.stats.estimate import Estimate

if TYPE_CHECKING:
    from syscost.charts.style import Chart


def _terms_table(terms: dict[str, Term]) -> Table:
    return [
        {
            "term": name,
            "value": percent(term.estimate) if term.unit == "fraction" else str(term.estimate),
            "unit": "of the time" if term.unit == "fraction" else term.unit,
            "status": term.status,
            "note": term.note,
        }
        for name, term in terms.items()
    ]


def _validation_table(validation: dict[str, Any]) -> Table:
    tolerance = f"within {RELATIVE_TOLERANCE:.0%} or {OVERHEAD_TOLERANCE * 100:g} points"
    return [
        {
            f"held out, {validation['method']}": label,
            f"median error above {NOTABLE_OVERHEAD:.0%} overhead": format(
                Estimate(score["median_error"]), ".1%"
            ),
            tolerance: f"{score['within_tolerance']} of {validation['points']}",
        }
        for label, score in (
            ("this model", validation),
            ("one cost per call", validation["one_term"]),
        )
    ]


def model_card(model: AdditiveModel) -> Card:
    source = source_line(model.provenance, model.host, model.credit, capital=False)
    return Card(
        "Additive overhead model",
        [f"Fitted to {len(model.points)} points {source} {INTERVALS}"],
        [
            _terms_table(model.terms),
            [
                {"whole cost of a": event, "ns": str(cost.estimate), "note": cost.note}
                for event, cost in model.costs.items()
            ],
            _validation_table(model.validation),
        ],
        model.warnings,
    )


class Model(Shown):
    """The built-in model of overhead, fitted. Made by `fit` and `load_model`.

    Example:
        >>> model = sc.fit(sc.Study("reference")["seccomp"])
        >>> model.terms["direct"].status
        'fitted'
    """

    def __init__(self, model: AdditiveModel, either_boot: bool = False) -> None:
        self._model = model
        # Whether this stands for both of Gregg's boots, of which `pcid` chooses one.
        self._either_boot = either_boot

    @property
    def terms(self) -> dict[str, Term]:
        """Each coefficient by name, with its `estimate`, `unit`, `status` and `note`."""
        return dict(self._model.terms)

    @property
    def costs(self) -> dict[str, Term]:
        """The whole, untreated time of a syscall, a switch and a fault, where a run gave it."""
        return dict(self._model.costs)

    @property
    def validation(self) -> dict[str, Any]:
        """The error at points that the fit had not seen, and the same for a one-term model."""
        return self._model.validation

    @property
    def table(self) -> pd.DataFrame:
        """The fitted points: overhead as measured, by factor, as fitted and as held out."""
        return pd.DataFrame(self._model.points)

    @property
    def provenance(self) -> str:
        """Whether the points were measured, emulated, simulated or published."""
        return self._model.provenance

    @property
    def warnings(self) -> list[str]:
        """Sentences about a poor fit, terms that the data do not identify, and the runs."""
        return list(self._model.warnings)

    def predict(self, *files: ReadingLike, **settings: object) -> Prediction:
        """Predicts a workload's overhead, with scenarios and advice.

        Args:
            files: Other tools' output about the workload: whatever `read` takes or gives.
            settings: The workload's rates and sizes, which replace what the files say.
                `syscost.predict` lists them.

        Example:
            >>> model = sc.load_model("published:gregg")
            >>> overhead = model.predict(syscalls_per_s=75_000, hot_pages=60).overhead
        """
        if is_emulator(self._model.host):
            raise SyscostError(
                "This model was fitted under software emulation, so its terms are the emulator's "
                "and predict nothing about hardware. Fit runs from KVM or from real reboots, or "
                "use published:gregg."
            )
        evidence = combine(reports_of(files)) if files else None
        return Prediction(predict_workload(self._model, self._either_boot, evidence, settings))

    def chart(self) -> "Chart":
        """Charts each term's share against the syscall rate, above the held-out residuals.

        Example:
            >>> chart = sc.load_model("published:gregg-pcid").chart()
        """
        from syscost.model.chart import model_chart

        return model_chart(self._model)

    def save(self, path: PathLike) -> None:
        """Writes the model as JSON, which `load_model` and `syscost predict` open.

        Args:
            path: The file to write. One that exists is replaced.

        Example:
            >>> sc.fit(sc.Study("reference")["seccomp"]).save("model.json")
        """
        storage.save_model(self._model, as_path(path))

    def to_json(self) -> dict[str, Any]:
        """Returns what `syscost fit --json` prints.

        Example:
            >>> sc.load_model("published:gregg").to_json()["terms"]["direct"]["unit"]
            'ns per syscall'
        """
        stored = self._model.to_json()
        keys = ("terms", "costs", "shape", "validation", "provenance", "credit", "warnings")
        return copy.deepcopy({key: stored[key] for key in keys})

    def _card(self) -> Card:
        return model_card(self._model)


Baselines = RunLike | list[RunLike] | None
_Published = Literal["published:gregg", "published:gregg-pcid", "published:gregg-nopcid"]


@overload
def fit(*runs: RunLike, baseline: Baselines = None, reach: RunLike | None = None) -> Model: ...
@overload
def fit(*runs: RunLike, baseline: Baselines = None, formula: str) -> FormulaModel: ...
@overload
def fit(
    *runs: RunLike, baseline: Baselines, reach: RunLike | None, formula: str | None
) -> Model | FormulaModel: ...
def fit(
    *runs: RunLike,
    baseline: Baselines = None,
    reach: RunLike | None = None,
    formula: str | None = None,
) -> Model | FormulaModel:
    """Fits the built-in model of overhead to sweeps, or your own formula to any runs.

    Args:
        runs: Runs of one machine, or their paths. For the built-in model, a seccomp sweep gives
            the direct term, a flush sweep the TLB's terms, and a `mixed` run those of switches
            and faults. For a formula they are runs of any one experiment.
        baseline: The untreated side where it was measured apart, as with two boots. The fit is
            then of the difference. Give one for all the runs, or a list with one for each.
        reach: A reach run of the same machine, which gives the built-in model the TLB's size
            where the sweeps do not show it. It may also be given among the runs.
        formula: A quantity, a `~`, and terms made of settings, such as `"ns ~ pages + helpers"`.
            `a:b` is an interaction, `a*b` is `a + b + a:b`, and `- 1` drops the intercept.
            `C(a)` takes numbers as categories. `I(a*b)`, `log2(a)` and the like do arithmetic.

    Example:
        >>> study = sc.Study("reference")
        >>> sc.fit(study["seccomp"]).terms["direct"].unit
        'ns per syscall'
        >>> sc.fit(study["seccomp"], formula="ns ~ reads").terms["reads"].unit
        'ns per read'
    """
    if not runs:
        raise SyscostError("A fit needs at least one run.")
    if not isinstance(formula, str | None):
        raise SyscostError(
            f'A formula is text, such as "ns ~ reads", not {type(formula).__name__}.'
        )
    if formula is not None and reach is not None:
        raise SyscostError(
            "A reach run serves only the built-in model. Leave it or the formula out."
        )
    check_run_count(len(runs))
    baselines = baseline if isinstance(baseline, list) else [baseline] * len(runs)
    if len(baselines) != len(runs):
        raise SyscostError(f"Give one baseline, or one for each of the {len(runs)} runs.")
    summaries = [against(*pair) for pair in zip(baselines, runs, strict=True)]
    if formula is not None:
        return FormulaModel(fit_formula(formula, summaries))
    return Model(fit_model(summaries if reach is None else [*summaries, reach_summary(reach)]))


@overload
def load_model(path: _Published) -> Model: ...
@overload
def load_model(path: PathLike) -> Model | FormulaModel: ...
def load_model(path: PathLike) -> Model | FormulaModel:
    """Opens a saved model, whether built-in or a formula's.

    Args:
        path: A file from a model's `save` or from `syscost fit --out`. `published:gregg-pcid` and
            `published:gregg-nopcid` are the models of Brendan Gregg's two PTI boots, and with
            `published:gregg` a prediction's `pcid` chooses between them.

    Example:
        >>> sc.load_model("published:gregg").provenance
        'published'
    """
    if not isinstance(path, str | os.PathLike):
        raise SyscostError(
            f"Expected the path of a model, not a {type(path).__name__}. Models come from fit."
        )
    if str(path).startswith(PREFIX):
        name = str(path).removeprefix(PREFIX)
        return Model(published_model(name), either_boot=name == EITHER_BOOT)
    stored = storage.read_model(as_path(path))
    return Model(stored) if isinstance(stored, AdditiveModel) else FormulaModel(stored)


@overload
def predict(
    model: Model | _Published, /, *files: ReadingLike, **settings: object
) -> Prediction: ...
@overload
def predict(
    model: FormulaModel | PathLike, /, *files: ReadingLike, **settings: object
) -> Prediction | FormulaPrediction: ...
def predict(
    model: Model | FormulaModel | PathLike, /, *files: ReadingLike, **settings: object
) -> Prediction | FormulaPrediction:
    """Predicts a workload's overhead, with scenarios and advice; or a formula's quantity.

    Args:
        model: A model from `fit`, or whatever `load_model` takes.
        files: Other tools' output about the workload: whatever `read` takes or gives.
        settings: These replace what the files say: `syscalls_per_s` (required),
            `context_switches_per_s`, `page_faults_per_s`, `wss`, `touched_pages` or `hot_pages`,
            `bytes_between_calls`, `pages`, `pattern`, `stride`, `treatment`, `pti`, `pcid` and
            `batch`. Rates are per CPU-second. With `cpu_s`, the CPU time of the work, they may be
            counts instead: `syscalls`, `context_switches` and `page_faults`.
            A formula's model takes no files, and one setting for each name on its right side.

    Example:
        >>> prediction = sc.predict("published:gregg", syscalls_per_s=50_000, pcid=True)
        >>> 0 < prediction.overhead.value < 0.05
        True
    """
    opened = model if isinstance(model, Model | FormulaModel) else load_model(model)
    return opened.predict(*files, **settings)
