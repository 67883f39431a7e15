"""The rule language: first-order logic with counting, over the objects of one scene.

Different variables always stand for different objects.
"""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

Quantifier = Literal["some", "no", "all", "at least", "at most", "exactly"]
COUNTING: tuple[Quantifier, ...] = ("at least", "at most", "exactly")
KEYWORDS = frozenset(
    ("some", "no", "all", "at", "exactly", "and", "or", "not", "if", "then", "is", "within")
) | {"true", "false", "otherwise"}
WORD = r"\w+(?:-\w+)*"


@dataclasses.dataclass(frozen=True)
class Has:
    """`a.color = red`"""

    variable: str
    attribute: str
    value: str


@dataclasses.dataclass(frozen=True)
class Among:
    """`a.category in {bus, car}`"""

    variable: str
    attribute: str
    values: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Same:
    """`a.color = b.color`"""

    variable: str
    attribute: str
    other: str


@dataclasses.dataclass(frozen=True)
class Extreme:
    """`a is leftmost`"""

    variable: str
    name: str


@dataclasses.dataclass(frozen=True)
class Less:
    """`a.x < 240`, or if it is `relative` to the image, `a.x < 50%`"""

    variable: str
    measure: str
    limit: float
    relative: bool = False


@dataclasses.dataclass(frozen=True)
class Related:
    """`a left_of b`"""

    variable: str
    name: str
    other: str


@dataclasses.dataclass(frozen=True)
class Within:
    """`a within 40 of b`, or if it is `relative` to the image, `a within 10% of b`"""

    variable: str
    limit: float
    other: str
    relative: bool = False


@dataclasses.dataclass(frozen=True)
class Overlaps:
    """`a overlaps b by 30%`, which is a share of the box of a"""

    variable: str
    limit: float
    other: str


@dataclasses.dataclass(frozen=True)
class Not:
    part: "Formula"


@dataclasses.dataclass(frozen=True)
class And:
    parts: tuple["Formula", ...]


@dataclasses.dataclass(frozen=True)
class Or:
    parts: tuple["Formula", ...]


@dataclasses.dataclass(frozen=True)
class If:
    condition: "Formula"
    consequence: "Formula"


@dataclasses.dataclass(frozen=True)
class Quantified:
    """`some a, b (...)`, or with one variable and a number, `at least 3 a (...)`."""

    quantifier: Quantifier
    variables: tuple[str, ...]
    body: "Formula"
    number: int = 0


@dataclasses.dataclass(frozen=True)
class Otherwise:
    """A whole rule, which holds where no other rule of its task does."""


Limited: TypeAlias = Less | Within | Overlaps
Test: TypeAlias = Has | Among | Same | Extreme | Related | Limited
Formula: TypeAlias = Test | Not | And | Or | If | Quantified | Otherwise

TRUE = And(())
FALSE = Or(())


def all_of(*parts: Formula) -> Formula:
    flat = [each for part in parts for each in (part.parts if isinstance(part, And) else [part])]
    return flat[0] if len(flat) == 1 else And(tuple(flat))


def any_of(*parts: Formula) -> Formula:
    flat = [each for part in parts for each in (part.parts if isinstance(part, Or) else [part])]
    return flat[0] if len(flat) == 1 else Or(tuple(flat))


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, And) else (formula,)


def negate(formula: Formula) -> Formula:
    """Returns the negation, moved inward as far as that makes it easier to read."""
    match formula:
        case Not(part):
            return part
        case And(parts):
            return any_of(*map(negate, parts))
        case Or(parts):
            return all_of(*map(negate, parts))
        case If(condition, consequence):
            return all_of(condition, negate(consequence))
        case Quantified("some", variables, body):
            return negate_some(variables, body)
        case Quantified("no", variables, body):
            return Quantified("some", variables, body)
        case Quantified("all", variables, body):
            return Quantified("some", variables, negate(body))
        case Quantified("at least", variables, body, number) if number:
            return Quantified("at most", variables, body, number - 1)
        case Quantified("at most", variables, body, number):
            return Quantified("at least", variables, body, number + 1)
    return Not(formula)


def negate_some(variables: tuple[str, ...], body: Formula) -> Formula:
    """Returns "no objects meet `body`", with `all` where it would be a double negative."""
    denied = [part for part in conjuncts(body) if is_denial(part) and not _is_bound(part)]
    if not denied:
        return Quantified("no", variables, body)
    given = [part for part in conjuncts(body) if part not in denied]
    required = any_of(*map(negate, denied))
    return Quantified("all", variables, If(all_of(*given), required) if given else required)


def is_denial(formula: Formula) -> bool:
    quantifier = isinstance(formula, Quantified) and formula.quantifier
    return isinstance(formula, Not) or quantifier in ("no", "at most")


