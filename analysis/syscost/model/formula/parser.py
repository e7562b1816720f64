"""Reads a user's formula, and turns the settings of some points into its columns.

A formula is data. formulaic parses it and codes its categories, but is never given an expression,
since it would run that as Python. The arithmetic is done here, from a short list of operations.
"""

import ast
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from syscost.core.errors import SyscostError, unknown_name
from syscost.core.units import SIZE_SETTINGS
from syscost.model.terms import Floats

Setting = bool | int | float | str | None
Settings = Mapping[str, Setting]

_EXAMPLE = '"ns ~ pages + helpers"'
# Interactions multiply, so a longer formula could take for ever to expand.
_MOST_CHARACTERS, _MOST_FACTORS = 500, 16
# Least squares would overflow on the square of a much larger number.
_LARGEST = 1e100
_CATEGORICAL = "C"
_FUNCTIONS: dict[str, np.ufunc] = {
    "I": np.positive,
    "log2": np.log2,
    "log10": np.log10,
    "log": np.log,
    "sqrt": np.sqrt,
    "ceil": np.ceil,
    "floor": np.floor,
    "min": np.minimum,
    "max": np.maximum,
}
_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.USub: np.negative,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
}
_COUNTED = {
    **{"pages": "page", "hot_pages": "hot page", "reads": "read", "helpers": "helper"},
    **{"syscalls": "syscall", "switches": "switch", "faults": "fault", "entries": "entry"},
}

# Gives an expression's values, from a function that gives those of a name.
_Arithmetic = Callable[[Callable[[str], Floats]], Floats]


def _arithmetic(node: ast.expr, names: list[str]) -> _Arithmetic:
    """Refuses anything but numbers, names and the listed operations. Adds the names to `names`."""
    match node:
        case ast.Constant(int(number) | float(number)):
            value = np.array(number, float)
            return lambda _: value
        case ast.Name(name):
            names.append(name)
            return lambda values_of: values_of(name)
        case ast.Call(ast.Name(name), operands, []):
            if name == _CATEGORICAL:
                raise SyscostError("C() stands alone and takes one setting, as in C(helpers).")
            if name not in _FUNCTIONS:
                raise unknown_name("function", name, [*_FUNCTIONS, _CATEGORICAL])
            operation = _FUNCTIONS[name]
        case ast.UnaryOp(operator, only) if type(operator) in _OPERATORS:
            operation, operands = _OPERATORS[type(operator)], [only]
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
            type(sign) in _OPERATORS
        ):
            operation, operands = _OPERATORS[type(sign)], [left, right]
        case _:
            raise SyscostError(
                f"A formula cannot hold {ast.unparse(node)}. It is never run as code, and takes "
                "only names, numbers, arithmetic, comparisons and a few functions such as log2."
            )
    if len(operands) != operation.nin:
        wanted = "one argument" if operation.nin == 1 else "two arguments"
        raise SyscostError(f"In the formula, {ast.unparse(node)} must have {wanted}.")
    parts = [_arithmetic(operand, names) for operand in operands]
    return lambda values_of: np.asarray(operation(*(part(values_of) for part in parts)), float)


def is_numeric_setting(value: object) -> bool:
    """Returns whether a value is a number, and not a switch or a word."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def setting_text(value: Setting) -> str:
    """Returns a setting's value as it stands in a term's name or in a message."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:.15g}" if is_numeric_setting(value) else str(value)


