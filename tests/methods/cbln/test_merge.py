import jax
import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

import nesyjax
from nesyjax import Components, Gaussians, MergeSettings, fit_mixture, merge_mixture, merge_weight
from nesyjax.methods.cbln.mixture import add_task, empty_mixture, pack_mixture, unpack_mixture
from tests.toys import KEY, assert_same


def mixture_of(means, deviations):
    mixture = empty_mixture()
    for mean, deviation in zip(means, deviations, strict=True):
        mixture = add_task(mixture, Gaussians(np.float32(mean), np.float32(deviation)))
    return mixture


def merged(means, deviations, tasks, **settings):
    gaussians = Gaussians(np.float32(means), np.float32(deviations))
    return merge_weight(KEY, gaussians, np.float32(tasks), MergeSettings(**settings))


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize(("iterations", "tolerance"), [(1, 0.0), (30, 0.0), (200, 1e-3)])
@pytest.mark.parametrize("seed", range(4))
def test_em_agrees_with_scikit_learn_from_the_same_start(seed, iterations, tolerance):
    rng = np.random.default_rng(seed)
    share, mean, deviation = rng.dirichlet([9] * 3), rng.normal(size=3), rng.uniform(0.2, 0.6, 3)
    x = rng.normal(mean, deviation, (60, 3)).ravel()
    reference = GaussianMixture(
        3,
        covariance_type="spherical",
        weights_init=share,
        means_init=mean[:, None],
        precisions_init=deviation**-2,
        reg_covar=0,
        max_iter=iterations,
        tol=tolerance,
    ).fit(x[:, None])
    start = Components(*np.float32([share, mean, deviation**2]))
    fitted = fit_mixture(np.float32(x), start, iterations=iterations, tolerance=tolerance)
    expected = (reference.weights_, reference.means_[:, 0], reference.covariances_)
    np.testing.assert_allclose(fitted, expected, rtol=2e-3, atol=1e-4)


def test_a_points_weight_counts_as_repeats_of_it():
    rng = np.random.default_rng(0)
    x, repeats = rng.normal(size=30).astype(np.float32), rng.integers(0, 4, 30)
    start = Components(*np.float32([[0.5, 0.5], [-1, 1], [1, 1]]))
    weighted = fit_mixture(x, start, np.float32(repeats), tolerance=0)
    np.testing.assert_allclose(weighted, fit_mixture(x.repeat(repeats), start, tolerance=0), 1e-3)


def test_em_is_accurate_for_narrow_gaussians_far_from_zero():
    x = np.float32(50 + 0.01 * np.random.default_rng(0).normal(size=200))
    fitted = fit_mixture(x, Components(*np.float32([[1], [50], [1e-4]])))
    assert fitted.variance[0] == pytest.approx(np.float64(x).var(), rel=1e-3)


def test_alike_gaussians_share_their_moments_and_a_distant_one_is_untouched():
    (mean, deviation), group = merged(
        [0, 0.01, 5, 9], [0.1, 0.1, 0.2, 1], [3, 1, 1, 0], keep="moments"
    )
    assert group[0] == group[1] != group[2]
    assert group[3] == -1
    np.testing.assert_allclose(mean[:3], [0.0025, 0.0025, 5], rtol=1e-5)
    spread = np.sqrt(0.1**2 + 0.75 * 0.0025**2 + 0.25 * 0.0075**2)
    np.testing.assert_allclose(deviation[:3], [spread, spread, 0.2], rtol=1e-5)


def test_a_group_can_keep_the_fitted_component():
    (mean, deviation), _ = merged([2, 2], [0.1, 0.1], [1, 1], keep="fitted", samples=2000)
    assert mean[0] == mean[1] != 2
    np.testing.assert_allclose([mean[0], deviation[0]], [2, 0.1], atol=0.01)


@pytest.mark.parametrize(
    ("means", "deviations", "groups"),
    [
        ([1, 1, 1], [0.1, 0.1, 0.1], 1),
        ([1], [0.1], 1),
        ([-1e4, 0, 1e4], [1e-8, 1e-8, 1e-8], 3),
        ([0, 0, 0], [0, 0, 0], 1),
        ([0, 500], [1e-8, 1e3], 2),
    ],
)
@pytest.mark.slow
def test_degenerate_weights_merge_to_finite_values(means, deviations, groups):
    gaussians, group = merged(means, deviations, [1] * len(means))
    assert np.isfinite(gaussians).all()
    assert len(set(group.tolist())) == groups


@pytest.mark.parametrize("tasks", [1, 3, 14])
def test_the_whole_merge_recovers_planted_groups(tasks):
    planted = np.random.default_rng(tasks).integers(0, 4, (tasks, 700))
    result = merge_mixture(KEY, mixture_of(10 * planted, np.full(planted.shape, 0.1)))
    first_alike = (planted[:, None] == planted).argmax(axis=1)
    np.testing.assert_array_equal(result.owner, first_alike)
    np.testing.assert_allclose(result.mean, 10 * planted, atol=0.3)
    assert result.parameters == 2 * sum(len(set(column)) for column in planted.T)


def test_sequential_merges_never_part_tasks_and_pack_without_loss():
    rng, mixture = np.random.default_rng(0), empty_mixture()
    for weights in (300, 300, 320, 320, 350):  # the output layer grows
        before = mixture.owner
        posterior = Gaussians(*np.float32([rng.normal(0, 0.1, weights), np.full(weights, 0.05)]))
        mixture = merge_mixture(KEY, add_task(mixture, posterior))
        after = mixture.owner[:-1, : before.shape[1]]
        assert (after[:, None] == after)[before[:, None] == before].all()
        packed = pack_mixture(mixture)
        assert 2 * len(packed.mean) == mixture.parameters
        assert_same(unpack_mixture(packed), mixture)
    assert (mixture.owner[:2, 300:] == -1).all()
    assert mixture.parameters < 2 * (300 + 300 + 320 + 320 + 350)


def test_the_merge_under_jit_equals_the_hosts_and_spare_rows_change_nothing():
    rng, key, mixture = np.random.default_rng(0), jax.random.key(0), empty_mixture()
    for weights in (150, 150, 200, 200):  # the output layer grows, and earlier tasks have merged
        mean, deviation = np.float32([rng.normal(0, 0.2, weights), rng.uniform(0.05, 0.3, weights)])
        grown = add_task(mixture, nesyjax.Gaussians(mean, deviation))
        mixture = nesyjax.merge_mixture(key, grown)
    assert mixture.parameters < grown.parameters
    spare = (
        np.pad(t, [(0, 2), (0, 0)], constant_values=c)
        for t, c in zip(grown, (0, 0, -1), strict=True)
    )
    traced = jax.jit(nesyjax.merge_mixture)(key, nesyjax.Mixture(*spare))
    assert (traced.owner[4:] == -1).all()
    np.testing.assert_array_equal(traced.owner[:4], mixture.owner)
    np.testing.assert_allclose(traced.mean[:4], mixture.mean, atol=1e-3)
    np.testing.assert_allclose(traced.deviation[:4], mixture.deviation, atol=1e-3)
