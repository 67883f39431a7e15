"""Keeps rules true to what they meant, when a detector starts to find more kinds of object."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from nesyjax.core.records import State
from nesyjax.methods.rules.rule_book import RuleBook
from nesyjax.scenes.rules.formulas import (
    Among,
    And,
    Formula,
    Has,
    If,
    Or,
    Quantified,
    all_of,
    rewrite,
)


def confine_rules(state: State, attribute: str, values: Sequence[str]) -> State:
    """Returns the state in which every rule ranges only over objects with one of these values."""

    def confine_book(book: Any) -> Any:
        if not isinstance(book, RuleBook) or book.names is None:
            return book
        # The book's rules may name only the values that it has met.
        known = [each for each in book.names.vocabulary[attribute] if each in values]
        return book.with_rules([confine(rule, attribute, known) for rule in book.rules])

    memory = jax.tree.map(confine_book, state.memory, is_leaf=lambda own: isinstance(own, RuleBook))
    return state._replace(memory=memory)


def confine(rule: Formula, attribute: str, values: Sequence[str]) -> Formula:
    """Names the values for each variable that could stand for any object, as in `no a (true)`."""

    def guard(node: Formula) -> Formula:
        if not isinstance(node, Quantified):
            return node
        body, given = node.body, node.body
        if node.quantifier == "all":
            body = body if isinstance(body, If) else If(all_of(), body)
            given = body.condition
        guards = [
            _one_of(variable, attribute, values)
            for variable in node.variables
            if not _fixes_value(given, variable, attribute)
        ]
        if not guards:
            return node
        given = all_of(*guards, given)
        if node.quantifier == "all" and isinstance(body, If):
            given = If(given, body.consequence)
        return dataclasses.replace(node, body=given)

    return rewrite(rule, guard)


def _one_of(variable: str, attribute: str, values: Sequence[str]) -> Formula:
    if len(values) == 1:
        return Has(variable, attribute, values[0])
    return Among(variable, attribute, tuple(values))


def _fixes_value(formula: Formula, variable: str, attribute: str) -> bool:
    """Tells whether it can hold only if the variable has a value that it names."""
    match formula:
        case Has() | Among():
            return (formula.variable, formula.attribute) == (variable, attribute)
        case And(parts):
            return any(_fixes_value(part, variable, attribute) for part in parts)
        case Or(parts):
            return all(_fixes_value(part, variable, attribute) for part in parts)
        case Quantified("some", variables, body) if variable not in variables:
            return _fixes_value(body, variable, attribute)
    return False
