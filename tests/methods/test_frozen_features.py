"""`ncm`, `fecam` and `ranpac` against plain references on all the data at once."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import log_softmax
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_squared_error
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

import nesyjax
from nesyjax.core.batching import host_rng
from tests.toys import KEY

CLASSES = 4
WIDTH = 6


def examples(count, seed):
    """Classes that overlap, each with a covariance of its own."""
    shared = np.random.default_rng(0)
    means = shared.normal(size=(CLASSES, WIDTH))
    mixing = shared.normal(size=(CLASSES, WIDTH, WIDTH)) / 2
    rng = np.random.default_rng(seed)
    y = rng.integers(CLASSES, size=count)
    x = means[y] + np.einsum("nij,nj->ni", mixing[y], rng.normal(size=(count, WIDTH)))
    return x.astype(np.float32), y


X, Y = examples(1500, 1)
QUERIES, _ = examples(100, 2)


def learnt(learner, x=X):
    """In tasks of uneven sizes, in which classes return."""
    state = learner.init(KEY, nesyjax.Spec(shape=(WIDTH,), scenario="class", labels=range(CLASSES)))
    early = (Y < 2) & (np.arange(len(Y)) < 500)
    for rows in (early, ~early):
        state, _ = learner.learn(KEY, state, (x[rows], Y[rows]))
    return state


@pytest.mark.parametrize("offset", [0, 10_000])
def test_euclidean_ncm_is_scikit_learns_nearest_centroid(offset):
    learner = nesyjax.ncm(metric="euclidean")
    labels = nesyjax.classify(learner, KEY, learnt(learner, X + offset), QUERIES + offset)
    np.testing.assert_array_equal(labels, NearestCentroid().fit(X, Y).predict(QUERIES))


def test_ncm_takes_the_mean_at_the_smallest_angle():
    learner = nesyjax.ncm()
    angles = cdist(QUERIES, NearestCentroid().fit(X, Y).centroids_, "cosine")
    labels = nesyjax.classify(learner, KEY, learnt(learner), QUERIES)
    np.testing.assert_array_equal(labels, angles.argmin(axis=1))


def test_fecam_scores_by_the_mahalanobis_distance_of_shrunk_correlations():
    distances = []
    for label in range(CLASSES):
        own = normalize(np.float64(X[label == Y]))
        covariance = np.cov(own.T)
        covariance += 0.5 * np.diag(covariance).mean() * np.eye(WIDTH)
        deviations = np.sqrt(np.diag(covariance))
        inverse = np.linalg.inv(covariance / np.outer(deviations, deviations))
        mean = normalize(own.mean(axis=0, keepdims=True))
        distances.append(cdist(normalize(QUERIES), mean, "mahalanobis", VI=inverse) ** 2)
    learner = nesyjax.fecam(shrinkage=0.5)
    log_probs = learner.apply(KEY, learnt(learner), QUERIES).log_probs
    expected = log_softmax(-WIDTH * np.hstack(distances) / 2, axis=1)
    np.testing.assert_allclose(log_probs, expected, atol=1e-3)


def test_ranpac_is_ridge_regression_on_its_projection():
    learner = nesyjax.ranpac(width=100, ridge=30.0)
    state = learnt(learner)
    projection = np.float64(state.memory.feature_params)
    assert (projection.mean(), projection.std()) == pytest.approx((0, 1), abs=0.15)
    ridge = Ridge(30.0, fit_intercept=False).fit((X @ projection).clip(0), np.eye(CLASSES)[Y])
    expected = log_softmax(10 * ridge.predict((QUERIES @ projection).clip(0)), axis=1)
    np.testing.assert_allclose(learner.apply(KEY, state, QUERIES).log_probs, expected, atol=0.02)


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_ranpac_chooses_the_ridge_that_is_best_on_a_held_out_fifth(scale):
    learner = nesyjax.ranpac(width=100)
    x, y = scale * X[:100], Y[:100]
    state = learner.init(KEY, nesyjax.Spec(shape=(WIDTH,), scenario="class", labels=range(4)))
    state, info = learner.learn(KEY, state, (x, y))
    hidden = (x @ np.float64(state.memory.feature_params)).clip(0)
    targets = np.eye(CLASSES)[y]
    held, fit = np.split(host_rng(KEY).permutation(100), [20])

    left, singular, right = np.linalg.svd(hidden[fit], full_matrices=False)

    def error(ridge):
        weights = (right.T * singular / (singular**2 + ridge)) @ (left.T @ targets[fit])
        return mean_squared_error(targets[held], hidden[held] @ weights)

    assert info["ridge"] == pytest.approx(min(10.0 ** np.arange(-8, 9), key=error))


@pytest.mark.parametrize("learner", [nesyjax.ncm(), nesyjax.fecam(), nesyjax.ranpac(width=100)])
def test_rows_of_zeros_and_repeated_rows_give_finite_answers(learner):
    x = np.where(Y[:, None] == 0, 0, 1000 * np.eye(WIDTH, dtype=np.float32)[Y])
    probabilities = learner.predict(KEY, learnt(learner, x), x[:50], None)
    assert np.isfinite(probabilities).all()
    np.testing.assert_array_equal(probabilities.argmax(axis=1)[Y[:50] > 0], Y[:50][Y[:50] > 0])


@pytest.mark.parametrize("name", ["ncm", "fecam"])
def test_classes_that_differ_only_in_length_are_refused(name):
    column = np.array([[1.5], [1.2], [1.3], [5.5], [5.1], [5.3], [9.1], [9.3], [9.0]])
    with pytest.raises(nesyjax.InputError, match="differ in length"):
        nesyjax.Model(name).learn(column, np.repeat(["a", "b", "c"], 3))

    learner = getattr(nesyjax, name)()
    start = learner.init(KEY, nesyjax.Spec(shape=(WIDTH,), scenario="class", labels=range(CLASSES)))
    noisy_ray = (1 + Y[:, None]) * (10 + np.random.default_rng(0).normal(size=X.shape))
    with pytest.raises(nesyjax.InputError, match="differ in length"):
        learner.learn(KEY, start, (noisy_ray, Y))

    ray = np.outer([1, 2], np.arange(WIDTH))
    state, _ = learner.learn(KEY, start, (ray, [0, 0]))
    state, _ = learner.learn(KEY, state, (-ray, [1, 1]))  # a line has two directions
    assert nesyjax.classify(learner, KEY, state, [ray[0], -ray[0]]).tolist() == [0, 1]
    with pytest.raises(nesyjax.InputError, match="differ in length"):
        learner.learn(KEY, state, (9 * ray, [2, 2]))


@pytest.mark.parametrize("name", ["ncm", "fecam"])
def test_a_step_learns_the_classes_of_earlier_tasks_too(name):
    learner = getattr(nesyjax, name)()
    state = learner.init(KEY, nesyjax.Spec(shape=(WIDTH,), scenario="class", labels=range(CLASSES)))
    state = learner.begin_task(KEY, learner.begin_task(KEY, state, [0, 1]), [2, 3])
    found = learner.apply(KEY, learner.step(KEY, state, (X, Y))[0], QUERIES).log_probs
    expected = learner.apply(KEY, learnt(learner), QUERIES).log_probs
    np.testing.assert_allclose(found, expected, atol=1e-3)
