import flax.linen as nn
import jax
import numpy as np
import pytest

import nesyjax
from nesyjax import InputError
from nesyjax.methods.cbln import elbo
from tests.toys import KEY, blobs, learn_all, shared_learner, small, toy_stream


@pytest.mark.slow
def test_split_mnist_is_learnt_merged_and_recognised():
    stream = nesyjax.split_mnist().validation()
    learner = nesyjax.cbln(draws=30)
    task, batch = nesyjax.compare(learner, stream, scenarios=["task", "batch"], evaluate="final")
    assert task.a_all > 0.985
    assert batch.a_all > 0.977
    assert batch.task_selection >= 0.95
    assert 16_140 < task.parameters <= 35_094


@pytest.mark.parametrize("name", ["cbln", pytest.param("vcl", marks=pytest.mark.slow)])
def test_a_change_to_elbo_loss_changes_what_is_learnt(name, monkeypatch):
    def swapping_classes(key, params, x, y, **terms):
        return published(key, params, x, 1 - y, **terms)

    published, stream = elbo.elbo_loss, toy_stream()
    monkeypatch.setattr(elbo, "elbo_loss", swapping_classes)
    learner, (x, y) = small(name), stream[0].test
    state = learn_all(learner, stream, tasks=1)
    np.testing.assert_array_equal(nesyjax.classify(learner, KEY, state, x, task=0), 1 - y)


def test_its_loss_is_the_elbo_of_a_variational_classifier():
    learner, (x, y) = shared_learner("cbln"), blobs([0, 1])
    state = learner.init(KEY, nesyjax.Spec(shape=(8,), labels=(0, 1)))
    state = learner.begin_task(KEY, state, y, size=500)
    mean = learner.params(state)
    rho = jax.tree.map(lambda deviation: np.log(np.expm1(deviation)), mean.pop("deviation"))
    model = nesyjax.Variational(nesyjax.Classifier(nesyjax.MLP((16,)), 2))
    terms = {"model": model, "prior": nesyjax.Gaussians(0.0, 0.2), "kl_scale": 1 / 1000}
    expected = nesyjax.elbo_loss(KEY, {"mean": mean, "rho": rho}, x, y, **terms)
    assert learner.step(KEY, state, (x, y))[1]["loss"] == pytest.approx(float(expected), rel=1e-3)


def test_parameters_are_counted_as_in_the_paper():
    learner = nesyjax.cbln(merge="none", steps=1)
    assert learner.footprint(learn_all(learner, nesyjax.split_mnist())).parameters == 80_700


@pytest.mark.slow
def test_merging_shrinks_the_state_unless_it_must_keep_the_unmerged_tasks():
    modes = {
        mode: small("cbln", merge=mode, steps=600) for mode in ("none", "sequential", "parallel")
    }
    none, sequential, parallel = nesyjax.compare(modes, toy_stream())
    assert max(sequential.parameters, parallel.parameters) < none.parameters
    assert sequential.bytes < none.bytes < parallel.bytes
    assert min(sequential.a_all, parallel.a_all) > 0.95


@pytest.mark.parametrize("measure", ["variance", "mutual_information"])
@pytest.mark.slow
def test_each_measure_finds_the_task_of_a_pool(measure):
    learner, stream = small("cbln", uncertainty=measure, steps=600), toy_stream()
    state = learn_all(learner, stream)
    for _, (x, y) in stream:
        np.testing.assert_array_equal(nesyjax.classify(learner, KEY, state, x, pooled=True), y)


@pytest.mark.slow
def test_the_network_can_be_swapped():
    x, y = blobs(range(4))
    network = nn.Sequential([nn.Conv(4, (2, 2)), nn.relu])
    stream = nesyjax.stream_from_arrays(x.reshape(-1, 4, 2, 1), y)
    (run,) = nesyjax.compare(small("cbln", network=network, merge="none"), stream)
    assert run.a_all > 0.95
    assert run.parameters == 2 * 2 * ((2 * 2 + 1) * 4 + (4 * 2 * 4 + 1) * 4)


def test_the_merge_can_be_swapped():
    def keep_the_first(key, mixture):
        return nesyjax.Mixture(*(np.broadcast_to(table[0], table.shape) for table in mixture))

    (run,) = nesyjax.compare(small("cbln", merge=keep_the_first), toy_stream())
    assert run.parameters == 2 * (9 * 16 + 17 * 6)
    assert run.accuracy[-1][0] == 1


def test_the_uncertainty_can_be_swapped():
    def prefer_the_third_task(probabilities):
        return -probabilities[..., 4:].sum(axis=-1).mean(axis=0)

    learner, stream = small("cbln", uncertainty=prefer_the_third_task), toy_stream()
    labels = nesyjax.classify(learner, KEY, learn_all(learner, stream), stream[0].test.x)
    assert set(labels) <= {4, 5}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"merge": lambda key, mixture: None}, "must return a Mixture"),
        ({"merge": lambda key, m: m._replace(owner=0 * m.owner)}, "the same Gaussian"),
        ({"uncertainty": lambda p: p}, "uncertainty must map"),
        ({"merge": "both"}, "merge must be one of"),
        ({"network": "mlp"}, "must be a flax.linen module"),
        ({"network": nn.BatchNorm(use_running_average=False)}, "updates batch_stats in testing"),
        ({"prior_deviation": 0}, "prior_deviation must be above 0"),
        ({"hidden": (4, 0)}, "each width in hidden"),
        ({"learning_rate": 1e30}, "training diverged"),
    ],
)
@pytest.mark.slow
def test_bad_parts_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        nesyjax.compare(small("cbln", **settings), toy_stream())


def test_a_single_known_label_is_refused():
    learner = small("cbln")
    with pytest.raises(InputError, match=r"Spec\.labels"):
        learner.learn(KEY, learner.init(KEY, nesyjax.Spec(shape=(8,))), blobs([0]))
