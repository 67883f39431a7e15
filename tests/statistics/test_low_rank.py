import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA

from nesyjax.features.fixed import fixed_features
from nesyjax.features.scaling import fit_scaling
from nesyjax.statistics.low_rank import (
    fit_subspaces,
    init_sketches,
    measure,
    subspaces_of,
    update_sketches,
)
from tests.toys import compilations


@pytest.mark.parametrize(("count", "rank"), [(200, 3), (8, 3), (3, 5), (200, 50)])
def test_densities_are_those_of_pca_plus_noise(count, rank):
    rng = np.random.default_rng(count)
    x = (rng.normal(size=(count + 9, 12)) @ rng.normal(size=(12, 12)) + 5).astype(np.float32)
    pca, noise_variances = PCA(min(rank, count - 1, 12)).fit(x[9:]), np.array([0.5, 4])
    densities, _ = measure(fit_subspaces([x[9:]], rank), x[:9], noise_variances)
    for noise_variance, found in zip(noise_variances, densities[..., 0], strict=True):
        covariance = (pca.components_.T * pca.explained_variance_) @ pca.components_
        gaussian = multivariate_normal(pca.mean_, covariance + noise_variance * np.eye(12))
        np.testing.assert_allclose(found, gaussian.logpdf(x[:9]), rtol=5e-3)


def covariance_of(subspaces, index):
    basis = np.asarray(subspaces.bases[index], float)
    return (basis.T * np.asarray(subspaces.variances[index])) @ basis


def test_wide_classes_of_any_size_are_exact_and_compile_once():
    x = np.random.default_rng(0).normal(size=(1100, 300)).astype(np.float32)
    fit_subspaces([x[:20]], 5)
    for count in (100, 280, 1100):
        with compilations() as compiled:
            found = fit_subspaces([x[:count]], 5)
        pca = PCA(5, svd_solver="full").fit(x[:count].astype(float))
        expected = (pca.components_.T * pca.explained_variance_) @ pca.components_
        np.testing.assert_allclose(covariance_of(found, 0), expected, atol=2e-3)
        assert compiled == []


@pytest.mark.parametrize("size", [1, 10, 200])
def test_the_incremental_svd_finds_the_principal_components(size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 40)) + 0.05 * rng.normal(size=(400, 40))
    y = rng.integers(0, 2, 400)
    sketches, _ = jax.lax.scan(
        lambda sketches, batch: (update_sketches(sketches, *batch), None),
        init_sketches(3, 40, 5),
        ((x + 7).reshape(-1, size, 40), y.reshape(-1, size)),
    )
    found = subspaces_of(sketches)
    for each in range(2):
        expected = np.cov(x[y == each].T)
        np.testing.assert_allclose(covariance_of(found, each), expected, atol=0.02)
        np.testing.assert_allclose(found.traces[each], expected.trace(), rtol=1e-4)
    assert not any(np.any(field[2]) for field in found)


def test_columns_get_their_own_unit_unless_they_share_one():
    table = np.array([[0, 10, 5, 0.0], [1000, 11, 5, 0.01]], np.float32)
    np.testing.assert_allclose(fit_scaling(table, "vector")(table), [[0] * 4, [1, 1, 0, 1]])
    pixels = np.array([[0, 0, 0, 0], [200, 100, 2, 0]], np.float32)
    np.testing.assert_allclose(fit_scaling(pixels, "vector")(pixels)[1], [1, 0.5, 0.01, 0])


def test_an_edge_shows_in_its_own_direction_and_place():
    image = np.zeros((1, 28, 28), np.float32)
    image[:, :, 22:] = 1
    edges = np.asarray(fixed_features(image, "image"))[0, : 12 * 49].reshape(12, 7, 7)
    assert np.unravel_index(edges.argmax(), edges.shape)[::2] == (0, 5)
    assert edges[1:].max() < 0.01 * edges.max()
    turned = fixed_features(image.swapaxes(1, 2), "image")[0, : 12 * 49].reshape(12, 7, 7)
    np.testing.assert_allclose(turned[3], edges[0].T, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("image", (1, 1)), ("image", (90, 50, 3)), ("series", (1,)), ("series", (700, 3))],
)
def test_any_size_gives_a_bounded_number_of_finite_features(kind, shape):
    features = fixed_features(np.random.default_rng(0).random((3, *shape), np.float32), kind)
    assert features.shape[1] < 1000
    assert np.isfinite(features).all()
