"""Valid calls of the ops that have no row, and whose inputs chance would not make fit."""

import numpy as np

from operators.variations.calls import Call, Value


def floats(*shape, **kind):
    return Value(np.linspace(0.1, 0.9, np.prod(shape), dtype="float32").reshape(shape), **kind)


def ids(*shape, **kind):
    return Value(np.arange(np.prod(shape), dtype="int64").reshape(shape), **kind)


def call(op_type, counts=None, **arguments):
    inputs = {name: [value] for name, value in arguments.items() if isinstance(value, Value)}
    return Call(op_type, inputs, {name: value for name, value in arguments.items() if name not in inputs}, counts or {})


def starts():
    """Made anew each time, since changes work in place."""

    def table():
        return floats(1, 3, is_table=True)

    def gradient():
        return floats(2, 3, sparse=([7, -5], -1))

    def usage():
        return ids(2, 2, sparse=([7, 9], -1))

    def ranks():
        return ids(0, lod=[[2, 0, 2]])

    def beams(make, *shape, **kind):
        return make(*shape, lod=[[2, 2], [1, 1, 1, 1]], **kind)

    choosing = {"beam_size": 2, "end_id": 1}
    sums = {f"in_sum_{i}": floats(2, 3) for i in (1, 2, 3)}
    counts = {f"in_{name}": ids(1) for name in ("num_accumulates", "old_num_accumulates", "num_updates")}
    return [
        call("average_accumulates", param=floats(2, 3), **sums, **counts, min_average_window=1, max_average_window=2),
        call("lookup_hash_table", W=table(), Ids=ids(4, 1), padding=[2]),
        call("hash_table_usage", Ids=ids(4, 1, lod=[[1, 3]]), Click=ids(2, 1), Earlier=usage()),
        call("hash_table_read", {"State": 0}, W=table(), Grad=gradient()),
        call("hash_table_write", W=table(), Merged=gradient(), Before=floats(2, 3), Rows=floats(2, 3), Usage=usage()),
        call("read_from_array", X=floats(2, 3, items=2), I=ids(1)),
        call("tensor_array_to_tensor", X=floats(2, 3, items=2), axis=1),
        call("lod_tensor_to_array", X=floats(4, 3, lod=[[2, 0, 2]]), RankTable=ranks()),
        call("array_to_lod_tensor", X=floats(2, 3, items=2), RankTable=ranks()),
        call("shrink_rnn_memory", X=floats(3, 2), RankTable=ranks(), I=ids(1)),
        call("reorder_lod_tensor_by_rank", X=floats(5, 2, lod=[[1, 4, 0]]), RankTable=ranks()),
        call(
            "beam_search",
            pre_ids=ids(4, 1),
            pre_scores=floats(4, 1),
            ids=ids(4, 3),
            scores=beams(floats, 4, 3),
            level=0,
            **choosing,
        ),
        call("beam_search_decode", Ids=beams(ids, 4, 1, items=2), Scores=beams(floats, 4, 1, items=2), **choosing),
    ]
