import jax
import numpy as np
import optax
import pytest

from nesyjax.training.growth import carry_optimiser_state


@pytest.mark.parametrize("injected", [False, True])
@pytest.mark.parametrize("schedules_too", [False, True])
def test_only_a_schedules_count_restarts(injected, schedules_too):
    adam = optax.inject_hyperparams(optax.adam) if injected else optax.adam
    params = {"head": np.zeros((2, 3), np.float32)}
    fresh = adam(optax.cosine_decay_schedule(0.01, 5)).init(params)
    old = jax.tree.map(lambda leaf: np.asarray(leaf) + 5, fresh)
    state = carry_optimiser_state(old, fresh, params, schedules_too)
    moments = (state.inner_state if injected else state)[0]
    schedule = state.hyperparams_states["learning_rate"] if injected else state[1]
    assert (moments.count, schedule.count) == (5, 5 * schedules_too)
