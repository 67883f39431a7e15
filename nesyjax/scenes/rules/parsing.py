"""Reads a rule's text. A mistake is shown with its place."""

import difflib
import json
import math
import re
from collections.abc import Callable, Collection
from typing import Any

from nesyjax.errors import InputError
from nesyjax.scenes.graphs.names import Names
from nesyjax.scenes.rules import geometry
from nesyjax.scenes.rules.formulas import (
    FALSE,
    KEYWORDS,
    TRUE,
    WORD,
    Among,
    And,
    Extreme,
    Formula,
    Has,
    If,
    Less,
    Not,
    Or,
    Otherwise,
    Overlaps,
    Quantified,
    Related,
    Same,
    Within,
    quote,
)

MAX_LENGTH = 10_000  # characters; a learnt rule has a few hundred
MAX_NESTING = 32  # of brackets and negations
MAX_VARIABLES = 5  # bound at once; matching takes time as the objects to this power
_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?(?![\w-])"
_TOKEN = re.compile(rf'"(?:[^"\\]|\\.)*"|\'[^\']*\'|“[^”]*”|{_NUMBER}|{WORD}|[!=<>]=|\S')
_QUOTES = ('"', "'", "“")
_SET_BRACKETS = {"{": "}", "[": "]", "(": ")"}  # people type all three
_SHOWN = 30  # characters on each side of a mistake
_LISTED = 12  # choices in a message


