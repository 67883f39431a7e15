"""Rules are learnt from tens of scenes, and weighed against layouts and appearance."""

import dataclasses

import numpy as np
import pytest

import nesyjax
from nesyjax import InputError
from nesyjax.core.inputs import take
from nesyjax.core.records import State
from nesyjax.methods.rules.rule_book import add_rule, set_rule
from nesyjax.scenes.graphs.names import Names
from nesyjax.scenes.rules.parsing import parse
from tests.scenes.rules.rule_samples import VOCABULARY, as_percepts, brute_force, random_scenes
from tests.toys import KEY


def sample(texts, count, seed, alone=True, **sizes):
    """`count` scenes for each rule that meet it and no other; and if `alone`, that meet none."""
    rng = np.random.default_rng(seed)
    rules = list(map(parse, texts))
    found = [[] for _ in range(len(rules) + alone)]
    while min(map(len, found)) < count:
        (scene,) = random_scenes(rng, 1, **{"fewest": 3} | sizes)
        met = [index for index, rule in enumerate(rules) if brute_force(rule, scene)]
        if len(met) == 1 or (alone and not met):
            found[met[0] if met else -1].append(scene)
    return [s for own in found for s in own[:count]], np.repeat(range(len(found)), count)


def told_accuracy(train, test):
    learner = nesyjax.symbolic_rules()
    state = learner.init(KEY, nesyjax.Spec(shape=(1,), kind="percepts"))
    state, _ = learner.learn(KEY, state, (as_percepts(train[0]), train[1]))
    return np.mean(nesyjax.classify(learner, KEY, state, as_percepts(test[0]), task=0) == test[1])


def quiet(method="nesy_rules"):
    """A narrow beam finds these short rules in a fraction of the time."""
    return nesyjax.Model(getattr(nesyjax, method)(beam=3), tell=lambda line: None)


@pytest.mark.parametrize(
    "rule",
    [
        "some a (a.shape = cube and a.color = red)",
        "some a, b (a.shape = b.shape and a.color = b.color)",
        "some a, b (a.color = red and b.shape = ball and b below a)",
        "some a, b (a.shape = cone and b.color = blue and a holds b)",
        "at least 2 a (a.color = gray)",
        "no a (a.color = pink)",
        "some a (a.color = red and a.x < 33%)",
        "some a, b (a.shape = cube and a overlaps b by 50%)",
        "some a (a.shape = cube and a.color = red) or at least 3 a (a.shape = ball)",
        "all a (if a.shape = cube then a.color = blue)",
        "all a (if a.color = red then some b (a holds b))",
    ],
)
def test_each_kind_of_rule_is_learnt(rule):
    assert told_accuracy(sample([rule], 30, 0), sample([rule], 50, 1)) >= 0.97


def test_wrong_labels_are_tolerated():
    rule = "some a, b (a.color = red and b.shape = cube and a left_of b)"
    scenes, y = sample([rule], 40, 0)
    y[::10] = 1 - y[::10]
    assert told_accuracy((scenes, y), sample([rule], 50, 1)) >= 0.97


@pytest.mark.slow
def test_thirty_objects_a_scene():
    rule = "some a, b (a.color = red and a.shape = cube and b.shape = ball and a holds b)"
    sizes = {"fewest": 25, "most": 30}
    model = quiet().learn(*sample([rule], 20, 0, **sizes))
    assert model.evaluate(*sample([rule], 10, 1, **sizes))["accuracy"] >= 0.9


RULES = [
    "some a, b (a.shape = cube and a.color = red and b.shape = ball and b.color = blue)",
    "some a, b (a.shape = cone and a.color = pink and b.shape = ball and b.color = blue)",
    "at least 3 a (a.color = gray)",
]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["symbolic_rules", "nesy_rules"])
def test_one_class_a_task_and_no_rule_changes(method):
    scenes, y = sample(RULES, 20, 0, alone=False)
    model, earlier = quiet(method), {}
    for each in range(3):
        model = model.learn(scenes[20 * each :][:20], y[y == each])
        assert earlier.items() <= model.rules.items()
        earlier = model.rules
    assert model.evaluate(*sample(RULES, 30, 1, alone=False))["accuracy"] >= 0.95


def test_a_value_that_all_objects_have_is_learnt_alone():
    rng = np.random.default_rng(0)

    def scenes(value, count):
        places = rng.uniform(0, 100, (count, 1, 2))
        boxes = np.concatenate([places - 5, places + 5], axis=-1)
        kinds = np.tile(np.eye(2)[value], (count, 1, 1))
        names = {"material": ["metal", "rubber"]}
        objects = nesyjax.NamedObjects(
            np.ones((count, 1)), places, boxes, (kinds,), vocabulary=names, relations={}
        )
        return nesyjax.Percepts(np.zeros((count, 1)), objects), np.full(count, value)

    model = quiet("symbolic_rules").learn(*scenes(0, 20)).learn(*scenes(1, 20))
    assert [model.evaluate(*scenes(value, 20))["accuracy"] for value in (0, 1)] == [1, 1]


