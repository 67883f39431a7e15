"""A rule as the text that `parse` reads back."""

import json
import re

from nesyjax.scenes.rules.formulas import (
    COUNTING,
    And,
    Extreme,
    Formula,
    Has,
    If,
    Less,
    Not,
    Or,
    Quantified,
    Related,
    Same,
    Within,
)

KEYWORDS = frozenset(
    ("some", "no", "all", "at", "exactly", "and", "or", "not", "if", "then", "is", "within")
) | {"true", "false", "otherwise"}
WORD = r"\w+(?:-\w+)*"


def as_text(formula: Formula) -> str:
    match formula:
        case Has(a, attribute, value):
            return f"{a}.{quoted(attribute)} = {quoted(value)}"
        case Not(Has(a, attribute, value)):
            return f"{a}.{quoted(attribute)} != {quoted(value)}"
        case Same(a, attribute, b):
            return f"{a}.{quoted(attribute)} = {b}.{quoted(attribute)}"
        case Not(Same(a, attribute, b)):
            return f"{a}.{quoted(attribute)} != {b}.{quoted(attribute)}"
        case Less(a, measure, limit):
            return f"{a}.{measure} < {number_text(limit)}"
        case Not(Less(a, measure, limit)):
            return f"{a}.{measure} >= {number_text(limit)}"
        case Extreme(a, name):
            return f"{a} is {name}"
        case Related(a, name, b):
            return f"{a} {quoted(name)} {b}"
        case Within(a, limit, b):
            return f"{a} within {number_text(limit)} of {b}"
        case Not(part):
            return f"not {_grouped(part)}"
        case And(parts):
            return " and ".join(map(_grouped, parts)) or "true"
        case Or(parts):
            return " or ".join(map(_grouped, parts)) or "false"
        case If(condition, consequence):
            inner = _grouped(condition) if isinstance(condition, If) else as_text(condition)
            return f"if {inner} then {as_text(consequence)}"
        case Quantified(quantifier, variables, body, number):
            head = f"{quantifier} {number}" if quantifier in COUNTING else quantifier
            return f"{head} {', '.join(variables)} ({as_text(body)})"
    return "otherwise"


def quoted(name: str) -> str:
    if re.fullmatch(WORD, name) and name.lower() not in KEYWORDS:
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())


def number_text(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def _grouped(formula: Formula) -> str:
    compound = isinstance(formula, If) or (isinstance(formula, And | Or) and formula.parts)
    return f"({as_text(formula)})" if compound else as_text(formula)
