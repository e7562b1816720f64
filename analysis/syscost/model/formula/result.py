"""A fitted formula, and a prediction from one, as users hold them."""

import copy
from typing import TYPE_CHECKING, Any

import pandas as pd

from syscost.cards.card import Card, Shown
from syscost.cards.words import source_line
from syscost.core.errors import SyscostError
from syscost.core.files import PathLike, as_path
from syscost.core.units import counted
from syscost.model.additive import RELATIVE_TOLERANCE, Term, Validation
from syscost.model.formula.fitting import FittedFormula, FormulaResults, predict_formula
from syscost.model.formula.parser import written
from syscost.model.storage import save_model
from syscost.stats.estimate import Estimate

if TYPE_CHECKING:
    from syscost.charts.style import Chart


def _figure(estimate: Estimate) -> str:
    """A cost per byte can be tiny, and so keeps three significant figures however small it is."""
    return format(estimate, "z.3g" if abs(estimate.value or 0) < 0.1 else "")


def formula_card(model: FittedFormula) -> Card:
    source = source_line(model.provenance, model.host, model.credit, capital=False)
    has_notes = any(term.note for term in model.terms.values())
    terms = [
        {"term": name, "value": _figure(term.estimate), "unit": term.unit}
        | ({"note": term.note} if has_notes else {})
        for name, term in model.terms.items()
    ]
    validation = model.validation
    scores = [
        {
            f"held out, {validation['method']}": label,
            "median error": format(Estimate(score["median_error"]), ".1%"),
            f"within {RELATIVE_TOLERANCE:.0%} or the noise": (
                f"{score['within_tolerance']} of {validation['points']}"
            ),
        }
        for label, score in (("this formula", validation), ("a constant", validation["one_term"]))
    ]
    return Card(
        f"Model of {model.experiment}: {model.formula}",
        [f"Fitted to {counted(len(model.points), 'point')} {source} Brackets hold 95% intervals."],
        [terms, scores if validation["points"] else []],
        model.warnings,
    )


def formula_prediction_card(model: FittedFormula, results: FormulaResults) -> Card:
    source = source_line(model.provenance, model.host, model.credit, capital=False)
    settings = ", ".join(f"{name}={written(value)}" for name, value in results.settings.items())
    parts = [
        {"term": term, f"adds ({model.unit})": _figure(Estimate(part))}
        for term, part in results.parts.items()
    ]
    return Card(
        f"Predicted {model.parsed.quantity}: {_figure(results.estimate)}",
        [
            f"At {settings or 'any settings'}, from {model.formula}, fitted to data {source} "
            "Brackets hold an interval that includes the model's held-out error."
        ],
        [parts],
        results.warnings,
    )


class FormulaPrediction(Shown):
    """A formula's quantity at settings of your choice. Made by `FormulaModel.predict`.

    Example:
        >>> model = sc.fit(sc.Study("reference")["seccomp"], formula="ns ~ reads")
        >>> list(model.predict(reads=100).parts)
        ['Intercept', 'reads']
    """

    def __init__(self, model: FittedFormula, results: FormulaResults) -> None:
        self._model = model
        self._results = results

    @property
    def estimate(self) -> Estimate:
        """The quantity, with an interval that includes the model's held-out error."""
        return self._results.estimate

    @property
    def parts(self) -> dict[str, float]:
        """What each term of the formula adds to the estimate's value."""
        return dict(self._results.parts)

    @property
    def warnings(self) -> list[str]:
        """Sentences that say where this extrapolates, and then the model's own warnings."""
        return list(self._results.warnings)

    def to_json(self) -> dict[str, Any]:
        """Returns what `syscost predict --json` prints for a formula's model.

        Example:
            >>> model = sc.fit(sc.Study("reference")["calls"], formula="ns ~ call")
            >>> model.predict(call="getpid").to_json()["quantity"]
            'ns'
        """
        return {
            "quantity": self._model.parsed.quantity,
            "unit": self._model.unit,
            "estimate": self.estimate.to_json(),
            "parts": self.parts,
            "settings": dict(self._results.settings),
            "provenance": self._model.provenance,
            "credit": self._model.credit,
            "warnings": self.warnings,
        }

    def _card(self) -> Card:
        return formula_prediction_card(self._model, self._results)


