"""Decoding: a loop that feeds a cell what it last gave, by beam search or one choice at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oarlock.fluid._dtypes import VarType
from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers import _plain as plain
from oarlock.fluid.layers import utils
from oarlock.fluid.layers._arrays import array_write, create_array, tensor_array_to_tensor
from oarlock.fluid.layers._cells import RNNCell, blend, swap_batch_and_time
from oarlock.fluid.layers._loops import While, assign_all
from oarlock.fluid.layers._math import (
    elementwise_add,
    elementwise_mul,
    elementwise_sub,
    increment,
    reduce_all,
    reduce_max,
    reduce_sum,
    softmax,
)
from oarlock.fluid.layers._metrics import topk
from oarlock.fluid.layers._shapes import concat, expand, reshape, squeeze, unsqueeze
from oarlock.fluid.layers._sub_blocks import outside
from oarlock.fluid.layers._tensors import (
    assign,
    cast,
    fill_constant,
    fill_constant_batch_size_like,
    sampling_id,
    zeros_like,
)

__all__ = [
    "BasicDecoder",
    "BeamSearchDecoder",
    "DecodeHelper",
    "Decoder",
    "GreedyEmbeddingHelper",
    "SampleEmbeddingHelper",
    "TrainingHelper",
    "beam_search",
    "beam_search_decode",
    "dynamic_decode",
    "gather_tree",
]

Function = Callable[[Variable], Any]


def beam_search(
    pre_ids: Variable,
    pre_scores: Variable,
    ids: Variable | None,
    scores: Variable,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
    name: str | None = None,
    return_parent_idx: bool = False,
) -> tuple[Variable, ...]:
    """One step: the best ids of each source sentence, their scores, and on request the row that each extends."""
    inputs = {"pre_ids": pre_ids, "pre_scores": pre_scores, "scores": scores, **({} if ids is None else {"ids": ids})}
    attrs = {"level": level, "beam_size": beam_size, "end_id": end_id, "is_accumulated": is_accumulated}
    best_scores, best_ids, parents = LayerHelper("beam_search", name=name)._apply_all(
        "beam_search", inputs, attrs, selected_scores=None, selected_ids=None, parent_idx=None
    )
    return (best_ids, best_scores, parents) if return_parent_idx else (best_ids, best_scores)


def beam_search_decode(
    ids: Variable, scores: Variable, beam_size: int, end_id: int, name: str | None = None
) -> tuple[Variable, Variable]:
    """From arrays of each step's results to whole sentences, by source and best first."""
    sentences, totals = LayerHelper("beam_search_decode", name=name)._apply_all(
        "beam_search_decode",
        {"Ids": ids, "Scores": scores},
        {"beam_size": beam_size, "end_id": end_id},
        SentenceIds=None,
        SentenceScores=None,
    )
    return sentences, totals


def gather_tree(ids: Variable, parents: Variable) -> Variable:
    """Follows each beam of [time, batch, beam] back from its last step."""
    return LayerHelper("gather_tree")._apply("gather_tree", {"Ids": ids, "Parents": parents})


class Decoder:
    """What `dynamic_decode` runs."""

    # Whether `step` says which rows have ever finished, as it must if it reorders them.
    tracks_own_finished = False

    def initialize(self, inits: Any) -> tuple[Any, Any, Variable]:
        """Returns the first inputs, the first states, and which rows are finished."""
        raise NotImplementedError(f"{type(self).__name__} must define `initialize`")

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Variable]:
        """Returns the outputs, the next states, the next inputs, and which rows are finished."""
        raise NotImplementedError(f"{type(self).__name__} must define `step`")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Variable) -> tuple[Any, Any]:
        """May rework the stacked outputs and the last states."""
        raise NotImplementedError


