"""Giving each step of a sequence a tag, and judging the result.

Each layer takes sequences with LoD, or padded ones together with their lengths.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers._arguments import given
from oarlock.fluid.param_attr import ParamAttr

__all__ = ["chunk_eval", "crf_decoding", "ctc_greedy_decoder", "edit_distance", "linear_chain_crf", "warpctc"]


def linear_chain_crf(
    input: Variable, label: Variable, param_attr: Any = None, length: Variable | None = None
) -> Variable:
    """The negative log-likelihood of each sequence's tags. Name `param_attr` to share it with `crf_decoding`."""
    helper = LayerHelper("linear_chain_crf")
    tags = input.shape[-1]
    transition = helper.create_parameter(param_attr, [tags + 2, tags], input.dtype)
    inputs = {"Emission": input, "Transition": transition, "Label": label, **given(Length=length)}
    outputs = dict.fromkeys(["Alpha", "EmissionExps", "TransitionExps", "LogLikelihood"])
    return helper._apply_all("linear_chain_crf", inputs, None, **outputs)[-1]


def crf_decoding(
    input: Variable, param_attr: Any, label: Variable | None = None, length: Variable | None = None
) -> Variable:
    """The likeliest tags, or with `label` a 1 for each that is right. `param_attr` names a parameter of the program."""
    helper = LayerHelper("crf_decoding")
    block, name = helper.main_program.global_block(), ParamAttr._to_attr(param_attr).name
    if name is None or not block.has_var(name):
        raise ValueError(f"crf_decoding needs the name of the parameter of a linear_chain_crf, but got {name!r}")
    inputs = {"Emission": input, "Transition": block.var(name), **given(Label=label, Length=length)}
    return helper._apply("crf_decoding", inputs, ViterbiPath=None)


def chunk_eval(
    input: Variable,
    label: Variable,
    chunk_scheme: str,
    num_chunk_types: int,
    excluded_chunk_types: Sequence[int] | None = None,
    seq_length: Variable | None = None,
) -> tuple[Variable, ...]:
    """Precision, recall and F1 of the batch's chunks, and how many were found, were labelled, and are right.

    The scheme is "IOB", "IOE", "IOBES" or "plain". Each type of chunk has a tag for each letter but O, in the order
    B, I, E, S. The tag after the last type's is O.
    """
    inputs = {"Inference": input, "Label": label, **given(SeqLength=seq_length)}
    attrs = {
        "chunk_scheme": chunk_scheme,
        "num_chunk_types": num_chunk_types,
        "excluded_chunk_types": list(excluded_chunk_types or []),
    }
    outputs = dict.fromkeys(["Precision", "Recall", "F1-Score", "NumInferChunks", "NumLabelChunks", "NumCorrectChunks"])
    return tuple(LayerHelper("chunk_eval")._apply_all("chunk_eval", inputs, attrs, **outputs))


def edit_distance(
    input: Variable,
    label: Variable,
    normalized: bool = True,
    ignored_tokens: Sequence[int] | None = None,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> tuple[Variable, Variable]:
    """Levenshtein's distance for each pair, by default divided by the label's length, and the number of pairs."""
    helper = LayerHelper("edit_distance")
    lengths = given(HypsLength=input_length, RefsLength=label_length)
    if ignored_tokens:
        if lengths:
            raise ValueError("ignored_tokens needs sequences with LoD: pass padded ones through sequence_unpad")
        input, label = (
            helper._apply("sequence_erase", {"X": x}, {"tokens": list(ignored_tokens)}) for x in (input, label)
        )
    inputs = {"Hyps": input, "Refs": label, **lengths}
    distances, count = helper._apply_all(
        "edit_distance", inputs, {"normalized": normalized}, Out=None, SequenceNum=None
    )
    return distances, count


def warpctc(
    input: Variable,
    label: Variable,
    blank: int = 0,
    norm_by_times: bool = False,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> Variable:
    """The CTC loss of each sequence's int32 labels, from logits. Padded logits are [steps, sequences, classes]."""
    inputs = {"Logits": input, "Label": label, **given(LogitsLength=input_length, LabelLength=label_length)}
    attrs = {"blank": blank, "norm_by_times": norm_by_times}
    return LayerHelper("warpctc")._apply("warpctc", inputs, attrs, Loss=None, WarpCTCGrad=None)


def ctc_greedy_decoder(
    input: Variable, blank: int, input_length: Variable | None = None, padding_value: int = 0, name: str | None = None
) -> Variable | tuple[Variable, Variable]:
    """The likeliest class of each step, without repeats and blanks. Padded input gives the new lengths too."""
    helper = LayerHelper("ctc_greedy_decoder", name=name)
    _, best = LayerHelper("top_k")._apply_all("top_k", {"X": input}, {"k": 1}, Out=None, Indices=None)
    attrs = {"blank": blank, "merge_repeated": True, "padding_value": padding_value}
    if input_length is None:
        return helper._apply("ctc_align", {"Input": best}, attrs, Output=None)
    best = LayerHelper("squeeze")._apply("squeeze2", {"X": best}, {"axes": [2]}, Out=None, XShape=None)
    inputs = {"Input": best, "InputLength": input_length}
    tokens, lengths = helper._apply_all("ctc_align", inputs, attrs, Output=None, OutputLength=None)
    return tokens, lengths