@dataclass(frozen=True)
class FormulaFactor:
    """One of the things that a term multiplies: `pages`, `log2(pages)` or `C(helpers)`."""

    text: str
    names: tuple[str, ...]
    # None for a setting that is taken as it stands.
    arithmetic: _Arithmetic | None = None
    # What it grows by when it grows by 1.
    unit: str = ""
    always_categorical: bool = False

    @classmethod
    def of(cls, text: str, node: ast.expr) -> "FormulaFactor":
        """Returns the factor for an expression, and refuses one that is not plain arithmetic."""
        match node:
            case ast.Name(name):
                unit = f"byte of {name}" if name in SIZE_SETTINGS else f"unit of {name}"
                return cls(text, (name,), unit=_COUNTED.get(name, unit))
            case ast.Call(ast.Name(function), [ast.Name(name)], []) if function == _CATEGORICAL:
                return cls(text, (name,), always_categorical=True)
            case ast.Call(ast.Name("log2"), [doubled], []):
                unit = f"doubling of {ast.unparse(doubled)}"
            case ast.Call(ast.Name("I"), [inner], []):
                unit = "" if isinstance(inner, ast.Compare) else f"unit of {ast.unparse(inner)}"
            case _:
                unit = f"unit of {text}"
        names: list[str] = []
        arithmetic = _arithmetic(node, names)
        return cls(text, tuple(names), arithmetic, unit)

    def categories(self, fitted: Sequence[Settings]) -> list[str]:
        """Returns its values in the order in which they were measured, or none if it is numeric."""
        if self.arithmetic:
            return []
        values = [point[self.names[0]] for point in fitted]
        if all(map(is_numeric_setting, values)) and not self.always_categorical:
            return []
        return list(dict.fromkeys(map(setting_text, values)))

    def values(self, points: Sequence[Settings], categories: list[str]) -> Any:
        """Returns its value at each point: a category, or else a number."""
        if categories:
            values = [setting_text(point[self.names[0]]) for point in points]
            if unseen := [value for value in values if value not in categories]:
                raise unknown_name(self.names[0], unseen[0], categories)
            return pd.Categorical(values, categories)

        def values_of(name: str) -> Floats:
            if any(isinstance(point[name], str) for point in points):
                raise SyscostError(
                    f"{self.text} needs numbers, and the values of {name} are words."
                )
            return np.array([point[name] for point in points], float)

        with np.errstate(all="ignore"):
            numbers = self.arithmetic(values_of) if self.arithmetic else values_of(self.names[0])
        numbers = np.broadcast_to(numbers, len(points))
        if not (usable := np.abs(numbers) < _LARGEST).all():
            point = points[int(usable.argmin())]
            where = ", ".join(
                f"{name}={setting_text(point[name])}" for name in dict.fromkeys(self.names)
            )
            raise SyscostError(f"{self.text} is undefined or too large at {where or 'any point'}.")
        return numbers


class Column(NamedTuple):
    """What one coefficient multiplies. A term with categories has a column for each of them."""

    name: str
    # The term as the formula has it, such as `call:pages`.
    term: str
    # The units of the term's numeric factors.
    per: list[str]
    # The categories, such as `call=function`, from which the coefficient is a difference.
    references: list[str]


@dataclass(frozen=True)
class Formula:
    """A parsed formula: the quantity on its left, and the terms on its right."""

    quantity: str
    # The factors of each term. The intercept has none.
    terms: list[list[FormulaFactor]]

    @property
    def factors(self) -> dict[str, FormulaFactor]:
        return {factor.text: factor for term in self.terms for factor in term}

    @property
    def names(self) -> list[str]:
        """The settings and quantities on the right side."""
        return list(dict.fromkeys(name for f in self.factors.values() for name in f.names))

    def design(
        self, fitted: Sequence[Settings], points: Sequence[Settings]
    ) -> tuple[list[Column], Floats]:
        """Returns the columns that the `fitted` points define, and their values at `points`."""
        import formulaic  # type: ignore[import-untyped]

        parts, factors = formulaic.parser.types, self.factors
        categories = {text: factor.categories(fitted) for text, factor in factors.items()}
        data = {text: factor.values(points, categories[text]) for text, factor in factors.items()}
        looked_up = [
            parts.Term([parts.Factor(f.text, eval_method="lookup") for f in term])
            if term
            else parts.Term([parts.Factor("1", eval_method="literal")])
            for term in self.terms
        ]
        matrix = formulaic.Formula(looked_up).get_model_matrix(
            pd.DataFrame(data, range(len(points))), context={}, output="numpy"
        )
        columns = []
        for term, codings, names in matrix.model_spec.structure:
            own = [factors[f.expr] for f in term.factors if f.expr in factors]
            per = [f.unit for f in own if f.unit and not categories[f.text]]
            reduced = {f.factor.expr for coding in codings for f in coding.factors if f.reduced}
            firsts = [f"{f.names[0]}={categories[f.text][0]}" for f in own if f.text in reduced]
            whole = ":".join(f.text for f in own)
            columns += [Column(name, whole or name, per, firsts) for name in names]
        return columns, np.asarray(matrix, float)