def variables_of(test: Formula) -> tuple[str, ...]:
    """Returns the one or two variables of a test. Any other node has none of its own."""
    return tuple(getattr(test, field) for field in ("variable", "other") if hasattr(test, field))


def parts_of(formula: Formula) -> tuple[Formula, ...]:
    match formula:
        case And(parts) | Or(parts):
            return parts
        case Not(part) | Quantified(_, _, part):
            return (part,)
        case If(condition, consequence):
            return condition, consequence
    return ()


def walk(formula: Formula) -> Iterator[Formula]:
    yield formula
    for part in parts_of(formula):
        yield from walk(part)


def rewrite(formula: Formula, change: Callable[[Formula], Formula]) -> Formula:
    """Applies `change` to every node, from the tests upward."""
    parts = tuple(rewrite(part, change) for part in parts_of(formula))
    match formula:
        case And() | Or():
            formula = type(formula)(parts)
        case Not() | If():
            formula = type(formula)(*parts)
        case Quantified():
            formula = dataclasses.replace(formula, body=parts[0])
    return change(formula)


def rename_variables(formula: Formula, names: dict[str, str]) -> Formula:
    def rename(node: Formula) -> Formula:
        if isinstance(node, Quantified):
            variables = tuple(names.get(each, each) for each in node.variables)
            return dataclasses.replace(node, variables=variables)
        own = zip(("variable", "other"), variables_of(node), strict=False)
        changes = {field: names.get(name, name) for field, name in own}
        return dataclasses.replace(node, **changes)  # type: ignore[arg-type]

    return rewrite(formula, rename)


def depth_of(formula: Formula) -> int:
    """Returns the most variables that are bound at once."""
    own = len(formula.variables) if isinstance(formula, Quantified) else 0
    return own + max(map(depth_of, parts_of(formula)), default=0)


def as_text(formula: Formula) -> str:
    """Returns a rule as the text that `parse` reads back."""
    match formula:
        case Has(a, attribute, value):
            return f"{a}.{quote(attribute)} = {quote(value)}"
        case Not(Has(a, attribute, value)):
            return f"{a}.{quote(attribute)} != {quote(value)}"
        case Among(a, attribute, values):
            return f"{a}.{quote(attribute)} in {{{', '.join(map(quote, values))}}}"
        case Not(Among(a, attribute, values)):
            return f"{a}.{quote(attribute)} not in {{{', '.join(map(quote, values))}}}"
        case Same(a, attribute, b):
            return f"{a}.{quote(attribute)} = {b}.{quote(attribute)}"
        case Not(Same(a, attribute, b)):
            return f"{a}.{quote(attribute)} != {b}.{quote(attribute)}"
        case (Less() as test) | Not(Less() as test):
            sign, limit = comparison_of(test, denied=test is not formula)
            return f"{test.variable}.{test.measure} {sign} {number_text(limit, test.relative)}"
        case Extreme(a, name):
            return f"{a} is {name}"
        case Related(a, name, b):
            return f"{a} {quote(name)} {b}"
        case Within(a, limit, b, relative):
            return f"{a} within {number_text(limit, relative)} of {b}"
        case Overlaps(a, limit, b):
            return f"{a} overlaps {b} by {number_text(limit, percent=True)}"
        case Not(part):
            return f"not {_bracket(part)}"
        case And(parts):
            return " and ".join(map(_bracket, parts)) or "true"
        case Or(parts):
            return " or ".join(map(_bracket, parts)) or "false"
        case If(condition, consequence):
            inner = _bracket(condition) if isinstance(condition, If) else as_text(condition)
            return f"if {inner} then {as_text(consequence)}"
        case Quantified(quantifier, variables, body, number):
            head = f"{quantifier} {number}" if quantifier in COUNTING else quantifier
            return f"{head} {', '.join(variables)} ({as_text(body)})"
    return "otherwise"


def quote(name: str) -> str:
    if re.fullmatch(WORD, name) and name.lower() not in KEYWORDS:
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())


def number_text(number: float, percent: bool = False) -> str:
    return repr(float(number)).removesuffix(".0") + "%" * percent


def comparison_of(test: Less, denied: bool) -> tuple[str, float]:
    """Returns the sign and the limit as they were written: `<= 3` is held as `<` the next float."""
    before = math.nextafter(test.limit, -math.inf)
    if len(number_text(before)) < len(number_text(test.limit)):
        return ">" if denied else "<=", before
    return ">=" if denied else "<", test.limit


def _bracket(formula: Formula) -> str:
    compound = isinstance(formula, If) or (isinstance(formula, And | Or) and formula.parts)
    return f"({as_text(formula)})" if compound else as_text(formula)


def _is_bound(formula: Formula) -> bool:
    """Tells whether it is a lower bound such as `a.x >= 240`, which reads as no negation."""
    return isinstance(formula, Not) and isinstance(formula.part, Less)
