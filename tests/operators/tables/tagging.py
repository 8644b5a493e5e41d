"""The references of the CRF and of CTC go through every path."""

import itertools

import numpy as np

from operators.rows import Floats, Op, Sequences, case, ints

LENGTHS = [3, 0, 1, 4]


def tokens(*sequences, dtype="int64"):
    return Sequences(ints(sum(sequences, []), dtype).reshape(-1, 1), [len(each) for each in sequences])


def pieces(x, lengths=None):
    return x.pieces() if lengths is None else [line[:length] for line, length in zip(x, lengths.flat)]


def path_scores(emission, transition):
    return {
        path: transition[0, path[0]]
        + transition[1, path[-1]]
        + emission[range(len(path)), path].sum()
        + sum(transition[2 + before, after] for before, after in itertools.pairwise(path))
        for path in itertools.product(range(emission.shape[1]), repeat=len(emission))
    }


def crf(Emission, Transition, Label, Length=None, **_):
    losses = []
    for emission, tags in zip(pieces(Emission, Length), pieces(Label, Length)):
        scores = path_scores(emission.astype(float), Transition) if len(tags) else {(): 0.0}
        losses.append([np.logaddexp.reduce(list(scores.values())) - scores[tuple(tags.flat)]])
    return losses


def crf_decoding(Emission, Transition, Label=None, Length=None, **_):
    scores = [path_scores(each, Transition) if len(each) else {(): 0} for each in pieces(Emission, Length)]
    paths = [ints(max(each, key=each.get)) for each in scores]
    if Label is not None:
        paths = [ints(path == tags.ravel()) for path, tags in zip(paths, pieces(Label, Length))]
    if Length is None:
        return tokens(*map(list, paths))
    return [np.pad(path, (0, Emission.shape[1] - len(path))) for path in paths]


def collapsed(path, blank):
    return [token for token, _ in itertools.groupby(path) if token != blank]


def ctc(Logits, Label, LogitsLength=None, LabelLength=None, blank=0, **_):
    losses = []
    steps = pieces(Logits if LogitsLength is None else Logits.swapaxes(0, 1), LogitsLength)
    for logits, labels in zip(steps, pieces(Label, LabelLength)):
        chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        paths = itertools.product(range(chances.shape[1]), repeat=len(chances))
        total = sum(
            chances[range(len(path)), path].prod() for path in paths if collapsed(path, blank) == list(labels.flat)
        )
        losses.append([-np.log(total) if total else 0.0])
    return losses


def ctc_align(Input, InputLength=None, blank=0, padding_value=0, **_):
    kept = [collapsed(each.flat, blank) for each in pieces(Input, InputLength)]
    padded = [each + [padding_value] * (Input.shape[1] - len(each)) for each in kept]
    return tokens(*kept) if InputLength is None else padded, [[len(each)] for each in kept]


def levenshtein(a, b):
    if not len(a) or not len(b):
        return len(a) + len(b)
    return min(levenshtein(a[1:], b) + 1, levenshtein(a, b[1:]) + 1, levenshtein(a[1:], b[1:]) + (a[0] != b[0]))


def edit_distance(Hyps, Refs, HypsLength=None, RefsLength=None, normalized=False, **_):
    pairs = list(zip(pieces(Hyps, HypsLength), pieces(Refs, RefsLength)))
    return [[levenshtein(a.ravel(), b.ravel()) / (len(b) if normalized else 1)] for a, b in pairs], [len(pairs)]


def chunks(tags, scheme, types):
    """Cuts before a B or an S, after an E or an S, and where the type changes."""
    roles = {"IOB": "BI", "IOE": "IE", "IOBES": "BIES", "plain": "I"}[scheme]
    kinds, letters = tags // len(roles), [roles[tag % len(roles)] for tag in tags]
    cuts = [
        i for i in range(len(tags)) if not i or kinds[i] != kinds[i - 1] or letters[i] in "BS" or letters[i - 1] in "ES"
    ]
    return {
        (first, end, kinds[first]) for first, end in itertools.pairwise([*cuts, len(tags)]) if kinds[first] in types
    }


def chunk_eval(Inference, Label, num_chunk_types, SeqLength=None, chunk_scheme="IOB", excluded_chunk_types=(), **_):
    types = set(range(num_chunk_types)) - set(excluded_chunk_types)
    found, wanted = (
        {
            (i, chunk)
            for i, tags in enumerate(pieces(x, SeqLength))
            for chunk in chunks(tags.ravel(), chunk_scheme, types)
        }
        for x in (Inference, Label)
    )
    counts = len(found), len(wanted), len(found & wanted)
    shares = [counts[2] / (whole or 1) for whole in (counts[0], counts[1], (counts[0] + counts[1]) / 2)]
    return [[each] for each in (*shares, *counts)]


def random_tags(scheme, count):
    random = np.random.default_rng(count)
    labels = random.integers(0, count, (60, 1))
    guesses = np.where(random.random(labels.shape) < 0.7, labels, random.integers(0, count, labels.shape))
    lengths = [25, 0, 35]
    return case(
        Inference=Sequences(guesses, lengths), Label=Sequences(labels, lengths), chunk_scheme=scheme, num_chunk_types=2
    )