def _sides(text: str) -> tuple[Any, Any]:
    """Returns formulaic's terms on the left of the ~ and on its right."""
    import formulaic

    tokens = list(formulaic.parser.algos.tokenize(text))
    operators = "".join(token.token for token in tokens if token.kind.value == "operator")
    if "~" not in operators:
        raise ValueError(f"it needs a quantity, a ~ and some terms, as in {_EXAMPLE}")
    if "**" in operators or "^" in operators:
        raise ValueError("write a power as I(a**2), and an interaction as a*b")
    numbers = {token.token for token in tokens if token.kind.value == "value"}
    # To formulaic a / is no division, and would quietly fit another model.
    if "/" in operators or numbers - {"0", "1"}:
        raise ValueError("write arithmetic inside I(), as in I(2*a) or I(a/b)")
    brackets = "".join(token.token for token in tokens if token.kind.value == "context")
    if not len(brackets) == 2 * brackets.count("(") == 2 * brackets.count(")"):
        raise ValueError("its brackets must be round ones, in pairs")
    if "|" in operators or "in" in operators or any(token.token == "." for token in tokens):
        raise ValueError("|, %in% and . are not supported, so name each term")
    if tokens[-1].kind.value == "operator":
        raise ValueError(f"a term must follow the last {tokens[-1].token}")
    if sum(token.kind.value in ("name", "python") for token in tokens) > 1 + _MOST_FACTORS:
        raise ValueError(f"it has more than {_MOST_FACTORS} names and functions on its right")
    sides = formulaic.parser.DefaultFormulaParser(feature_flags={"twosided"}).get_terms(text)
    if not hasattr(sides, "lhs"):
        raise ValueError(f"it needs a quantity before the ~, as in {_EXAMPLE}")
    return sides.lhs, sides.rhs


def _factors(term: Any) -> list[FormulaFactor]:
    if str(term) == "1":
        return []
    if any(factor.eval_method.value == "literal" for factor in term.factors):
        raise ValueError("a number cannot be part of an interaction")
    return [
        FormulaFactor.of(f.expr, ast.Name(f.expr))
        if f.eval_method.value == "lookup"
        else FormulaFactor.of(f.expr, ast.parse(f.expr, mode="eval").body)
        for f in term.factors
    ]


@functools.lru_cache
def parse_formula(text: str) -> Formula:
    """Parses a formula, or raises an error that says what is wrong with it."""
    import formulaic

    if len(text) > _MOST_CHARACTERS:
        raise SyscostError(f"The formula is longer than {_MOST_CHARACTERS} characters.")
    try:
        left, right = _sides(text)
        quantities = [factor for term in left for factor in term.factors]
        if len(quantities) != 1 or quantities[0].eval_method.value != "lookup":
            raise ValueError("its left side must be the name of one quantity")
        if not right:
            raise ValueError("its right side has no terms")
        return Formula(quantities[0].expr, [_factors(term) for term in right])
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        why = "what stands in its brackets is not arithmetic"
    except (ValueError, formulaic.errors.FormulaicError) as error:
        why = str(error).partition("\n")[0].rstrip(".")
    raise SyscostError(f"Cannot read the formula {text!r}: {why[:1].lower()}{why[1:]}.")
