"""The rules in a learner's state, and that state with one of them replaced."""

from collections.abc import Sequence
from typing import NamedTuple

from nesyjax.core.labels import Label
from nesyjax.core.records import State
from nesyjax.errors import InputError
from nesyjax.methods.rules.nesy_rules import Panel, trusting_rules
from nesyjax.methods.rules.rule_book import RuleBook, with_given_rule
from nesyjax.methods.rules.weighing import EXPERTS
from nesyjax.scenes.rules.formulas import Formula, any_of
from nesyjax.scenes.rules.parsing import parse
from nesyjax.scenes.rules.printing import as_text


class Entry(NamedTuple):
    """One class of one task. `label` is its place in the syllabus' labels."""

    task: int
    label: int
    rule: Formula
    spelt_out: Formula


def book_of(state: State) -> RuleBook | None:
    panel = _panel_of(state)
    book = panel.book if panel else state.memory
    return book if isinstance(book, RuleBook) else None


def task_weights(state: State, task: int) -> dict[str, float]:
    """Of each expert, if the method has several."""
    panel = _panel_of(state)
    return dict(zip(EXPERTS, panel.weights[task].tolist(), strict=True)) if panel else {}


def entries(state: State) -> list[Entry]:
    book, syllabus = _required_book(state), state.syllabus
    places = [(task, each) for task, classes in enumerate(syllabus.tasks) for each in classes]
    every = zip(places, book.rules, book.spelt_out(syllabus), strict=True)
    return [Entry(*place, *rules) for place, *rules in every]


def rule_texts(state: State, labels: Sequence[Label]) -> dict[Label, str]:
    """A class of several tasks has their rules as alternatives."""
    by_label: dict[int, list[Entry]] = {}
    for entry in entries(state):
        by_label.setdefault(entry.label, []).append(entry)

    def text(own: list[Entry]) -> str:
        alternatives = dict.fromkeys(each.spelt_out for each in own)
        return as_text(
            own[0].rule if len({each.rule for each in own}) == 1 else any_of(*alternatives)
        )

    return {labels[number]: text(own) for number, own in sorted(by_label.items())}


def with_rule(state: State, label: int, text: str, task: int | None = None) -> State:
    """In one task, or in all that have the class."""
    book = _required_book(state)
    rule = parse(text, book.names)
    tasks = []
    for index, entry in enumerate(entries(state)):
        if entry.label == label and task in (None, entry.task):
            book = with_given_rule(book, index, rule)
            tasks.append(entry.task)
    if not tasks:
        raise InputError("that task does not have that class")
    memory = trusting_rules(state.memory, book, tasks) if _panel_of(state) else book
    return State(state.syllabus, memory)


def _panel_of(state: State) -> Panel | None:
    panel = getattr(state.memory, "generative", None)
    return panel if isinstance(panel, Panel) else None


def _required_book(state: State) -> RuleBook:
    if (book := book_of(state)) is None:
        raise InputError("this method has no rules; nesy_rules and symbolic_rules do")
    return book