@pytest.mark.slow
def test_each_kind_of_class_gets_its_expert():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    clutter = as_percepts(random_scenes(rng, 60, fewest=3))
    looks = clutter._replace(features=rng.normal(size=(60, 8)) + 2 * y[:, None])
    # The classes differ by how three alike objects lie, in a way that no short rule says.
    shapes = rng.normal(0, 4, (2, 3, 2)) + np.array([[0, 0], [60, 10], [20, 70]])
    places = shapes[y] + rng.normal(0, 1, (60, 3, 2)) + rng.normal(0, 40, (60, 1, 2))
    layouts = [{"objects": [{"x": x, "y": y} for x, y in scene]} for scene in places.tolist()]
    scenes, labels = sample(["no a (a.color = red)"], 30, 0)
    kinds = [(as_percepts(scenes), labels), (as_percepts(layouts), y), (looks, y)]
    held = np.arange(60) % 3 == 0
    for expert, examples in enumerate(kinds):
        model = quiet().learn(*take(examples, ~held))
        assert model.evaluate(*take(examples, held))["accuracy"] >= 0.95
        assert model.learnt.state.memory.generative.weights[0, expert] > 0


@pytest.fixture(scope="module")
def confounded():
    """Every red cube that it saw came with a pink cone."""
    both = "some a, b (a.shape = cube and a.color = red and b.shape = cone and b.color = pink)"
    scenes, y = sample([both], 20, 0)
    return quiet().learn(scenes, np.where(y, "other", "alarm"), task="first")


@pytest.mark.slow
def test_a_corrected_rule_decides_and_is_saved(confounded, tmp_path):
    text = "some a (a.shape = cube and a.color = red)"
    scenes, y = sample([text], 30, 1)
    y = np.where(y, "other", "alarm")
    assert confounded.evaluate(scenes, y)["accuracy"] < 0.8
    nesyjax.save(confounded.with_rule("alarm", text), tmp_path / "model")
    model = nesyjax.load(tmp_path / "model")
    assert model.rules == {"alarm": text, "other": "otherwise"}
    assert model.evaluate(scenes, y)["accuracy"] == 1
    assert "pink" in confounded.rules["alarm"]
    with pytest.raises(InputError, match="has not learnt"):
        model.with_rule("siren", text)


@pytest.mark.slow
def test_an_explanation_marks_objects_and_names_the_failed_test(confounded):
    def scene(*names):
        return {"objects": [dict(zip(("color", "shape"), n.split(), strict=True)) for n in names]}

    found = confounded.explain(scene("gray ball", "pink cone", "red cube"))
    assert (found.label, {slot for _, slot in found.verdicts[0].objects}) == ("alarm", {1, 2})
    assert all(
        words in found.verdicts[0].words for words in ("there is", "a red cube", "a pink cone")
    )
    found = confounded.explain(scene("gray ball", "blue cone", "red cube"))
    assert found.label == "other"
    assert "color = pink fails: the color of the blue cone is not pink" in str(found)


@pytest.mark.slow
def test_later_tasks_may_bring_new_names(confounded):
    vocabulary = {"size": ("big", "tiny"), "color": ("red", "teal"), "shape": ("cube", "star")}
    scenes = random_scenes(np.random.default_rng(0), 50, 3, 2, vocabulary)
    y = [brute_force(parse("some a (a.shape = star and a.size = big)"), each) for each in scenes]
    old, _ = sample(["no a (a.color = red)"], 10, 2)
    model = confounded.learn(scenes, y, task="second")
    assert model.evaluate(scenes, y, task="second")["accuracy"] == 1
    before, after = (each.predict(old, task="first") for each in (confounded, model))
    np.testing.assert_array_equal(before.labels, after.labels)


def test_a_scenes_answer_does_not_depend_on_the_names_that_others_have():
    scenes = [
        {"objects": [{"kind": "p"}, {"kind": "p", **[{}, {"hat": 1}][i % 2]}]} for i in range(24)
    ]
    told = []
    model = nesyjax.Model(tell=told.append).learn(scenes, ["bare", "hat"] * 12)
    np.testing.assert_allclose(model.predict_proba(scenes[:1]), model.predict_proba(scenes)[:1])
    model.predict([{"objects": [{"kind": "q"}]}])
    assert told == ["x: the model has learnt nothing of kind = q"]


def test_the_rest_of_several_tasks_meets_none_of_their_rules():
    model = quiet("symbolic_rules")
    for seed, color in enumerate(["red", "pink"]):
        scenes, y = sample([f"some a (a.color = {color})"], 16, seed)
        model = model.learn(scenes, np.where(y, "calm", color))
    assert model.rules["calm"] == "otherwise"
    scenes, y = sample([f"some a (a.color = {each})" for each in ("red", "pink")], 10, 2)
    assert model.evaluate(scenes, np.take(["red", "pink", "calm"], y))["accuracy"] == 1


