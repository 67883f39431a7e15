"""Rules and objects in English."""

from collections.abc import Mapping, Sequence

import numpy as np

from nesyjax.core.percepts import UNSTATED, Vocabulary
from nesyjax.scenes.rules.formulas import (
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
    conjuncts,
    number_text,
    variables_of,
    walk,
)
from nesyjax.scenes.rules.geometry import RELATIONS

_NOUNS = ("category", "shape", "kind", "type", "class", "name")  # attributes whose values are nouns
_NO_ADJECTIVES = ("yes", "no", "none")
_PREPOSITIONS = ("left", "right", "front", "behind", "on", "in", "under", "near", "beside")
_PHRASES = {
    "overlaps": "overlapping",
    "front": "in front of",
    "left": "left of",
    "right": "right of",
}


def describe_object(values: Mapping[str, str], plural: bool = False) -> str:
    """Returns a noun phrase, such as "large red cube" or "object with sides 4"."""
    truths = {"true": "{}", "false": "not {}"}
    values = {
        name: truths.get(own.casefold(), "").format(name) or own for name, own in values.items()
    }
    plain = {name: value for name, value in values.items() if _is_word(value)}
    noun = next((plain.pop(name) for name in list(plain) if name.casefold() in _NOUNS), "object")
    if plural:
        noun += "es" if noun.endswith(("s", "x", "ch", "sh")) else "s"
    adjectives = sorted(plain, key=lambda name: name.casefold() != "size")
    others = [f"{name} {value}" for name, value in values.items() if not _is_word(value)]
    phrase = " ".join([*map(plain.__getitem__, adjectives), noun])
    return f"{phrase} with {' and '.join(others)}" if others else phrase


def name_objects(vocabulary: Vocabulary, nodes: np.ndarray) -> list[str]:
    """Describes each object, given the indices of its values. Alike objects are numbered."""
    pairs = (zip(vocabulary.items(), values, strict=False) for values in nodes)
    stated = ({name: own[at] for (name, own), at in each if own[at] != UNSTATED} for each in pairs)
    names = list(map(describe_object, stated))
    return [
        name if names.count(name) == 1 else f"{name} #{names[: index + 1].count(name)}"
        for index, name in enumerate(names)
    ]


def in_words(formula: Formula, called: Mapping[str, str] | None = None) -> str:
    """Returns a formula in English. `called` gives some variables another name."""
    called = called or {}
    match formula:
        case And(parts):
            return ", and ".join(_bracket(each, called) for each in parts) or "always"
        case Or(parts):
            return ", or ".join(_bracket(each, called) for each in parts) or "never"
        case If(condition, consequence):
            return f"if {in_words(condition, called)}, then {in_words(consequence, called)}"
        case Quantified():
            return _describe_quantifier(formula, called)
        case Not(part):
            denied = _describe_test(part, called, denied=True)
            return denied or f"it is not so that {_bracket(part, called)}"
    return _describe_test(formula, called, denied=False) or "no other rule of its task holds"


def _describe_test(test: Formula, called: Mapping[str, str], denied: bool) -> str | None:
    a, b, *_ = *(called.get(each, each) for each in variables_of(test)), "", ""
    be = "is not" if denied else "is"
    match test:
        case Has(_, attribute, value):
            return f"the {attribute} of {a} {be} {value}"
        case Same(_, attribute, _):
            return f"{a} and {b} {'differ in' if denied else 'have the same'} {attribute}"
        case Extreme(_, name):
            return f"{a} {be} the {name}"
        case Less(_, measure, limit):
            return f"the {measure} of {a} {be} below {number_text(limit)}"
        case Within(_, limit, _):
            return f"{a} {be} within {number_text(limit)} pixels of {b}"
        case Related(_, name, _) if name in (*RELATIONS, *_PREPOSITIONS):
            return f"{a} {be} {_PHRASES.get(name, name.replace('_', ' '))} {b}"
        case Related(_, name, _):
            return f"{'it is not so that ' if denied else ''}{a} {name} {b}"
    return None


def _describe_quantifier(formula: Quantified, called: Mapping[str, str]) -> str:
    quantifier, variables, body = formula.quantifier, formula.variables, formula.body
    consequence = None
    if quantifier == "all":
        body, consequence = (
            (body.condition, body.consequence) if isinstance(body, If) else (And(()), body)
        )
    values: dict[str, dict[str, str]] = {each: {} for each in variables}
    rest = []
    for test in conjuncts(body):
        if isinstance(test, Has) and _can_describe(test, values):
            values[test.variable][test.attribute] = test.value
        else:
            rest.append(test)
    spoken_of = [node for each in (*rest, consequence) if each for node in walk(each)]
    named = {variable for node in spoken_of for variable in variables_of(node)}
    plural = formula.number != 1 and quantifier not in ("some", "no", "all")
    things = [
        describe_object(values[each], plural) + (f" ({each})" if each in named else "")
        for each in variables
    ]
    where = f", where {in_words(And(tuple(rest)), called)}" if rest else ""
    if consequence is not None:
        return f"for every {_join_with_and(things)}{where}: {in_words(consequence, called)}"
    articled = [f"{'an' if each[0] in 'aeiou' else 'a'} {each}" for each in things]
    if quantifier == "some":
        return f"there is {_join_with_and(articled)}{where}"
    if quantifier == "no":
        beside = f" together with {_join_with_and(articled[1:])}" if articled[1:] else ""
        return f"there is no {things[0]}{beside}{where}"
    return f"there {'are' if plural else 'is'} {quantifier} {formula.number} {things[0]}{where}"


def _can_describe(test: Has, values: Mapping[str, Mapping[str, str]]) -> bool:
    return test.variable in values and test.attribute not in values[test.variable]


def _bracket(formula: Formula, called: Mapping[str, str]) -> str:
    words = in_words(formula, called)
    return f"[{words}]" if "," in words or ":" in words else words


def _join_with_and(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _is_word(value: str) -> bool:
    return value[:1].isalpha() and value.casefold() not in _NO_ADJECTIVES