TAGS = tokens([0, 2, 2], [], [1], [2, 0, 1, 0])
CHAINS = case(Emission=Sequences((8, 3), LENGTHS), Transition=(5, 3))
PADDED = case(Emission=(3, 3, 3), Transition=(5, 3), Length=ints([[2], [0], [3]]))
PADDED_TAGS = ints([[1, 2, -1], [9, 9, 9], [0, 0, 2]])
OPS = [
    Op(
        "linear_chain_crf",
        crf,
        [
            CHAINS | case(Label=TAGS),
            PADDED | case(Label=PADDED_TAGS),
            CHAINS | case(Label=TAGS, Transition=Floats((5, 3), 200, 202)),
            case(Emission=Sequences((0, 3), [0]), Transition=(5, 3), Label=tokens([])),
        ],
        {
            "tag 3 at position 1 is outside": CHAINS | case(Label=tokens([0, 3, 2], [], [1], [2, 0, 1, 0])),
            "differ in length": CHAINS | case(Label=Sequences(TAGS.values, [4, 0, 0, 4])),
            "Transition must be": CHAINS | case(Label=TAGS, Transition=(3, 3)),
            "has the length 4": PADDED | case(Label=PADDED_TAGS, Length=ints([4, 0, 0])),
        },
        outputs=("LogLikelihood",),
        working_outputs=("Alpha", "EmissionExps", "TransitionExps"),
    ),
    Op(
        "crf_decoding",
        crf_decoding,
        [CHAINS, CHAINS | case(Label=TAGS), PADDED, PADDED | case(Label=PADDED_TAGS)],
        {"one tag a step": CHAINS | case(Label=tokens([1])), "must hold sequences": CHAINS | case(Emission=(8, 3))},
        outputs=("ViterbiPath",),
        gradients=(),
    ),
    Op(
        "warpctc",
        ctc,
        [
            case(
                Logits=Sequences((12, 3), [5, 0, 3, 2, 2]), Label=tokens([1, 1, 2], [], [2], [], [1, 1], dtype="int32")
            ),
            case(
                Logits=(4, 2, 3),
                Label=ints([[0, 1], [1, 9]], "int32"),
                LogitsLength=ints([4, 2]),
                LabelLength=ints([2, 1]),
                blank=2,
            ),
        ],
        {
            "label of sequence 0 is the blank": case(Logits=Sequences((2, 3), [2]), Label=tokens([0], dtype="int32")),
            "the blank 3 is no class": case(Logits=Sequences((2, 3), [2]), Label=tokens([0], dtype="int32"), blank=3),
        },
        outputs=("Loss",),
        working_outputs=("WarpCTCGrad",),
    ),
    Op(
        "ctc_align",
        ctc_align,
        [
            case(Input=tokens([1, 1, 0, 1, 2], [2, 2], [0], [])),
            case(Input=ints([[3, 3, 1, 0], [1, 2, 2, 5]]), InputLength=ints([[4], [3]]), blank=1, padding_value=-1),
        ],
        {"one token a step": case(Input=Sequences(ints([[1, 2]]), [1]))},
        outputs=("Output", "OutputLength"),
        gradients=(),
    ),
    Op(
        "sequence_erase",
        lambda X, tokens, **_: Sequences(
            X[~np.isin(X, tokens)][:, None], [np.isin(x, tokens, invert=True).sum() for x in X.pieces()]
        ),
        [case(X=TAGS, tokens=[1, 2]), case(X=TAGS, tokens=[0, 1, 2])],
        {"must hold sequences": case(X=ints([[1]]), tokens=[1])},
        gradients=(),
    ),
    Op(
        "edit_distance",
        edit_distance,
        [
            case(Hyps=TAGS, Refs=tokens([2, 2], [1, 1], [], [0, 2, 1, 1, 0])),
            case(
                Hyps=PADDED_TAGS,
                Refs=ints([[2], [1], [0]]),
                HypsLength=ints([2, 0, 3]),
                RefsLength=ints([1, 1, 1]),
                normalized=True,
            ),
        ],
        {
            "sequence 1 of Refs is empty": case(Hyps=TAGS, Refs=TAGS, normalized=True),
            "Hyps has 4 sequences, but Refs has 1": case(Hyps=TAGS, Refs=tokens([1])),
        },
        outputs=("Out", "SequenceNum"),
        gradients=(),
    ),
    Op(
        "chunk_eval",
        chunk_eval,
        [random_tags(scheme, count) for scheme, count in [("IOB", 5), ("IOE", 5), ("IOBES", 9), ("plain", 3)]]
        + [
            random_tags("IOB", 5) | case(excluded_chunk_types=[1]),
            case(Inference=PADDED_TAGS, Label=PADDED_TAGS, SeqLength=ints([2, 0, 3]), num_chunk_types=1),
            case(Inference=tokens([2]), Label=tokens([2]), num_chunk_types=1),
        ],
        {"is outside": random_tags("IOB", 7), "none of IOB": random_tags("BIO", 5)},
        outputs=("Precision", "Recall", "F1-Score", "NumInferChunks", "NumLabelChunks", "NumCorrectChunks"),
        gradients=(),
    ),
]
