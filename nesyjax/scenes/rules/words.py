"""Rules and objects in English."""

from collections.abc import Mapping, Sequence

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
    walk,
)
from nesyjax.scenes.rules.geometry import RELATIONS
from nesyjax.scenes.rules.printing import number_text

_NOUNS = ("category", "shape", "kind", "type", "class", "name")  # attributes whose values are nouns
_NO_ADJECTIVES = ("yes", "no", "none")
_PREPOSITIONS = ("left", "right", "front", "behind", "on", "in", "under", "near", "beside")
_PHRASES = {
    "overlaps": "overlapping",
    "front": "in front of",
    "left": "left of",
    "right": "right of",
}


def description(values: Mapping[str, str], plural: bool = False) -> str:
    """Such as "large red cube", or "object with sides 4"."""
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


def in_words(formula: Formula, called: Mapping[str, str] | None = None) -> str:
    """`called` gives some variables another name."""
    called = called or {}
    match formula:
        case And(parts):
            return ", and ".join(_grouped(each, called) for each in parts) or "always"
        case Or(parts):
            return ", or ".join(_grouped(each, called) for each in parts) or "never"
        case If(condition, consequence):
            return f"if {in_words(condition, called)}, then {in_words(consequence, called)}"
        case Quantified():
            return _quantified(formula, called)
        case Not(part):
            denied = _test(part, called, denied=True)
            return denied or f"it is not so that {_grouped(part, called)}"
    return _test(formula, called, denied=False) or "no other rule of its task holds"


def _test(test: Formula, called: Mapping[str, str], denied: bool) -> str | None:
    a, b = (
        called.get(each, each) for each in (getattr(test, f, "") for f in ("variable", "other"))
    )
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


def _quantified(formula: Quantified, called: Mapping[str, str]) -> str:
    quantifier, variables, body = formula.quantifier, formula.variables, formula.body
    consequence = None
    if quantifier == "all":
        body, consequence = (
            (body.condition, body.consequence) if isinstance(body, If) else (And(()), body)
        )
    values: dict[str, dict[str, str]] = {each: {} for each in variables}
    rest = []
    for test in conjuncts(body):
        if isinstance(test, Has) and test.attribute not in values.get(
            test.variable, [test.attribute]
        ):
            values[test.variable][test.attribute] = test.value
        else:
            rest.append(test)
    spoken_of = [node for each in (*rest, consequence) if each for node in walk(each)]
    named = {getattr(node, field, None) for node in spoken_of for field in ("variable", "other")}
    plural = formula.number != 1 and quantifier not in ("some", "no", "all")
    things = [
        description(values[each], plural) + (f" ({each})" if each in named else "")
        for each in variables
    ]
    where = f", where {in_words(And(tuple(rest)), called)}" if rest else ""
    if consequence is not None:
        return f"for every {_listed(things)}{where}: {in_words(consequence, called)}"
    articled = [f"{'an' if each[0] in 'aeiou' else 'a'} {each}" for each in things]
    if quantifier == "some":
        return f"there is {_listed(articled)}{where}"
    if quantifier == "no":
        beside = f" together with {_listed(articled[1:])}" if articled[1:] else ""
        return f"there is no {things[0]}{beside}{where}"
    return f"there {'are' if plural else 'is'} {quantifier} {formula.number} {things[0]}{where}"


def _grouped(formula: Formula, called: Mapping[str, str]) -> str:
    words = in_words(formula, called)
    return f"[{words}]" if "," in words or ":" in words else words


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _is_word(value: str) -> bool:
    return value[:1].isalpha() and value.casefold() not in _NO_ADJECTIVES
