"""Split CIFAR-100: a hundred classes of photographs in ten tasks, as pixels or as features."""

import sys

from absl import flags

from experiments._corpora.corpus import Corpus
from experiments._corpora.experiment import CorpusBenchmark
from experiments._launch.launcher import Flags, launch, notifier
from nesyjax.data.datasets.cifar import load_cifar100


def data_flag(options: Flags) -> None:
    text = (
        "CIFAR-100's python or binary archive, packed or not, a folder that holds one, or one with "
        "train and test folders of classes. By default it is downloaded, once."
    )
    flags.DEFINE_string("data_dir", None, text, options)


def load(options: Flags) -> Corpus:
    return Corpus(options.data_dir or "CIFAR-100", *load_cifar100(options.data_dir, notifier()))


SPLIT_CIFAR100 = CorpusBenchmark(
    name="split_cifar100", description=__doc__, load=load, own_flags=data_flag
).experiment

if __name__ == "__main__":
    sys.exit(launch(SPLIT_CIFAR100))
