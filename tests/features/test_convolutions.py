import jax
import numpy as np
import pytest

from nesyjax.features.convolutions import series_features

SHAPE = (41, 3)  # one shape and one batch size, so that each function is compiled once
ROWS = 8
FEATURES = series_features(SHAPE, 128)
ALL = np.ones(ROWS, bool)
SHAPE_ONLY = FEATURES.groups < 2


def walks(seed):
    return np.random.default_rng(seed).standard_normal((ROWS, *SHAPE), np.float32).cumsum(axis=1)


def adapted(x, real=ALL):
    return FEATURES.adapt(FEATURES.init(jax.random.key(0)), x, real)


def features(parameters, x):
    found = np.asarray(FEATURES.apply(parameters, x))
    assert np.isfinite(found).all()
    return found


def responses(kernels, series):
    """Of each kernel, one step and one tap at a time."""
    length = len(series)

    def at(values, step):
        return values[min(max(step, 0), length - 1)]

    found = np.zeros((*kernels.ramp.shape, length))
    normalised = (series - series.mean(axis=0)) / series.std(axis=0)
    for d, k in np.ndindex(kernels.ramp.shape):
        dilation = int(((length - 1) / 8) ** (d / 11))
        view = normalised[:, kernels.channels[d, k]]
        if (d + k) % 2:
            view = [at(view, t) - at(view, t - 1) for t in range(length)]
        for s in 2 ** np.arange(int(np.log2(dilation))):
            view = [(at(view, t - s) + 2 * view[t] + at(view, t + s)) / 4 for t in range(length)]
        for t, tap in np.ndindex(length, 9):
            found[d, k, t] += kernels.weights[d, k, :, tap] @ at(view, t + (tap - 4) * dilation)
    return found


def test_features_match_brute_force():
    first, later = walks(0), 3 * walks(1) + 5
    parameters = jax.device_get(adapted(first, np.arange(ROWS) == 2))
    kernels, row, series = parameters.kernels, first[2].astype(float), later[0].astype(float)

    seen = responses(kernels, row)
    steps = (kernels.draws[..., 1:] * len(row)).astype(int)
    threshold = np.take_along_axis(seen, steps, axis=2)
    ramp = 0.3 * (np.abs(seen).mean(axis=2, keepdims=True) + 1e-4)
    found = responses(kernels, series)
    above = np.clip((found - threshold) / ramp, -1, 1) - np.clip(-threshold / ramp, -1, 1)
    cosines = np.cos(np.pi * np.outer(np.arange(len(row)) + 0.5, range(4)) / len(row)) / len(row)
    amplitude = np.log1p(1e4 * series.std(axis=0) / row.std(axis=0))
    strengths = np.log1p(1e4 * np.abs(found).mean(axis=2))
    strengths += (kernels.shares * amplitude[kernels.channels]).sum(axis=2)
    levels = cosines.T @ np.arcsinh((series - row.mean(axis=0)) / row.std(axis=0))
    fourier = np.cos(np.append(levels, amplitude) @ parameters.frequencies + parameters.phases)

    expected = np.concatenate([(above @ cosines).ravel(), strengths.ravel(), fourier])
    np.testing.assert_allclose(features(parameters, later)[0], expected, atol=2e-4)
    assert np.bincount(FEATURES.groups).tolist() == [48, 48, 24, 8]


def test_units_and_offsets_of_channels_do_not_matter():
    def converted(x):
        return (x + np.float32([0, 7, -20])) * np.float32([1e-12, 1, 1e12])

    np.testing.assert_allclose(
        features(adapted(converted(walks(0))), converted(walks(1))),
        features(adapted(walks(0)), walks(1)),
        atol=1e-3,
    )


def test_a_later_amplitude_changes_only_the_features_of_amplitude():
    parameters = adapted(walks(0))
    usual, loud = (features(parameters, x) for x in (walks(1), 1000 * walks(1) + 5000))
    np.testing.assert_allclose(loud[:, SHAPE_ONLY], usual[:, SHAPE_ONLY], atol=1e-4)
    np.testing.assert_allclose((loud - usual)[:, FEATURES.groups == 2], np.log(1000), atol=1e-2)


