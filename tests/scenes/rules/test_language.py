import re

import numpy as np
import pytest

import nesyjax
from nesyjax import InputError
from nesyjax.core.inputs import take
from nesyjax.scenes.graphs.names import Names
from nesyjax.scenes.rules import matching
from nesyjax.scenes.rules.formulas import as_text, negate
from nesyjax.scenes.rules.matching import rule_probabilities
from nesyjax.scenes.rules.parsing import parse
from nesyjax.scenes.rules.reasons import Reasons
from nesyjax.scenes.rules.words import in_words
from nesyjax.scenes.rules.worlds import Worlds, compact_objects
from tests.scenes.rules.rule_samples import (
    VOCABULARY,
    as_objects,
    brute_force,
    random_rule,
    random_scenes,
)

NAMES = Names(VOCABULARY, ("holds",))


@pytest.mark.parametrize(("seed", "words_at_once"), [(0, 2**19), (1, 2**19), (2, 8)])
def test_matching_agrees_with_brute_force(seed, words_at_once, monkeypatch):
    monkeypatch.setattr(matching, "_WORDS_AT_ONCE", words_at_once)
    rng = np.random.default_rng(seed)
    scenes = random_scenes(rng, 10, most=5)
    rules = [random_rule(rng) for _ in range(80 if words_at_once > 8 else 25)]
    expected = np.array([[brute_force(rule, scene) for rule in rules] for scene in scenes])
    assert (expected.std(axis=0) > 0).mean() > 0.18  # or the rules would say too little
    np.testing.assert_array_equal(rule_probabilities(rules, as_objects(scenes)), expected)
    denied = rule_probabilities(list(map(negate, rules)), as_objects(scenes))
    np.testing.assert_array_equal(denied, ~expected)


@pytest.mark.parametrize(
    "vocabulary",
    [VOCABULARY, {"x": ("and", "1.5", "-2", "2nd"), "a b": ('"', "a.b", "thé\n", "", "T-shirt")}],
)
def test_a_printed_rule_parses_back_to_itself(vocabulary):
    rng = np.random.default_rng(0)
    for _ in range(300):
        rule = random_rule(rng, vocabulary=vocabulary)
        assert parse(as_text(rule), Names(vocabulary, ("holds",))) == rule


def test_damaged_rules_are_refused_or_read():
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(500):
        text = list(as_text(random_rule(rng, depth=3)))
        text[rng.integers(len(text))] = rng.choice([*list("(). ,\"'\\=<1a"), ""])
        try:
            parse("".join(text), NAMES)
        except InputError as error:
            refused += "the rule has a mistake" in str(error)
    assert refused > 300


def test_every_verdict_has_its_reasons():
    rng = np.random.default_rng(3)
    for scene in random_scenes(rng, 6, most=4, fewest=2):
        reasons = Reasons(Worlds(compact_objects(as_objects([scene])), np.uint8), "wxyz")
        for rule in (random_rule(rng) for _ in range(30)):
            assert in_words(rule)
            if brute_force(rule, scene):
                assert {slot for _, slot in reasons.witnesses(rule, {})} <= set(range(4))
            else:
                assert reasons.failures(rule, {})


def test_doubt_gives_the_probability_of_independent_objects():
    presence = np.array([[0.5, 0.75, 1]])
    red = np.array([[1, 0.5, 0.25]])
    objects = nesyjax.NamedObjects(
        presence,
        np.zeros((1, 3, 2)),
        np.zeros((1, 3, 4)),
        (np.stack([red, 1 - red], axis=-1),),
        vocabulary={"color": ("red", "blue")},
    )
    rules = [parse("some a (a.color = red)"), parse("exactly 3 a (true)")]
    expected = [1 - np.prod(1 - presence * red), presence.prod()]
    np.testing.assert_allclose(rule_probabilities(rules, objects)[0], expected, atol=0.1)
    many = rule_probabilities(rules, take(objects, [0] * 300), np.random.default_rng(0))
    np.testing.assert_allclose(many.mean(axis=0), expected, atol=0.01)
    shuffled = take(objects, np.s_[:, ::-1])
    np.testing.assert_array_equal(
        rule_probabilities(rules, shuffled), rule_probabilities(rules, objects)
    )


@pytest.mark.parametrize(
    ("places", "rule", "expected"),
    [
        ([0, 10, 50, 60], "all a (exactly 1 b (a grouped_with b))", 1),
        ([0, 20, 40, 60], "all a, b (a grouped_with b)", 1),
        ([0, 10, 50, 60], "all a (some b (a opposite b))", 1),
        ([0, 10, 30, 60], "all a (some b (a opposite b))", 0),
    ],
)
def test_groups_and_symmetry(places, rule, expected):
    scene = {"objects": [{"x": x, "y": 3} for x in places]}
    assert rule_probabilities([parse(rule)], as_objects([scene])).item() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("some a (a.colour = red)", "character 11: expected an attribute (color, shape)"),
        ("some a (a.color = rde)", "a value of color (red, "),
        ("some a (a.color = red", "at its end: expected and, or, or a closing bracket"),
        ("some a (b.color = red)", "expected the variable a"),
        ("some a, b (a hold b)", "See: some a, b (a >>hold<< b)"),
        ("some a (a is red)", "test an attribute as in a.shape = cube"),
        ("some a (a.color in {red, bleu})", "a value of color (blue, "),
        ("some a (a.color in red)", "expected a set of values"),
        ("some a (a.color in {})", "expected a value of color"),
        ("some a (a.color in {red blue})", "expected , or }"),
        ("some a, b (a overlaps b by 130%)", "up to 100. See: some a, b (a overlaps b by >>130<<"),
        ("some a, b (a overlaps b by 0.3)", "expected %"),
        ("a.color = red", "expected a quantifier"),
        ("some a, b, c, d, e, f (true)", "the limit is 5 variables"),
        ("(" * 99 + "true" + ")" * 99, "32 levels"),
        ("true or " * 2000 + "true", "the limit is 10,000"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_shown_with_its_place(text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        parse(text, NAMES)


def test_a_rule_may_be_typed_loosely():
    typed = "SOME a,b ( a.Color == 'RED'\n AND a.x > 3 and b.shape=“cube” )"
    rule = parse(typed, NAMES)
    assert in_words(rule).startswith(
        "there is a red object (a) and a cube, where the x of a is above 3"
    )
    typed = "some a (a.color NOT IN ['Red', blue] and a.x<=33 %)"
    assert as_text(parse(typed, NAMES)) == "some a (a.color not in {red, blue} and a.x <= 33%)"


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("some a (a.shape in {ball, cone, cube})", "there is a ball, cone or cube"),
        ("no a (a.x < 33%)", "the centre of a is less than 33% of the way across the image"),
        ("no a (a.height >= 60%)", "the height of a is at least 60% of the image's"),
        ("no a, b (a overlaps b by 30%)", "at least 30% of a overlaps b"),
    ],
)
def test_sets_and_shares_in_words(rule, words):
    assert in_words(parse(rule)).endswith(words)


def test_a_share_of_the_image_needs_its_size_wherever_there_are_objects():
    rules = [parse("some a (a.x < 50%)")]
    sized = {"objects": [{"x": 4, "y": 4}], "width": 10, "height": 5}
    assert rule_probabilities(rules, as_objects([sized, {"objects": []}])).tolist() == [[1], [0]]
    with pytest.raises(InputError, match=re.escape("a.x < 50% needs the size of each image")):
        rule_probabilities(rules, as_objects([sized, {"objects": sized["objects"]}]))
