"""Two networks that score how well a document matches a query, and a loss that ranks two documents.

This is plain Fluid, so PaddlePaddle 1.8.5 runs it too.
"""

from typing import NamedTuple

import paddle.fluid as fluid
from paddle.fluid import layers

FILTERS = 8
BEST_MATCHES = 5
DROPOUT = 0.1


class Sizes(NamedTuple):
    words: int
    length: int = 24
    embedding: int = 64
    hidden: int = 32


class Text:
    """An input of word ids, padded with 0: their vectors, a mask of the real words, and how many those are."""

    def __init__(self, name, sizes):
        self.ids = fluid.data(name, [-1, sizes.length, 1], "int64")
        table = fluid.ParamAttr(name="words", initializer=fluid.initializer.Normal(scale=sizes.embedding**-0.5))
        vectors = layers.embedding(self.ids, [sizes.words, sizes.embedding], padding_idx=0, param_attr=table)
        self.vectors = layers.dropout(vectors, DROPOUT, dropout_implementation="upscale_in_train")
        self.mask = layers.reshape(layers.cast(self.ids > 0, "float32"), [-1, sizes.length])
        self.length = layers.cast(layers.reduce_sum(self.mask, dim=1), "int64")


def shared(name):
    """Layers that get the same names share their parameters."""
    return {"param_attr": fluid.ParamAttr(name=name + ".w"), "bias_attr": fluid.ParamAttr(name=name + ".b")}


def final_score(features, sizes):
    hidden = layers.fc(features, sizes.hidden, act="tanh", **shared("hidden"))
    return layers.fc(hidden, 1, param_attr="score.w", bias_attr=False)  # A bias would cancel in the pair.


def match_matrix(query, documents, sizes):
    """Three word-by-word maps of similarity, a convolution, each query word's best matches, and an LSTM over those."""
    forwards, backwards = (layers.LSTMCell(sizes.hidden, **shared(name)) for name in ("forwards", "backwards"))
    summarizer = layers.LSTMCell(BEST_MATCHES, **shared("summarizer"))

    def in_context(text):
        onward, _ = layers.rnn(forwards, text.vectors, sequence_length=text.length)
        back, _ = layers.rnn(backwards, text.vectors, sequence_length=text.length, is_reverse=True)
        return layers.concat([onward, back], axis=-1)

    query_ids, query_states = layers.expand(query.ids, [1, 1, sizes.length]), in_context(query)
    query_lengths = layers.reshape(layers.expand(layers.unsqueeze(query.length, [1]), [1, FILTERS]), [-1])

    def score(document):
        document_ids = layers.transpose(layers.expand(document.ids, [1, 1, sizes.length]), [0, 2, 1])
        maps = [
            layers.cast(layers.equal(query_ids, document_ids), "float32"),
            layers.matmul(query.vectors, document.vectors, transpose_y=True),
            layers.matmul(query_states, in_context(document), transpose_y=True),
        ]
        found = layers.conv2d(layers.stack(maps, axis=1), FILTERS, 3, padding="SAME", act="relu", **shared("match"))
        best, _ = layers.topk(layers.elementwise_mul(found, layers.unsqueeze(document.mask, [1, 2])), BEST_MATCHES)
        best.stop_gradient = False  # As topk returns it, nothing before this line would learn.
        rows = layers.reshape(best, [-1, sizes.length, BEST_MATCHES])
        _, (_, memory) = layers.rnn(summarizer, rows, sequence_length=query_lengths)
        return final_score(layers.reshape(memory, [-1, FILTERS * BEST_MATCHES]), sizes)

    return [score(document) for document in documents]


def attention(query, documents, sizes):
    """After RE2: each text attends to the other, and its words are compared with what they found."""

    def encode(text):
        image, window = layers.unsqueeze(text.vectors, [1]), (3, sizes.embedding)
        stride = (1, sizes.embedding)
        local = layers.conv2d(image, sizes.hidden, window, stride, "SAME", act="relu", **shared("encoder"))
        return layers.concat([text.vectors, layers.transpose(layers.squeeze(local, [3]), [0, 2, 1])], axis=-1)

    def dense(name, parts):
        return layers.fc(layers.concat(parts, axis=-1), sizes.hidden, num_flatten_dims=2, act="relu", **shared(name))

    def compare(own, found, mask):
        views = [("plain", found), ("difference", own - found), ("product", own * found)]
        words = dense("merge", [dense(name, [own, view]) for name, view in views])
        return layers.reduce_max(layers.elementwise_mul(words, mask, axis=0), dim=1)

    left = encode(query)

    def score(document):
        right = encode(document)
        real = layers.matmul(layers.unsqueeze(query.mask, [2]), layers.unsqueeze(document.mask, [1]))
        affinity = layers.matmul(left, right, transpose_y=True, alpha=4.0) + (real - 1) * 1e6
        a = compare(left, layers.matmul(layers.softmax(affinity, axis=2), right), query.mask)
        b = compare(right, layers.matmul(layers.softmax(affinity, axis=1), left, transpose_x=True), document.mask)
        return final_score(layers.concat([a, b, a * b, a - b], axis=-1), sizes)

    return [score(document) for document in documents]


MODELS = {"match_matrix": match_matrix, "attention": attention}
FEEDS = ("query", "better", "worse")


def ranker(model, sizes):
    """Returns a focal loss, and by how much the better document of each row outscores the worse."""
    query, *documents = (Text(name, sizes) for name in FEEDS)
    better, worse = MODELS[model](query, documents, sizes)
    first = layers.cast(layers.zeros_like(better), "int64")
    logits = layers.concat([better, worse], axis=1)
    entropy, chances = layers.softmax_with_cross_entropy(logits, first, return_softmax=True)
    # Pairs that are already in order count less. PaddlePaddle drops the gradient through `chances`.
    return layers.mean(layers.square(chances[:, 1:]) * entropy), better - worse