@pytest.mark.parametrize("method", ["symbolic", "symbolic_soft", "symbolic_rules"])
def test_a_learner_under_another_name_explains_by_what_it_declares(method):
    def scene(*things):
        return {"objects": [{"color": color, "x": x, "y": 0} for color, x in things]}

    scenes = [scene(("red", 0), ("blue", 9)), scene(("gray", 0), ("pink", 9), ("pink", 30))]
    learner = dataclasses.replace(getattr(nesyjax, method)(), name="mine")
    model = nesyjax.Model(learner, tell=lambda line: None).learn(scenes * 6, ["pair", "row"] * 6)
    found = model.explain(scene(("red", 0)))
    if method == "symbolic_rules":
        assert (len(found.verdicts), found.rivals) == (2, [])
        assert model.with_rule("row", "false").rules["row"] == "false"
    else:
        assert (found.verdicts, found.rivals[0].label) == ([], "pair")
        assert found.rivals[0].edits == ["the blue object is missing"]
        with pytest.raises(InputError, match="has no rules"):
            model.with_rule("row", "false")


def table(rng, *names):
    """A scene with these objects, a plate and some crumbs."""
    every = [*names, "plate", *["crumb"] * rng.integers(2, 6)]
    places = rng.integers(0, 400, (len(every), 2)).tolist()
    pairs = zip(every, places, strict=True)
    return {"objects": [{"category": name, "x": x, "y": y} for name, (x, y) in pairs]}


@pytest.mark.parametrize("classes", [("cup", "none"), ("cup", "jug"), ("cup", "jug", "none")])
def test_what_every_class_has_or_lacks_is_in_no_rule(classes):
    rng = np.random.default_rng(0)
    y = list(classes) * 20
    scenes = [table(rng, *[each] * (each != "none") * rng.integers(1, 4)) for each in y]
    expected = {each: f"some a (a.category = {each})" for each in classes} | {"none": "otherwise"}
    assert quiet("symbolic_rules").learn(scenes, y).rules == {c: expected[c] for c in classes}


def test_a_set_of_names_is_found_among_many():
    rng = np.random.default_rng(0)
    clutter = [f"thing{number}" for number in range(30)]
    wanted = ["boat", "bus", "car", "train"] * 5
    scenes = [table(rng, own, *rng.choice(clutter, 2)) for own in wanted + clutter[:20]]
    rules = quiet("symbolic_rules").learn(scenes, ["yes"] * 20 + ["no"] * 20).rules
    assert rules == {"yes": "some a (a.category in {boat, bus, car, train})", "no": "otherwise"}


@pytest.mark.parametrize(("found", "spurious", "count"), [(9, 1, 20), (17, 3, 20), (2, 0, 2)])
def test_missed_objects_and_few_scenes_still_give_the_rule(found, spurious, count):
    rng = np.random.default_rng(0)
    seen = [at < cups for cups in (found, spurious) for at in range(count)]
    scenes = [table(rng, *["cup"] * each) for each in seen]
    rules = quiet("symbolic_rules").learn(scenes, ["cup"] * count + ["none"] * count).rules
    assert rules == {"cup": "some a (a.category = cup)", "none": "otherwise"}


def test_a_scene_that_meets_no_rule_is_novel():
    rng = np.random.default_rng(0)
    y = ["cup", "jug"] * 12
    model = quiet("symbolic_rules").learn([table(rng, each) for each in y], y)
    scenes = [table(rng, "cup"), table(rng), table(rng, "cup", "jug")]
    assert model.predict(scenes).novel.tolist() == [False, True, False]
    assert ["No rule holds" in str(model.explain(each)) for each in scenes] == [False, True, False]
    assert not model.with_rule("jug", "otherwise").predict(scenes).novel.any()


def test_written_rules_need_no_scenes_and_outlast_new_names():
    learner = nesyjax.symbolic_rules(beam=3)
    spec = nesyjax.Spec(shape=(1,), kind="percepts", scenario="class", labels=("calm",))
    syllabus, book = learner.init(KEY, spec)
    red = "some a (a.color in {red, pink})"
    with pytest.raises(InputError, match="needs a detector"):
        add_rule(book, syllabus, "alarm", red)
    book, syllabus = add_rule(book, syllabus, "alarm", red, names=Names(VOCABULARY))
    book, syllabus = add_rule(book, syllabus, "calm", "otherwise", task=0)
    with pytest.raises(InputError, match="has that class already"):
        add_rule(book, syllabus, "calm", "true", task=0)

    def scenes(*colors):
        return as_percepts([{"objects": [{"color": c} for c in own.split()]} for own in colors])

    later = scenes(*["teal", "gold"] * 10), ["sea", "sun"] * 10
    state, _ = learner.learn(KEY, State(syllabus, book), later)
    state = learner.unpack(learner.pack(state))
    asked = scenes("pink", "blue", "teal", "gold", "teal red", "lime")
    found = nesyjax.classify(learner, KEY, state, asked).tolist()
    assert found == ["alarm", "calm", "sea", "sun", "alarm", "calm"]
    state = set_rule(
        learner, state, 1, "some a (a.color = lime)", names=Names({"color": ("lime",)})
    )
    assert nesyjax.classify(learner, KEY, state, asked)[-1] == "alarm"
