"""Continual learning in JAX. The names in `__all__` are the public API; see docs/api.md."""

from nesyjax.bayes.em import Components, MergeSettings, fit_mixture, merge_weight
from nesyjax.bayes.gaussians import Gaussians, kl_divergence
from nesyjax.bayes.mixture import Mixture, merge_mixture
from nesyjax.bayes.uncertainty import mutual_information, predictive_entropy, predictive_variance
from nesyjax.bayes.variational import Variational, elbo_loss, elbo_step
from nesyjax.core.answers import Answers, answer
from nesyjax.core.errors import InputError
from nesyjax.core.factories import configured_by
from nesyjax.core.learner import make_learner
from nesyjax.core.percepts import NamedObjects, Objects, Percepts
from nesyjax.core.records import Examples, Footprint, Learner, Outputs, Spec, State, Task
from nesyjax.core.routing import classify
from nesyjax.datasets.mnist import load_mnist, permuted_mnist, split_mnist
from nesyjax.datasets.scenes.streams import clevr_stream, sketch_stream
from nesyjax.datasets.two_patterns import two_patterns
from nesyjax.encoders.pretrained.encoder import Encoder, load_encoder
from nesyjax.encoders.pretrained.features import cached_features
from nesyjax.evaluation.compare import compare
from nesyjax.evaluation.results import Run
from nesyjax.evaluation.search import search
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
from nesyjax.methods.bounds.bnn import bnn
from nesyjax.methods.bounds.finetune import finetune
from nesyjax.methods.bounds.joint import joint
from nesyjax.methods.bounds.separate import separate
from nesyjax.methods.cbln import cbln
from nesyjax.methods.closed_form.analytic import analytic
from nesyjax.methods.closed_form.density import density
from nesyjax.methods.closed_form.fecam import fecam
from nesyjax.methods.closed_form.ncm import ncm
from nesyjax.methods.closed_form.ranpac import ranpac
from nesyjax.methods.closed_form.slda import slda
from nesyjax.methods.nesybicl import nesybicl
from nesyjax.methods.regularisation.ewc import ewc
from nesyjax.methods.regularisation.imm import imm
from nesyjax.methods.regularisation.lwf import lwf
from nesyjax.methods.regularisation.si import si
from nesyjax.methods.regularisation.vcl import vcl
from nesyjax.methods.replay.er import er
from nesyjax.methods.replay.gem import gem
from nesyjax.methods.routed.cbln_routed import cbln_routed
from nesyjax.methods.routed.nesy_cbln import nesy_cbln
from nesyjax.methods.routed.symbolic_soft import symbolic_soft
from nesyjax.methods.rules.nesy_rules import nesy_rules
from nesyjax.methods.rules.symbolic_rules import symbolic_rules
from nesyjax.methods.symbolic import knowledge_base, symbolic
from nesyjax.model.detector import train_perception
from nesyjax.model.model import Model
from nesyjax.model.storage import load, load_perception, save, save_perception
from nesyjax.nets.classifier import Classifier
from nesyjax.nets.mlp import MLP
from nesyjax.nets.reasoner import Reasoner
from nesyjax.nets.resnet import ResNet
from nesyjax.report.tables import summary
from nesyjax.streams.splits import stream_from_arrays, stream_from_tasks
from nesyjax.streams.stream import Stream
from nesyjax.training.augmentation import crop_and_flip, random_crop, random_flip
from nesyjax.training.config import GradientConfig
from nesyjax.training.gradient_learner import gradient_learner
from nesyjax.training.loop import TrainState
from nesyjax.training.reasoner import ReasonerBatch, reasoner_loss, reasoner_step
from nesyjax.training.reservoir import Reservoir
from nesyjax.training.strategy import Plan, Strategy

__version__ = "0.2.0"

# Their names in release 0.1.
Rule = Strategy
Trainee = TrainState

__all__ = [
    "MLP",
    "Answers",
    "Classifier",
    "Components",
    "EditCosts",
    "Encoder",
    "Examples",
    "Footprint",
    "Gaussians",
    "GradientConfig",
    "InputError",
    "Learner",
    "MergeSettings",
    "Mixture",
    "Model",
    "NamedObjects",
    "Objects",
    "Outputs",
    "Percepts",
    "Plan",
    "Reasoner",
    "ReasonerBatch",
    "ResNet",
    "Reservoir",
    "Rule",
    "Run",
    "SceneGraphs",
    "Spec",
    "State",
    "Strategy",
    "Stream",
    "Task",
    "TrainState",
    "Trainee",
    "Variational",
    "analytic",
    "answer",
    "bnn",
    "cached_features",
    "cbln",
    "cbln_routed",
    "classify",
    "clevr_stream",
    "compare",
    "compass_relations",
    "configured_by",
    "crop_and_flip",
    "density",
    "edit_distance",
    "elbo_loss",
    "elbo_step",
    "er",
    "ewc",
    "fecam",
    "finetune",
    "fit_mixture",
    "gem",
    "gradient_learner",
    "imm",
    "joint",
    "kl_divergence",
    "knowledge_base",
    "load",
    "load_encoder",
    "load_mnist",
    "load_perception",
    "lwf",
    "make_learner",
    "medoid",
    "merge_mixture",
    "merge_weight",
    "mutual_information",
    "ncm",
    "nesy_cbln",
    "nesy_rules",
    "nesybicl",
    "permuted_mnist",
    "predictive_entropy",
    "predictive_variance",
    "random_crop",
    "random_flip",
    "ranpac",
    "reasoner_loss",
    "reasoner_step",
    "save",
    "save_perception",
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
    "symbolic_rules",
    "symbolic_soft",
    "take_graphs",
    "to_networkx",
    "train_perception",
    "two_patterns",
    "vcl",
]
