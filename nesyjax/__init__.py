"""Continual learning in JAX. The names in `__all__` are the public API; see docs/api.md."""

from nesyjax.answers import Answers, answer
from nesyjax.base import Examples, Footprint, Learner, Spec, State, Task
from nesyjax.bayes.em import Components, MergeSettings, fit_mixture, merge_weight
from nesyjax.bayes.gaussians import Gaussians, kl_divergence
from nesyjax.bayes.mixture import Mixture, merge_mixture
from nesyjax.bayes.uncertainty import mutual_information, predictive_entropy, predictive_variance
from nesyjax.bayes.variational import Variational, elbo_loss, elbo_step
from nesyjax.data.arrays import stream_from_arrays, stream_from_tasks
from nesyjax.data.mnist import load_mnist, permuted_mnist, split_mnist
from nesyjax.data.scenes import clevr_stream, sketch_stream
from nesyjax.data.stream import Stream
from nesyjax.data.two_patterns import two_patterns
from nesyjax.errors import InputError
from nesyjax.evaluation.compare import compare
from nesyjax.evaluation.results import Run
from nesyjax.evaluation.search import search
from nesyjax.gradient.rule import Plan, Rule
from nesyjax.gradient.trainer import GradientConfig, gradient_learner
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
from nesyjax.learner import configured_by, make_learner
from nesyjax.methods.bnn import bnn
from nesyjax.methods.cbln import cbln
from nesyjax.methods.cbln_routed import cbln_routed
from nesyjax.methods.density import density
from nesyjax.methods.er import er
from nesyjax.methods.ewc import ewc
from nesyjax.methods.finetune import finetune
from nesyjax.methods.gem import gem
from nesyjax.methods.imm import imm
from nesyjax.methods.joint import joint
from nesyjax.methods.lwf import lwf
from nesyjax.methods.nesy_cbln import nesy_cbln
from nesyjax.methods.nesybicl import nesybicl
from nesyjax.methods.separate import separate
from nesyjax.methods.si import si
from nesyjax.methods.slda import slda
from nesyjax.methods.symbolic import knowledge_base, symbolic
from nesyjax.methods.symbolic_soft import symbolic_soft
from nesyjax.methods.vcl import vcl
from nesyjax.model.model import Model
from nesyjax.model.storage import load, load_perception, save
from nesyjax.nets.classifier import Classifier
from nesyjax.nets.mlp import MLP
from nesyjax.percepts import Objects, Percepts
from nesyjax.reasoner import Reasoner, ReasonerBatch, reasoner_loss, reasoner_step
from nesyjax.report.tables import summary
from nesyjax.routing import classify
from nesyjax.training import Trainee

__all__ = [
    "MLP",
    "Answers",
    "Classifier",
    "Components",
    "EditCosts",
    "Examples",
    "Footprint",
    "Gaussians",
    "GradientConfig",
    "InputError",
    "Learner",
    "MergeSettings",
    "Mixture",
    "Model",
    "Objects",
    "Percepts",
    "Plan",
    "Reasoner",
    "ReasonerBatch",
    "Rule",
    "Run",
    "SceneGraphs",
    "Spec",
    "State",
    "Stream",
    "Task",
    "Trainee",
    "Variational",
    "answer",
    "bnn",
    "cbln",
    "cbln_routed",
    "classify",
    "clevr_stream",
    "compare",
    "compass_relations",
    "configured_by",
    "density",
    "edit_distance",
    "elbo_loss",
    "elbo_step",
    "er",
    "ewc",
    "finetune",
    "fit_mixture",
    "gem",
    "gradient_learner",
    "imm",
    "joint",
    "kl_divergence",
    "knowledge_base",
    "load",
    "load_mnist",
    "load_perception",
    "lwf",
    "make_learner",
    "medoid",
    "merge_mixture",
    "merge_weight",
    "mutual_information",
    "nesy_cbln",
    "nesybicl",
    "permuted_mnist",
    "predictive_entropy",
    "predictive_variance",
    "reasoner_loss",
    "reasoner_step",
    "save",
    "scene_graphs",
    "search",
    "separate",
    "si",
    "sketch_stream",
    "slda",
    "split_mnist",
    "stream_from_arrays",
    "stream_from_tasks",
    "summary",
    "symbolic",
    "symbolic_soft",
    "take_graphs",
    "to_networkx",
    "two_patterns",
    "vcl",
]