def test_padding_and_later_batches_change_nothing():
    real = np.arange(ROWS) < 3
    parameters = adapted(walks(0), real)
    padded = np.where(real[:, None, None], walks(0), np.nan)
    for other in (
        adapted(padded, real),
        FEATURES.adapt(adapted(walks(2), ~ALL), walks(0), real),
        FEATURES.adapt(parameters, 9 * walks(1), ALL),
    ):
        jax.tree.map(np.testing.assert_array_equal, other, parameters)


def test_each_row_is_on_its_own():
    parameters, x = adapted(walks(0)), walks(1)
    mixed = np.concatenate([1e6 * walks(2)[1:], x[:1]])
    np.testing.assert_allclose(
        features(parameters, mixed)[-1], features(parameters, x)[0], atol=1e-5
    )


@pytest.mark.slow
def test_features_export_for_any_batch_size_in_x64():
    parameters, x = adapted(walks(0)), walks(1)
    expected = np.tile(features(parameters, x), (3, 1))[:19]  # over one block, and under two
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *SHAPE), np.float32)
    with jax.enable_x64():
        exported = jax.export.export(jax.jit(lambda x: FEATURES.apply(parameters, x)))(batch)
        found = exported.call(np.tile(x, (3, 1, 1))[:19])
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_one_outlier_spoils_no_group():
    spiked = walks(0)
    spiked[0, 5] = 3e38
    usual, found = (features(adapted(x), walks(1)).var(axis=0) for x in (walks(0), spiked))
    ratios = np.bincount(FEATURES.groups, found) / np.bincount(FEATURES.groups, usual)
    np.testing.assert_allclose(ratios, 1, atol=0.3)
    features(adapted(spiked), spiked)


@pytest.mark.parametrize("constant", [[1], [0, 1, 2]])
def test_a_channel_that_is_constant_at_first_counts_later(constant):
    first, later, other = walks(0), walks(1), walks(1)
    first[..., constant] = 0.1
    other[..., 1] = walks(2)[..., 1]
    before = adapted(first)
    after = FEATURES.adapt(before, later, ALL)
    np.testing.assert_allclose(features(after, first), features(before, first), atol=1e-6)
    assert (after.kernels.ramp > 0).all()
    moved = np.abs(features(after, later) - features(after, other)).max(axis=0)
    assert all(moved[FEATURES.groups == group].max() > 0.1 for group in range(4))


def test_gradients_are_finite_on_flat_and_extreme_rows():
    parameters, x = adapted(walks(0)), walks(1)
    x[0], x[1, :, 0], x[2, 20:] = 0, 4, 1
    x[3:6] *= np.float32([1e30, 1e-25, 1e-36])[:, None, None]
    slopes = jax.jit(jax.grad(lambda x, p: FEATURES.apply(p, x).sum()))
    found = slopes(x, parameters)
    assert np.isfinite(found).all()
    assert found[-1].any()


def test_series_of_one_step_differ_by_their_level():
    single, x = series_features((1,), 64), np.arange(4, dtype=np.float32)[:, None]
    parameters = single.adapt(single.init(jax.random.key(0)), x, np.ones(4, bool))
    found = np.asarray(single.apply(parameters, x))
    assert np.isfinite(found).all()
    assert len(np.unique(found, axis=0)) == 4


@pytest.mark.parametrize(("shape", "size"), [((2,), 192), ((16_384, 40), 4096)])
def test_there_are_as_many_features_as_asked(shape, size):
    own = series_features(shape, size)
    x = jax.ShapeDtypeStruct((5, *shape), np.float32)
    assert (
        jax.eval_shape(own.apply, jax.eval_shape(own.init, jax.random.key(0)), x).shape[1] == size
    )
    assert own.groups.shape == (size,)
    assert series_features(shape, size) is own


@pytest.mark.parametrize(("shape", "size"), [((9,), 100), ((9,), 0), ((0,), 64), ((2, 2, 2), 64)])
def test_impossible_shapes_and_sizes_are_refused(shape, size):
    with pytest.raises(ValueError, match="not"):
        series_features(shape, size)
