import os

import jax
import numpy as np
import pytest
from jax.extend.backend import get_backend

from nesyjax.data.datasets.scenes import pretrained
from nesyjax.scenes.detectors import Perception
from nesyjax.scenes.detectors.detector import init_params

# The tests spend more time compiling than computing.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
)
# Each has about 50 memory mappings, and XLA crashes past the 65,530 that Linux allows a process.
MOST_LIVE_PROGRAMS = 600


@pytest.fixture(autouse=True, scope="session")
def compiled_once(tmp_path_factory):
    """Many tests make a learner of their own, and would each compile the same programs."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(shared / "compiled"))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


@pytest.fixture(autouse=True)
def few_live_programs():
    if len(get_backend().live_executables()) > MOST_LIVE_PROGRAMS:
        jax.clear_caches()


@pytest.fixture
def untrained(tmp_path, monkeypatch):
    """Perception with random weights, in place of minutes of pretraining. Lists each one's data."""
    calls = []

    def pretrain(key, config, images, *_):
        calls.append(images.shape)
        rng, shapes = np.random.default_rng(0), jax.eval_shape(init_params, key, config)
        params = jax.tree.map(lambda s: 0.1 * rng.standard_normal(s.shape, np.float32), shapes)
        return Perception(config, params, np.zeros(32, np.float32), np.ones(32, np.float32))

    few = {name: own._replace(scenes=((8.0, 1),)) for name, own in pretrained.RECIPES.items()}
    monkeypatch.setenv("NESYJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pretrained, "RECIPES", few)
    monkeypatch.setattr(pretrained, "pretrain", pretrain)
    return calls
