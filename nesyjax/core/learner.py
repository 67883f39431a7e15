"""Turns the mathematics of a method into a `Learner` that takes users' labels and inputs."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np

from nesyjax.core.inputs import as_examples, as_inputs, count_of, require_host, require_key
from nesyjax.core.labels import label_indices
from nesyjax.core.packing import pack_state, unpack_memory, unpack_syllabus
from nesyjax.core.records import (
    Examples,
    Info,
    Inputs,
    Key,
    Learner,
    OnePass,
    Outputs,
    Spec,
    State,
    Syllabus,
)
from nesyjax.core.traceable import Traceable, in_chunks, traceable_layer
from nesyjax.errors import InputError

Arrays = Mapping[str, np.ndarray]
HostOutputs = Callable[[Key, State, Any, int | None], Outputs]


def make_learner(
    *,
    name: str,
    init: Callable[[Key, Spec], Any],
    learn: Callable[[Key, State, Examples], tuple[Any, Info]],
    predict: Callable[[Key, State, Any, int], np.ndarray] | None = None,
    task_scores: Callable[[Key, State, Any], np.ndarray] | None = None,
    marginal: Callable[[Key, State, Any], np.ndarray] | None = None,
    novelty: Callable[[Key, State, Any], np.ndarray] | None = None,
    compact: Callable[[State], Any] = lambda state: state.memory,
    expand: Callable[[State], Any] = lambda state: state.memory,
    traceable: Traceable | None = None,
    outputs: HostOutputs | None = None,
    label_outputs: HostOutputs | None = None,
    derive: Collection[str] = (),
    migrate: Callable[[Arrays], Arrays] = lambda arrays: arrays,
    **fields: Any,
) -> Learner:
    """Makes a `Learner` that checks inputs, keeps the syllabus and packs its state.

    The functions get checked NumPy inputs, and classes as indices into `state.syllabus.labels`.

    Args:
        name: how results call the method.
        init: `(key, spec) -> memory`, a pytree of arrays.
        learn: `(key, state, examples) -> (memory, info)`. The state's syllabus already ends with
            the new task.
        predict: as in `Learner`.
        task_scores: as in `Learner`.
        marginal: as in `Learner`.
        novelty: as in `Learner`.
        compact: `(state) -> pytree`, the memory without its unused capacity. To be unpacked, it
            must have the same tree structure after every task.
        expand: its inverse, given a state whose memory is the compact pytree.
        traceable: private: the functions of the traceable layer.
        outputs: private: `(key, state, x, task or None) -> Outputs` in one pass on the host. By
            default it is the traceable forward pass, in chunks.
        label_outputs: private: `outputs` with no task scores, if its probabilities need none.
        derive: private: which of "task_scores", "marginal" and "novelty" to read from `outputs`,
            as `predict` is unless it is given.
        migrate: private: brings arrays that an earlier release packed to today's layout.
        **fields: any other field of `Learner`, such as `config`.

    Example:
        >>> import jax, numpy as np, nesyjax
        >>> def predict(key, state, x, task):  # every class of the task is as likely
        ...     classes = state.syllabus.tasks[task]
        ...     uniform = np.full((len(x), len(classes)), 1 / len(classes))
        ...     return state.syllabus.spread(uniform, classes)
        >>> chance = nesyjax.make_learner(
        ...     name="chance", init=lambda *_: (), learn=lambda *_: ((), {}), predict=predict
        ... )
        >>> stream = nesyjax.stream_from_arrays(np.eye(20), [0, 1] * 10)
        >>> nesyjax.compare(chance, stream)[0].a_all
        0.5
    """
    outputs = outputs or (in_chunks(traceable.forward) if traceable else None)
    if outputs is not None:
        derived = _read_from(outputs, label_outputs)
        predict = predict or derived["predict"]
        task_scores = derived["task_scores"] if "task_scores" in derive else task_scores
        marginal = derived["marginal"] if "marginal" in derive else marginal
        novelty = derived["novelty"] if "novelty" in derive else novelty
    if predict is None:
        raise InputError("make_learner needs predict")

    def checked_init(key: Key, spec: Spec) -> State:
        require_key(key)
        if not isinstance(spec, Spec):
            raise InputError(f"init needs a Spec, such as stream.spec; got {type(spec).__name__}")
        if reason := learner.why_undefined(spec):
            raise InputError(reason)
        return State(Syllabus(spec, spec.labels), init(key, spec))

    def checked_learn(key: Key, state: State, examples: Examples) -> tuple[State, Info]:
        require_key(key)
        require_host(learner, "learn", key, state, examples)
        extra_fields = traceable is not None and traceable.extra_fields
        examples = as_examples(examples, state.syllabus.spec, extra_fields=extra_fields)
        if state.syllabus.in_task and learner.end_task is not None:
            state = learner.end_task(key, state)
        syllabus = state.syllabus.with_task(examples.y)
        indexed = examples._replace(y=label_indices(examples.y, syllabus.labels))
        memory, info = learn(key, State(syllabus, state.memory), indexed)
        return State(syllabus, memory), info

    def test_inputs(key: Key, state: State, x: Any) -> Inputs:
        require_key(key)
        require_host(learner, "predicting", key, state, x)
        if not state.syllabus.tasks:
            raise InputError("no task has been learnt yet")
        inputs = as_inputs(x, state.syllabus.spec)
        if not count_of(inputs):
            raise InputError("x has no examples")
        return inputs

    def checked(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        return lambda key, state, x: np.asarray(function(key, state, test_inputs(key, state, x)))

    def checked_predict(key: Key, state: State, x: Any, task: int) -> np.ndarray:
        inputs = test_inputs(key, state, x)
        state.syllabus.check_task(task)
        return np.asarray(predict(key, state, inputs, int(task)))

    def checked_outputs(function: HostOutputs) -> HostOutputs:
        def one_pass(key: Key, state: State, x: Any, task: int | None) -> Outputs:
            inputs = test_inputs(key, state, x)
            if task is not None:
                state.syllabus.check_task(task)
            return function(key, state, inputs, None if task is None else int(task))

        return one_pass

    def pack(state: State) -> dict[str, np.ndarray]:
        if state.syllabus.in_task:
            raise InputError("pack takes a state between tasks: call end_task first")
        return pack_state(state.syllabus, compact(state))

    def unpack(arrays: Arrays) -> State:
        syllabus = unpack_syllabus(arrays)
        template = compact(checked_init(jax.random.key(0), syllabus.spec))
        memory = unpack_memory(migrate(arrays), template, name)
        return State(syllabus, expand(State(syllabus, memory)))

    learner = Learner(
        name=name,
        init=checked_init,
        learn=checked_learn,
        predict=checked_predict,
        task_scores=task_scores and checked(task_scores),
        marginal=marginal and checked(marginal),
        novelty=novelty and checked(novelty),
        pack=pack,
        unpack=unpack,
        **(traceable_layer(name, traceable) if traceable else {}) | fields,
    )
    if outputs is not None and learner.routing == "best" and "one_pass" not in fields:
        quick = label_outputs and checked_outputs(label_outputs)
        one_pass = OnePass(checked_outputs(outputs), learner.inference, quick)
        learner = dataclasses.replace(learner, one_pass=one_pass)
    return learner


def task_scores_of(outputs: Outputs) -> np.ndarray:
    if outputs.task_scores is None:
        raise InputError(
            "this network was trained for the task scenario, so it must be told the task; "
            'to go without, train it on stream.for_scenario("class")'
        )
    return outputs.task_scores


def _read_from(
    outputs: HostOutputs, label_outputs: HostOutputs | None
) -> dict[str, Callable[..., np.ndarray]]:
    def predict(key: Key, state: State, x: Inputs, task: int) -> np.ndarray:
        return np.exp(outputs(key, state, x, task).log_probs)

    def task_scores(key: Key, state: State, x: Inputs) -> np.ndarray:
        return task_scores_of(outputs(key, state, x, None))

    def marginal(key: Key, state: State, x: Inputs) -> np.ndarray:
        if label_outputs is not None:
            return np.exp(label_outputs(key, state, x, None).log_probs)
        task_scores_of(found := outputs(key, state, x, None))
        return np.exp(found.log_probs)

    def novelty(key: Key, state: State, x: Inputs) -> np.ndarray:
        return (label_outputs or outputs)(key, state, x, None).novelty

    return {each.__name__: each for each in (predict, task_scores, marginal, novelty)}