class BeamSearchDecoder(Decoder):
    """The cell sees batches of [batch * beam_size] rows. `tile_beam_merge_with_batch` makes its other inputs match."""

    class OutputWrapper(NamedTuple):
        scores: Variable
        predicted_ids: Variable
        parent_ids: Variable

    class StateWrapper(NamedTuple):
        cell_states: Any
        log_probs: Variable
        finished: Variable
        lengths: Variable

    tracks_own_finished = True
    kinf = 1e9  # Stands for infinity, which would make NaN where it meets 0.

    def __init__(
        self,
        cell: RNNCell,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Function | None = None,
        output_fn: Function | None = None,
    ) -> None:
        if beam_size < 1:
            raise ValueError(f"beam_size must be at least 1, not {beam_size}")
        self.cell = cell
        self.start_token = start_token
        self.end_token = end_token
        self.beam_size = beam_size
        self.embedding_fn = embedding_fn
        self.output_fn = output_fn

    @staticmethod
    def tile_beam_merge_with_batch(x: Variable, beam_size: int) -> Variable:
        """Repeats each row `beam_size` times."""
        return _merged(_tiled(x, beam_size))

    def _expand_to_beam_size(self, x: Variable) -> Variable:
        return _tiled(x, self.beam_size)

    def _merge_batch_beams(self, x: Variable) -> Variable:
        return _merged(x)

    def _split_batch_beams(self, x: Variable) -> Variable:
        return _with_first_axes(x, 1, [self.beam_size])

    def _embedded(self, ids: Variable) -> Any:
        return self.embedding_fn(ids) if self.embedding_fn else ids

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Variable]:
        def beams(dtype: Any, value: float) -> Variable:
            return fill_constant_batch_size_like(batch, [-1, self.beam_size], dtype, value)

        batch = utils.flatten(initial_cell_states)[0]
        self.batch_size = plain.shape(batch)[0]
        # For each beam, the row at which its sentence starts once batch and beam are one axis.
        self._first_rows = plain.cumsum(beams("int64", self.beam_size), axis=0, exclusive=True)
        # All beams start alike, so only the first may be extended.
        handicap = assign(np.array([0.0] + [-self.kinf] * (self.beam_size - 1), "float32"))
        log_probs = elementwise_add(beams("float32", 0), handicap)
        cell_states = utils.map_structure(self._expand_to_beam_size, initial_cell_states)
        states = self.StateWrapper(cell_states, log_probs, beams("bool", False), beams("int64", 0))
        return self._embedded(beams("int64", self.start_token)), states, states.finished

    def _gather(self, x: Variable, parents: Variable) -> Variable:
        if x.dtype == VarType.BOOL:
            return cast(self._gather(cast(x, "int32"), parents), "bool")
        return self._split_batch_beams(plain.gather(_merged(x), _merged(parents + self._first_rows)))

    def _beam_search_step(
        self, time: Variable, logits: Variable, next_cell_states: Any, beam_state: StateWrapper
    ) -> tuple[OutputWrapper, StateWrapper]:
        words = self.vocab_size = logits.shape[-1]
        if not 0 <= self.end_token < words:
            raise ValueError(f"end_token is {self.end_token}, but the cell scores {words} words")
        shifted = elementwise_sub(logits, reduce_max(logits, dim=-1, keep_dim=True))
        spread = plain.log(reduce_sum(plain.exp(shifted), dim=-1, keep_dim=True))
        step_scores = cast(elementwise_sub(shifted, spread), "float32")
        # A finished beam goes on with the end token alone, at no cost.
        only_end = assign(np.where(np.arange(words) == self.end_token, 0, -self.kinf).astype("float32"))
        finished = unsqueeze(cast(beam_state.finished, "float32"), [2])
        step_scores = elementwise_mul(step_scores, 1 - finished) + elementwise_mul(
            finished, reshape(only_end, [1, 1, words])
        )
        totals = elementwise_add(step_scores, beam_state.log_probs, axis=0)
        scores, places = topk(reshape(totals, [-1, self.beam_size * words]), self.beam_size)
        parents, ids = places // words, places % words
        had_finished = self._gather(beam_state.finished, parents)
        state = self.StateWrapper(
            utils.map_structure(lambda each: self._gather(each, parents), next_cell_states),
            scores,
            plain.logical_or(had_finished, ids == self.end_token),
            self._gather(beam_state.lengths, parents) + cast(plain.logical_not(had_finished), "int64"),
        )
        return self.OutputWrapper(scores, ids, parents), state

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Variable]:
        merged = utils.map_structure(self._merge_batch_beams, (inputs, states.cell_states))
        logits, cell_states = utils.map_structure(self._split_batch_beams, tuple(self.cell(*merged, **kwargs)))
        if self.output_fn is not None:
            logits = self.output_fn(logits)
        outputs, states = self._beam_search_step(time, logits, cell_states, states)
        return outputs, states, self._embedded(outputs.predicted_ids), states.finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Variable) -> tuple[Any, Any]:
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states