def parse(text: str, names: Names | None = None) -> Formula:
    """Returns the formula of a rule's text. Without `names`, it accepts any name."""
    if not isinstance(text, str):
        raise InputError(f"a rule must be text; got {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise InputError(f"the rule has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    parser = _Parser(text, names)
    formula = Otherwise() if parser.skip("otherwise") else parser.formula((), 0)
    if parser.next:
        raise parser.mistake("expected and, or, or the end of the rule")
    return formula


class _Parser:
    """A recursive-descent parser. In its methods, `bound` holds the variables in scope."""

    def __init__(self, text: str, names: Names | None) -> None:
        self.text = text
        self.names = names
        self.tokens = [(each[0], each.start()) for each in _TOKEN.finditer(text)]
        self.tokens += 2 * [("", len(text))]
        self.at = 0

    @property
    def next(self) -> str:
        return self.tokens[self.at][0]

    def formula(self, bound: tuple[str, ...], nesting: int) -> Formula:
        if self.skip("if"):
            condition = self.formula(bound, self.deeper(nesting))
            self.require("then")
            return If(condition, self.formula(bound, nesting + 1))
        return self.chain(
            "or", Or, lambda: self.chain("and", And, lambda: self.part(bound, nesting))
        )

    def chain(self, word: str, kind: type[And | Or], part: Callable[[], Formula]) -> Formula:
        parts = [part()]
        while self.skip(word):
            parts.append(part())
        return parts[0] if len(parts) == 1 else kind(tuple(parts))

    def part(self, bound: tuple[str, ...], nesting: int) -> Formula:
        if self.skip("not"):
            return Not(self.part(bound, self.deeper(nesting)))
        if self.next == "(":
            return self.brackets(bound, nesting)
        if constant := self.skip("true", "false"):
            return TRUE if constant == "true" else FALSE
        quantifier: Any = self.skip("some", "no", "all", "at", "exactly")
        if not quantifier:
            return self.test(bound)
        if quantifier == "at":
            quantifier = f"at {self.require('least', 'most')}"
        counting = quantifier not in ("some", "no", "all")
        number = self.count() if counting else 0
        variables: tuple[str, ...] = (self.new_variable(bound),)
        while not counting and self.skip(","):
            variables += (self.new_variable(bound + variables),)
        return Quantified(quantifier, variables, self.brackets(bound + variables, nesting), number)

    def brackets(self, bound: tuple[str, ...], nesting: int) -> Formula:
        self.require("(")
        formula = self.formula(bound, self.deeper(nesting))
        if not self.skip(")"):
            raise self.mistake("expected and, or, or a closing bracket")
        return formula

    def test(self, bound: tuple[str, ...]) -> Formula:
        variable = self.variable(bound)
        if self.skip("."):
            return self.comparison(variable, bound)
        if self.skip("is"):
            hint = f"; test an attribute as in {variable}.{self.example}"
            return Extreme(variable, self.choice(geometry.EXTREMES, "an extreme", hint))
        others = tuple(each for each in bound if each != variable)
        if self.skip("within"):
            limit, relative = self.number(), bool(self.skip("%"))
            self.require("of")
            return Within(variable, limit, self.variable(others), relative)
        known = self.names and (*self.names.relations, *geometry.RELATIONS)
        related = Related(variable, self.choice(known, "a relation"), self.variable(others))
        if related.name.lower() != "overlaps" or not self.skip("by"):
            return related
        if not 0 < (limit := self.number()) <= geometry.PERCENT:
            self.at -= 1
            raise self.mistake("expected a percentage above 0 and up to 100")
        self.require("%")
        return Overlaps(variable, limit, related.other)

    def comparison(self, variable: str, bound: tuple[str, ...]) -> Formula:
        if self.tokens[self.at + 1][0] in ("<", "<=", ">", ">="):
            measure = self.choice(geometry.MEASURES, "a measure")
            sign, limit = self.require("<", "<=", ">", ">="), self.number()
            limit = math.nextafter(limit, math.inf) if sign in ("<=", ">") else limit
            less = Less(variable, measure, limit, relative=bool(self.skip("%")))
            return less if sign.startswith("<") else Not(less)
        attribute = self.choice(self.names and self.names.vocabulary, "an attribute")
        sign = self.require("=", "==", "!=", "in", "not")
        test: Formula
        if sign in ("in", "not"):
            if sign == "not":
                self.require("in")
            test = Among(variable, attribute, self.values(attribute))
        elif self.tokens[self.at + 1][0] == ".":
            other = self.variable(tuple(each for each in bound if each != variable))
            self.require(".")
            test = Same(variable, self.choice([attribute], "the same attribute"), other)
        else:
            test = Has(variable, attribute, self.value(attribute))
        return Not(test) if sign in ("!=", "not") else test

    def value(self, attribute: str) -> str:
        known = self.names and self.names.vocabulary[attribute]
        return self.choice(known, f"a value of {attribute}")

    def values(self, attribute: str) -> tuple[str, ...]:
        if not (opening := self.skip(*_SET_BRACKETS)):
            raise self.mistake("expected a set of values, as in: {car, bus}")
        values = [self.value(attribute)]
        while self.require(",", _SET_BRACKETS[opening]) == ",":
            values.append(self.value(attribute))
        return tuple(dict.fromkeys(values))

    def variable(self, bound: tuple[str, ...]) -> str:
        if self.next not in bound:
            wanted = f"the variable {' or '.join(bound)}" if bound else "a quantifier"
            raise self.mistake(f"expected {wanted}, as in: some a (a.{self.example})")
        return self.take()

    def new_variable(self, bound: tuple[str, ...]) -> str:
        if not self.next.isidentifier() or self.next.lower() in KEYWORDS or self.next in bound:
            raise self.mistake("expected a new variable, such as a")
        if len(bound) == MAX_VARIABLES:
            raise self.mistake(
                f"the limit is {MAX_VARIABLES} variables at once; count them instead"
            )
        return self.take()

    def choice(self, choices: Collection[str] | None, what: str, hint: str = "") -> str:
        name = self.name(what)
        if choices is not None and name not in choices:
            alike = [each for each in choices if each.casefold() == name.casefold()]
            if len(alike) != 1:
                near = difflib.get_close_matches(name, list(choices), _LISTED, cutoff=0)
                listed = ", ".join(map(quote, near)) + (", …" if len(choices) > _LISTED else "")
                raise self.mistake(f"expected {what} ({listed}){hint}")
            name = alike[0]
        self.take()
        return name

    def name(self, what: str) -> str:
        token = self.next
        if token.startswith(_QUOTES):
            try:
                if len(token) > 1:
                    return json.loads(token, strict=False) if token[0] == '"' else token[1:-1]
            except ValueError:
                raise self.mistake("a backslash in quotes must be doubled") from None
            raise self.mistake("this quote is never closed")
        if not re.fullmatch(f"{WORD}|{_NUMBER}", token):
            raise self.mistake(f"expected {what}")
        return token

    def count(self) -> int:
        if not re.fullmatch("[0-9]{1,6}", self.next):
            raise self.mistake("expected a whole number")
        return int(self.take())

    def number(self) -> float:
        if not re.fullmatch(_NUMBER, self.next) or not math.isfinite(float(self.next)):
            raise self.mistake("expected a number")
        return float(self.take())

    def deeper(self, nesting: int) -> int:
        if nesting >= MAX_NESTING:
            raise self.mistake(f"the limit is {MAX_NESTING} levels of nesting")
        return nesting + 1

    def take(self) -> str:
        self.at += 1
        return self.tokens[self.at - 1][0]

    def skip(self, *words: str) -> str | None:
        return self.take().lower() if self.next.lower() in words else None

    def require(self, *words: str) -> str:
        if not (word := self.skip(*words)):
            raise self.mistake(f"expected {' or '.join(words)}")
        return word

    @property
    def example(self) -> str:
        vocabulary = (self.names and self.names.vocabulary) or {"color": ("red",)}
        attribute, values = next(iter(vocabulary.items()))
        return f"{quote(attribute)} = {quote(values[0])}"

    def mistake(self, cause: str) -> InputError:
        token, place = self.tokens[self.at]
        before = self.text[max(place - _SHOWN, 0) : place]
        after = self.text[place + len(token) :][:_SHOWN]
        shown = " ".join(f"{before}>>{token[:_SHOWN]}<<{after}".split())
        where = f"at character {place + 1}" if token else "at its end"
        return InputError(f"the rule has a mistake {where}: {cause}. See: {shown}")