class FormulaModel(Shown):
    """Your own additive model, fitted. Made by `fit` with a formula, and by `load_model`.

    Example:
        >>> model = sc.fit(sc.Study("reference")["seccomp"], formula="ns ~ reads")
        >>> ns_per_read = model.terms["reads"].estimate
    """

    def __init__(self, model: FittedFormula) -> None:
        self._model = model

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._model.formula

    @property
    def terms(self) -> dict[str, Term]:
        """Each coefficient by name, with its `estimate`, `unit` and `note`."""
        return dict(self._model.terms)

    @property
    def validation(self) -> Validation:
        """The error at points that the fit had not seen, and under `one_term` a constant's."""
        return copy.deepcopy(self._model.validation)

    @property
    def table(self) -> pd.DataFrame:
        """Each point's settings, and its quantity as measured, `fitted` and `held_out`.

        `residual` is measured minus fitted.
        """
        name, points = self._model.parsed.quantity, self._model.points
        figures = pd.DataFrame(
            [(*vars(point.measured).values(), point.fitted, point.held_out) for point in points],
            columns=[name, f"{name}_low", f"{name}_high", "fitted", "held_out"],
            dtype=float,
        )
        figures["residual"] = figures[name] - figures["fitted"]
        return pd.concat([pd.DataFrame([point.settings for point in points]), figures], axis=1)

    @property
    def provenance(self) -> str:
        """Whether the points were measured, emulated, simulated or published."""
        return self._model.provenance

    @property
    def warnings(self) -> list[str]:
        """Sentences about a poor fit, points that were left out, and the runs themselves."""
        return list(self._model.warnings)

    def predict(self, /, *files: object, **settings: object) -> FormulaPrediction:
        """Predicts the formula's quantity, and warns if that is an extrapolation.

        Args:
            files: Must be left out. Only the built-in model reads other tools' output.
            settings: One value for each name on the formula's right side.

        Example:
            >>> model = sc.fit(sc.Study("reference")["seccomp"], formula="ns ~ reads")
            >>> model.predict(reads=100).warnings
            []
        """
        if files:
            names = ", ".join(self._model.parsed.names)
            raise SyscostError(f"A formula's model takes no files. Give settings by name: {names}.")
        return FormulaPrediction(self._model, predict_formula(self._model, settings))

    def chart(self) -> "Chart":
        """Charts each term's share at the fitted settings, above the held-out residuals.

        Example:
            >>> chart = sc.fit(sc.Study("reference")["seccomp"], formula="ns ~ reads").chart()
        """
        from syscost.model.chart import formula_chart

        return formula_chart(self._model)

    def save(self, path: PathLike) -> None:
        """Writes the model as JSON, which `load_model` and `syscost predict` open.

        Args:
            path: The file to write. One that exists is replaced.

        Example:
            >>> sc.fit(sc.Study("reference")["calls"], formula="ns ~ call").save("calls.json")
        """
        save_model(self._model, as_path(path))

    def to_json(self) -> dict[str, Any]:
        """Returns what `syscost fit --formula --json` prints.

        Example:
            >>> model = sc.fit(sc.Study("reference")["seccomp"], formula="ns ~ reads")
            >>> model.to_json()["terms"]["reads"]["unit"]
            'ns per read'
        """
        return {
            "formula": self.formula,
            "experiment": self._model.experiment,
            "terms": {name: term.to_json() for name, term in self.terms.items()},
            "validation": self.validation,
            "provenance": self.provenance,
            "credit": self._model.credit,
            "warnings": self.warnings,
        }

    def _card(self) -> Card:
        return formula_card(self._model)