def _tiled(x: Variable, beam_size: int) -> Variable:
    return expand(unsqueeze(x, [1]), [1, beam_size] + [1] * (len(x.shape) - 1))


def _merged(x: Variable) -> Variable:
    return _with_first_axes(x, 2, [])


def _with_first_axes(x: Variable, replaced: int, sizes: list[int]) -> Variable:
    """Reshapes the first axes to [-1, *sizes], and keeps the rest, whose sizes may be unknown."""
    rest = [size if size >= 0 else plain.shape(x)[axis] for axis, size in enumerate(x.shape) if axis >= replaced]
    return reshape(x, [-1, *sizes, *rest])


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Steps until all rows are finished: as in Fluid, at most `max_step_num` + 1 times.

    Returns the outputs of all steps, the last states, and on request each row's length.
    """
    inputs, states, finished = utils.map_structure(assign, tuple(decoder.initialize(inits)))
    time = fill_constant([1], "int64", 0)
    lengths = zeros_like(cast(finished, "int64"))
    running = plain.logical_not(reduce_all(finished))
    with While(running, is_test).block() as block:
        given = utils.map_structure(lambda each: each, (inputs, states))
        outputs, next_states, next_inputs, now_finished = decoder.step(time, *given, **kwargs)
        utils.assert_same_structure((inputs, states), (next_inputs, next_states), check_types=False)
        next_lengths = lengths + cast(plain.logical_not(finished), "int64")
        if decoder.tracks_own_finished:
            next_lengths = getattr(next_states, "lengths", next_lengths)
        else:
            now_finished = plain.logical_or(now_finished, finished)
            if impute_finished:
                next_states = utils.map_structure(lambda *pair: _unless(finished, *pair), next_states, states)
        with outside(block):
            arrays = utils.map_structure(lambda each: create_array(each.dtype), outputs)
        utils.map_structure(lambda each, array: array_write(each, time, array), outputs, arrays)
        assign_all((next_inputs, next_states, now_finished, next_lengths), (inputs, states, finished, lengths))
        increment(time)
        goes_on = plain.logical_not(reduce_all(finished))
        assign(goes_on if max_step_num is None else plain.logical_and(goes_on, time <= max_step_num), running)

    stacked = utils.map_structure(lambda array: tensor_array_to_tensor(array, 0, use_stack=True)[0], arrays)
    with contextlib.suppress(NotImplementedError):
        stacked, states = decoder.finalize(stacked, states, lengths)
    if not output_time_major:
        stacked = utils.map_structure(swap_batch_and_time, stacked)
    return (stacked, states, lengths) if return_length else (stacked, states)


def _unless(finished: Variable, new: Variable, old: Variable) -> Variable:
    if new.dtype == VarType.BOOL:
        return cast(_unless(finished, cast(new, "int32"), cast(old, "int32")), "bool")
    return blend(new, old, plain.logical_not(finished), finished)


class DecodeHelper:
    """Tells a BasicDecoder what to feed its cell."""

    def initialize(self) -> tuple[Any, Variable]:
        """Returns the first inputs, and which rows are finished."""
        raise NotImplementedError(f"{type(self).__name__} must define `initialize`")

    def sample(self, time: Variable, outputs: Variable, states: Any) -> Variable:
        """Returns an id for each row."""
        raise NotImplementedError(f"{type(self).__name__} must define `sample`")

    def next_inputs(
        self, time: Variable, outputs: Variable, states: Any, sample_ids: Variable
    ) -> tuple[Variable, Any, Any]:
        """Returns which rows are finished, the next inputs and the next states."""
        raise NotImplementedError(f"{type(self).__name__} must define `next_inputs`")


class TrainingHelper(DecodeHelper):
    """Feeds the given inputs, whatever the cell says."""

    def __init__(self, inputs: Any, sequence_length: Variable, time_major: bool = False) -> None:
        self.inputs = inputs
        self.sequence_length = sequence_length
        self.time_major = time_major

    def initialize(self) -> tuple[Any, Variable]:
        steps = self.inputs if self.time_major else utils.map_structure(swap_batch_and_time, self.inputs)
        # The last step still asks for a next input.
        self._steps = utils.map_structure(lambda each: concat([each, zeros_like(each[:1])]), steps)
        return utils.map_structure(lambda each: each[0], self._steps), self.sequence_length == 0

    def sample(self, time: Variable, outputs: Variable, states: Any) -> Variable:
        return plain.argmax(outputs, axis=-1)

    def next_inputs(
        self, time: Variable, outputs: Variable, states: Any, sample_ids: Variable
    ) -> tuple[Variable, Any, Any]:
        after = time + 1
        inputs = utils.map_structure(lambda each: squeeze(plain.gather(each, after), [0]), self._steps)
        return self.sequence_length <= after, inputs, states


class GreedyEmbeddingHelper(DecodeHelper):
    """Feeds the embedding of the likeliest id."""

    def __init__(self, embedding_fn: Function, start_tokens: Variable, end_token: int) -> None:
        self.embedding_fn = embedding_fn
        self.start_tokens = start_tokens
        self.end_token = end_token

    def initialize(self) -> tuple[Any, Variable]:
        finished = fill_constant_batch_size_like(self.start_tokens, [-1], "bool", False)
        return self.embedding_fn(self.start_tokens), finished

    def sample(self, time: Variable, outputs: Variable, states: Any) -> Variable:
        return plain.argmax(outputs, axis=-1)

    def next_inputs(
        self, time: Variable, outputs: Variable, states: Any, sample_ids: Variable
    ) -> tuple[Variable, Any, Any]:
        return sample_ids == self.end_token, self.embedding_fn(sample_ids), states


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Feeds the embedding of an id drawn from the softmax."""

    def __init__(
        self,
        embedding_fn: Function,
        start_tokens: Variable,
        end_token: int,
        softmax_temperature: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding_fn, start_tokens, end_token)
        self.softmax_temperature = softmax_temperature
        self.seed = seed

    def sample(self, time: Variable, outputs: Variable, states: Any) -> Variable:
        chances = softmax(outputs if self.softmax_temperature is None else outputs / self.softmax_temperature)
        chances.stop_gradient = True
        return cast(sampling_id(chances, seed=self.seed or 0), "int64")


class BasicDecoder(Decoder):
    """Runs a cell on what a DecodeHelper chooses."""

    class OutputWrapper(NamedTuple):
        cell_outputs: Any
        sample_ids: Variable

    def __init__(self, cell: RNNCell, helper: DecodeHelper, output_fn: Function | None = None) -> None:
        self.cell = cell
        self.helper = helper
        self.output_fn = output_fn

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Variable]:
        inputs, finished = self.helper.initialize()
        return inputs, initial_cell_states, finished

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Variable]:
        outputs, states = self.cell(inputs, states, **kwargs)
        if self.output_fn is not None:
            outputs = self.output_fn(outputs)
        ids = self.helper.sample(time=time, outputs=outputs, states=states)
        finished, inputs, states = self.helper.next_inputs(time=time, outputs=outputs, states=states, sample_ids=ids)
        return self.OutputWrapper(outputs, ids), states, inputs, finished
