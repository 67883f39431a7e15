import functools
import itertools

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import nesyjax
from nesyjax import InputError, classify, knowledge_base
from nesyjax.core.inputs import take
from nesyjax.methods.nesybicl import reasoner
from tests.toys import KEY, learn_all, small, toy_stream


@functools.cache
def sketch(preset="relational", tasks=3):
    options = {"perception": "oracle", "features": False, "train_per_class": 40}
    return nesyjax.sketch_stream(tasks, preset=preset, test_per_class=20, **options)


def taught(learner, spec, parts):
    state = learner.init(KEY, spec)
    for examples in parts:
        state, _ = learner.learn(KEY, state, examples)
    return state


def as_lists(state):
    return {label: [array.tolist() for array in graph] for label, graph in knowledge_base(state)}


def test_a_knowledge_base_built_in_any_order_equals_the_one_built_at_once():
    stream, learner = sketch("shared_objects"), nesyjax.symbolic()
    parts = [task.train for task in stream]
    everything = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
    shuffled = take(everything, np.random.default_rng(0).permutation(len(everything.y)))
    at_once = taught(learner, stream.spec, [shuffled])
    answers = classify(learner, KEY, at_once, stream[1].test.x)
    for order in itertools.permutations(parts):
        state = taught(learner, stream.spec, order)
        assert as_lists(state) == as_lists(at_once)
        np.testing.assert_array_equal(classify(learner, KEY, state, stream[1].test.x), answers)


def test_the_symbolic_reasoner_forgets_nothing_among_a_tasks_classes():
    learners = {name: nesyjax.symbolic(candidates=name) for name in ("task", "all")}
    own, everything = nesyjax.compare(learners, sketch("shared_objects"))
    assert all(row == own.accuracy[-1][: len(row)] for row in own.accuracy)
    assert own.a_all > 0.55
    assert everything.a_all < own.a_all - 0.05  # other tasks have the same objects


def test_probabilities_are_the_softmax_of_similarities():
    stream, learner = sketch(), nesyjax.symbolic()
    state, x = learn_all(learner, stream), stream[1].test.x
    graphs = nesyjax.scene_graphs(x.objects)
    distances = np.hstack([nesyjax.edit_distance(graphs, p) for _, p in knowledge_base(state)])
    expected = softmax(1 / (1 + distances[:, 10:20]), axis=1)
    np.testing.assert_allclose(learner.predict(KEY, state, x, 1)[:, 10:20], expected)
    np.testing.assert_array_equal(classify(learner, KEY, state, x), distances.argmin(axis=1))


def test_equation_2_averages_over_doubt_and_without_doubt_is_equation_3():
    stream, plain = sketch(), nesyjax.symbolic()
    state, x = learn_all(plain, stream), take(stream[0].test.x, slice(20))
    summed = nesyjax.symbolic(graphs=8, position_deviation=0)

    def with_first_object(presence):
        changed = x.objects.presence.copy()
        changed[:, 0] = presence
        return x._replace(objects=x.objects._replace(presence=changed))

    there, absent = (plain.predict(KEY, state, with_first_object(p), 0) for p in (1, 0))
    np.testing.assert_allclose(summed.predict(KEY, state, x, 0), there)
    in_doubt = summed.predict(KEY, state, with_first_object(0.75), 0)
    np.testing.assert_allclose(in_doubt, 0.75 * there + 0.25 * absent)
    assert not np.allclose(nesyjax.symbolic(graphs=8).predict(KEY, state, x, 0), there)


def test_the_switch_gives_only_the_newest_task_to_the_neural_reasoner():
    # These scenes have no features, so the neural reasoner can only guess.
    hybrid, alone = nesyjax.compare([small("nesybicl"), nesyjax.symbolic()], sketch())
    assert hybrid.a_last == pytest.approx(0.1)
    assert hybrid.accuracy[-1][:-1] == alone.accuracy[-1][:-1]


def test_it_must_be_told_the_task():
    learner, stream = small("nesybicl"), toy_stream()
    with pytest.raises(InputError, match="cannot run in the class scenario: it must be told"):
        nesyjax.compare(learner, stream, scenarios="class")
    with pytest.raises(InputError, match="pass task="):
        classify(learner, KEY, learn_all(learner, stream), stream[0].test.x)


def test_the_integration_loss_is_the_squared_error_of_the_counts():
    objects = take(sketch("independent")[0].train.x.objects, slice(0, 400, 50))
    counts = reasoner.attribute_counts(objects)
    np.testing.assert_array_equal(counts, np.hstack([a.sum(axis=1) for a in objects.attributes]))
    x, y = np.float32(np.random.default_rng(0).normal(size=(8, 5))), np.arange(8) % 3
    model = nesyjax.Reasoner(nesyjax.Classifier(nesyjax.MLP((6,)), 3), 11)
    variables = model.init(KEY, x)
    logits, predicted = model.apply(variables, x)
    expected = 1.5 * ((predicted - counts) ** 2).mean() - log_softmax(logits, 1)[range(8), y].mean()
    batch = nesyjax.ReasonerBatch(x, y, counts)
    loss = nesyjax.reasoner_loss(KEY, variables["params"], batch, model=model)
    assert loss == pytest.approx(float(expected), rel=1e-5)


def test_a_change_to_reasoner_loss_changes_what_is_learnt(monkeypatch):
    def swapping_classes(key, params, batch, **terms):
        return published(key, params, batch._replace(y=1 - batch.y), **terms)

    published, stream = reasoner.reasoner_loss, toy_stream()
    monkeypatch.setattr(reasoner, "reasoner_loss", swapping_classes)
    learner, (x, y) = small("nesybicl"), stream[0].test
    state = learn_all(learner, stream, tasks=1)
    np.testing.assert_array_equal(classify(learner, KEY, state, x, task=0), 1 - y)


def test_the_encoder_can_be_swapped():
    (run,) = nesyjax.compare(small("nesybicl", encoder=nn.Dense(3)), toy_stream())
    assert run.parameters == 9 * 3 + 4 * 2
    assert run.a_last == 1


def test_the_relations_can_be_swapped():
    def right_of(centres):
        return (centres[..., None, :, 0] > centres[..., :, None, 0]).astype(int)

    state = learn_all(small("nesybicl", relations=right_of), sketch())
    assert {int(r) for _, graph in knowledge_base(state) for r in graph.edges.flat} == {-1, 0, 1}


def test_the_costs_can_be_swapped():
    blind = small("nesybicl", costs=nesyjax.EditCosts(relation=0))
    (run,) = nesyjax.compare(blind, sketch())
    assert run.accuracy[-1][0] == pytest.approx(0.1)  # only directions tell these classes apart


def test_the_prototype_can_be_swapped():
    learner = small("nesybicl", prototype=lambda graphs, costs: nesyjax.take_graphs(graphs, 0))
    (x, y), state = sketch()[0].train, learn_all(learner, sketch(), tasks=1)
    for label, prototype in knowledge_base(state):
        first = nesyjax.scene_graphs(take(x, y == label).objects)
        np.testing.assert_array_equal(prototype.edges[0], first.edges[0])
    with pytest.raises(InputError, match="exactly one graph"):
        learn_all(small("nesybicl", prototype=lambda graphs, costs: graphs), sketch())
