"""Split MNIST: the ten digits arrive a few at a time."""

import sys

from absl import flags

from experiments.benchmark import Benchmark
from experiments.launcher import Flags, launch
from nesyjax.data.mnist import split_mnist


def mnist_flags(options: Flags) -> None:
    folder = "A folder of MNIST's four IDX files, gzipped or not; by default the bundled copy."
    flags.DEFINE_string("data_dir", None, folder, options)


SPLIT_MNIST = Benchmark(
    name="split_mnist",
    description=__doc__,
    stream=lambda options, seed: split_mnist(options.tasks, data_dir=options.data_dir, seed=seed),
    tasks=5,
    methods="cbln,finetune",
    scenarios="task,batch,class",
    defaults=lambda options: {"*": {"hidden": (250, 250)}, "cbln": {"hidden": (10, 10)}},
    own_flags=mnist_flags,
)

if __name__ == "__main__":
    sys.exit(launch(SPLIT_MNIST.experiment))
