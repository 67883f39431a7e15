from .core.answers import Answers, answer, classify
from .core.factories import configured_by, make_learner
from .core.learner import Learner
from .core.method import Method
from .core.percepts import Objects, Percepts
from .core.records import Examples, Footprint, NamedObjects, Outputs, Spec, State, Task
from .data.datasets.mnist import load_mnist, permuted_mnist, split_mnist
from .data.datasets.scenes.streams import clevr_stream, sketch_stream
from .data.datasets.two_patterns import two_patterns
from .data.streams.online import online_stream
from .data.streams.splits import stream_from_arrays, stream_from_tasks
from .data.streams.stream import Stream
from .errors import InputError
from .evaluation.compare import compare
from .evaluation.reports.tables import summary
from .evaluation.results import Run
from .evaluation.search import search
from .features.pretrained.encoder import Encoder, load_encoder
from .features.pretrained.features import cached_features
from .methods.analytic.learner import analytic
from .methods.bounds.bnn import bnn
from .methods.bounds.finetune import finetune
from .methods.bounds.joint import joint
from .methods.bounds.separate import separate
from .methods.cbln.elbo import Gaussians, Variational, elbo_loss, elbo_step, kl_divergence
from .methods.cbln.em import Components, MergeSettings, fit_mixture, merge_weight
from .methods.cbln.learner import cbln
from .methods.cbln.mixture import Mixture, merge_mixture
from .methods.cbln.predictive import mutual_information, predictive_entropy, predictive_variance
from .methods.closed_form.density import density
from .methods.closed_form.fecam import fecam
from .methods.closed_form.ncm import ncm
from .methods.closed_form.ranpac import ranpac
from .methods.closed_form.slda import slda
from .methods.nesybicl.learner import nesybicl
from .methods.nesybicl.reasoner import Reasoner, ReasonerBatch, reasoner_loss, reasoner_step
from .methods.nesybicl.symbolic import knowledge_base, symbolic
from .methods.regularisation.ewc import ewc
from .methods.regularisation.imm import imm
from .methods.regularisation.lwf import lwf
from .methods.regularisation.online_ewc import online_ewc
from .methods.regularisation.si import si
from .methods.regularisation.vcl import vcl
from .methods.replay.agem import agem
from .methods.replay.derpp import derpp
from .methods.replay.er import er
from .methods.replay.er_ace import er_ace
from .methods.replay.gem import gem
from .methods.replay.icarl import icarl
from .methods.routed.cbln_routed import cbln_routed
from .methods.routed.nesy_cbln import nesy_cbln
from .methods.routed.symbolic_soft import symbolic_soft
from .methods.rules.nesy_rules import nesy_rules
from .methods.rules.symbolic_rules import symbolic_rules
from .methods.task_free.detect_tasks import detect_tasks
from .model.detector import train_perception
from .model.model import Model
from .model.storage import load, load_perception, save, save_perception
from .nets.classifier import Classifier
from .nets.mlp import MLP
from .nets.resnet import ResNet
from .scenes.graphs import (
    EditCosts,
    SceneGraphs,
    compass_relations,
    edit_distance,
    medoid,
    scene_graphs,
    take_graphs,
    to_networkx,
)
from .training.augmentation import crop_and_flip, random_crop, random_flip
from .training.buffer import Reservoir
from .training.config import GradientConfig
from .training.gradient_learner import gradient_learner
from .training.loop import TrainState
from .training.strategy import Plan, Strategy

__version__: str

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
    "Method",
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
    "Run",
    "SceneGraphs",
    "Spec",
    "State",
    "Strategy",
    "Stream",
    "Task",
    "TrainState",
    "Variational",
    "agem",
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
    "derpp",
    "detect_tasks",
    "edit_distance",
    "elbo_loss",
    "elbo_step",
    "er",
    "er_ace",
    "ewc",
    "fecam",
    "finetune",
    "fit_mixture",
    "gem",
    "gradient_learner",
    "icarl",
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
    "online_ewc",
    "online_stream",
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
