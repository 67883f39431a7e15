"""Continual learning in JAX. The names in `__all__` are the public API; see docs/api.md."""

from nesyjax.base import Examples, Footprint, Learner, Spec, State, Task
from nesyjax.bayes.em import Components, MergeSettings, fit_mixture, merge_weight
from nesyjax.bayes.gaussians import Gaussians, kl_divergence
from nesyjax.bayes.mixture import Mixture, merge_mixture
from nesyjax.bayes.uncertainty import mutual_information, predictive_entropy, predictive_variance
from nesyjax.bayes.variational import Variational, elbo_loss, elbo_step
from nesyjax.data.arrays import stream_from_arrays, stream_from_tasks
from nesyjax.data.mnist import load_mnist, split_mnist
from nesyjax.data.scenes import sketch_stream
from nesyjax.data.stream import Stream
from nesyjax.errors import InputError
from nesyjax.evaluation.compare import compare
from nesyjax.evaluation.results import Run
from nesyjax.graphs import (
    EditCosts,
    SceneGraphs,
    compass_relations,
    edit_distance,
    medoid,
    scene_graphs,
    take_graphs,
    to_networkx,
)
from nesyjax.learner import make_learner
from nesyjax.methods.cbln import cbln
from nesyjax.methods.finetune import finetune
from nesyjax.methods.nesybicl import nesybicl
from nesyjax.methods.symbolic import knowledge_base, symbolic
from nesyjax.nets.classifier import Classifier
from nesyjax.nets.mlp import MLP
from nesyjax.percepts import Objects, Percepts
from nesyjax.reasoner import Reasoner, ReasonerBatch, reasoner_loss, reasoner_step
from nesyjax.report.tables import summary
from nesyjax.routing import classify
from nesyjax.training import Trainee

__all__ = [
    "MLP",
    "Classifier",
    "Components",
    "EditCosts",
    "Examples",
    "Footprint",
    "Gaussians",
    "InputError",
    "Learner",
    "MergeSettings",
    "Mixture",
    "Objects",
    "Percepts",
    "Reasoner",
    "ReasonerBatch",
    "Run",
    "SceneGraphs",
    "Spec",
    "State",
    "Stream",
    "Task",
    "Trainee",
    "Variational",
    "cbln",
    "classify",
    "compare",
    "compass_relations",
    "edit_distance",
    "elbo_loss",
    "elbo_step",
    "finetune",
    "fit_mixture",
    "kl_divergence",
    "knowledge_base",
    "load_mnist",
    "make_learner",
    "medoid",
    "merge_mixture",
    "merge_weight",
    "mutual_information",
    "nesybicl",
    "predictive_entropy",
    "predictive_variance",
    "reasoner_loss",
    "reasoner_step",
    "scene_graphs",
    "sketch_stream",
    "split_mnist",
    "stream_from_arrays",
    "stream_from_tasks",
    "summary",
    "symbolic",
    "take_graphs",
    "to_networkx",
]
