"""Rules and objects in English."""

from collections.abc import Mapping, Sequence

import numpy as np

from nesyjax.core.percepts import UNSTATED, Vocabulary
from nesyjax.scenes.rules.formulas import (
    Among,
    And,
    Extreme,
    Formula,
    Has,
    If,
    Less,
    Not,
    Or,
    Overlaps,
    Quantified,
    Related,
    Same,
    Within,
    comparison_of,
    conjuncts,
    number_text,
    variables_of,
    walk,
)
from nesyjax.scenes.rules.geometry import ACROSS, RELATIONS

_NOUNS = ("category", "shape", "kind", "type", "class", "name")  # attributes whose values are nouns
_NO_ADJECTIVES = ("yes", "no", "none")
_PREPOSITIONS = ("left", "right", "front", "behind", "on", "in", "under", "near", "beside")
_PHRASES = {
    "overlaps": "overlapping",
    "front": "in front of",
    "left": "left of",
    "right": "right of",
}
_SIGNS = {"<": "below", "<=": "at most", ">": "above", ">=": "at least"}
_EDGES = {edge: f"{edge} edge" for edge in ("left", "top", "right", "bottom")}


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
        case Among(_, attribute, values):
            return f"the {attribute} of {a} {be} {_join(values, 'or')}"
        case Same(_, attribute, _):
            return f"{a} and {b} {'differ in' if denied else 'have the same'} {attribute}"
        case Extreme(_, name):
            return f"{a} {be} the {name}"
        case Less():
            return _describe_limit(test, a, denied)
        case Within(_, limit, _, relative):
            unit = "of the image from" if relative else "pixels of"
            return f"{a} {be} within {number_text(limit, relative)} {unit} {b}"
        case Overlaps(_, limit, _):
            share = f"{'less than' if denied else 'at least'} {number_text(limit, percent=True)}"
            return f"{share} of {a} overlaps {b}"
        case Related(_, name, _) if name in (*RELATIONS, *_PREPOSITIONS):
            return f"{a} {be} {_PHRASES.get(name, name.replace('_', ' '))} {b}"
        case Related(_, name, _):
            return f"{'it is not so that ' if denied else ''}{a} {name} {b}"
    return None


def _describe_limit(test: Less, name: str, denied: bool) -> str:
    sign, limit = comparison_of(test, denied)
    what, amount = _EDGES.get(test.measure, test.measure), number_text(limit, test.relative)
    if not test.relative:
        return f"the {what} of {name} is {_SIGNS[sign]} {amount}"
    # Beside a place in an image, "below" and "above" would be misread.
    bound = {"<": "less than", ">": "more than"}.get(sign, _SIGNS[sign])
    if test.measure in ("x", "y", *_EDGES):
        what = _EDGES.get(test.measure, "centre")
        direction = "across" if test.measure in ACROSS else "down"
        return f"the {what} of {name} is {bound} {amount} of the way {direction} the image"
    return f"the {what} of {name} is {bound} {amount} of the image's"


def _describe_quantifier(formula: Quantified, called: Mapping[str, str]) -> str:
    quantifier, variables, body = formula.quantifier, formula.variables, formula.body
    consequence = None
    if quantifier == "all":
        body, consequence = (
            (body.condition, body.consequence) if isinstance(body, If) else (And(()), body)
        )
    values: dict[str, dict[str, str]] = {each: {} for each in variables}
    plural = formula.number != 1 and quantifier not in ("some", "no", "all")
    rest = []
    for test in conjuncts(body):
        if isinstance(test, Has) and _can_describe(test, values):
            values[test.variable][test.attribute] = test.value
        elif isinstance(test, Among) and _can_describe(test, values) and not plural:
            values[test.variable][test.attribute] = _join(test.values, "or")
        else:
            rest.append(test)
    spoken_of = [node for each in (*rest, consequence) if each for node in walk(each)]
    named = {variable for node in spoken_of for variable in variables_of(node)}
    things = [
        describe_object(values[each], plural) + (f" ({each})" if each in named else "")
        for each in variables
    ]
    where = f", where {in_words(And(tuple(rest)), called)}" if rest else ""
    if consequence is not None:
        return f"for every {_join(things)}{where}: {in_words(consequence, called)}"
    articled = [f"{'an' if each[0] in 'aeiou' else 'a'} {each}" for each in things]
    if quantifier == "some":
        return f"there is {_join(articled)}{where}"
    if quantifier == "no":
        beside = f" together with {_join(articled[1:])}" if articled[1:] else ""
        return f"there is no {things[0]}{beside}{where}"
    return f"there {'are' if plural else 'is'} {quantifier} {formula.number} {things[0]}{where}"


def _can_describe(test: Has | Among, values: Mapping[str, Mapping[str, str]]) -> bool:
    return test.variable in values and test.attribute not in values[test.variable]


def _bracket(formula: Formula, called: Mapping[str, str]) -> str:
    words = in_words(formula, called)
    return f"[{words}]" if "," in words or ":" in words else words


def _join(items: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _is_word(value: str) -> bool:
    return value[:1].isalpha() and value.casefold() not in _NO_ADJECTIVES
