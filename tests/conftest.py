import gc
import os
import subprocess
import sys
import tempfile

import jax
import numpy as np
import pytest
from jax.extend.backend import get_backend

from nesyjax.data.datasets.scenes import pretrained
from nesyjax.scenes.detectors.conv_detector import ConvDetector, ConvWeights

# The tests spend more time compiling than computing. Level 0 would compile no faster.
LIGHT_COMPILING = (
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1"
)
OLDER_EMITTERS = "--xla_cpu_use_fusion_emitters=false"  # they compile in 60% of the time
# Each has up to 50 memory mappings, and XLA crashes past the 65,530 that Linux allows a process.
MOST_LIVE_PROGRAMS = 600


def xla_accepts(flags):
    """Asks another process, since XLA aborts on a flag that it does not know."""
    program = "from jaxlib.xla_client import CompileOptions; CompileOptions()"
    options = {"env": os.environ | {"XLA_FLAGS": flags}, "capture_output": True}
    return subprocess.run([sys.executable, "-c", program], **options).returncode == 0


def pytest_configure(config):
    """Sets the environment, which the workers of `-n` and the tests' subprocesses inherit."""
    if "XLA_FLAGS" not in os.environ:
        fastest = f"{LIGHT_COMPILING} {OLDER_EMITTERS}"
        os.environ["XLA_FLAGS"] = fastest if xla_accepts(fastest) else LIGHT_COMPILING
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):  # each worker has one core
        os.environ.setdefault(name, "1")
    # Many tests make a learner of their own, and would each compile the same programs.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="compiled")
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    cache = {
        "jax_compilation_cache_dir": os.environ["JAX_COMPILATION_CACHE_DIR"],
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_persistent_cache_enable_xla_caches": "none",  # or the folder's name is in each key
    }
    for name, value in cache.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


def pytest_collection_finish():
    """Spares the garbage collector what was imported, and most of what tracing makes and drops."""
    gc.freeze()
    gc.set_threshold(20_000)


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
        rng, shapes = np.random.default_rng(0), ConvDetector.weight_shapes(config, {}).params
        params = jax.tree.map(lambda s: 0.1 * rng.standard_normal(s.shape, np.float32), shapes)
        scaling = np.zeros(32, np.float32), np.ones(32, np.float32)
        return ConvDetector(config, ConvWeights(params, *scaling))

    few = {name: own._replace(scenes=((8.0, 1),)) for name, own in pretrained.RECIPES.items()}
    monkeypatch.setenv("NESYJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pretrained, "RECIPES", few)
    monkeypatch.setattr(pretrained, "train_conv_detector", pretrain)
    return calls
