import numpy as np

from operators.rows import Op, Sequences, case

LENGTHS = [2, 0, 4, 1, 4]
FUNCTIONS = {
    "identity": lambda x: x,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
}
NAMES = list(FUNCTIONS)


def rows(width):
    return Sequences((sum(LENGTHS), width), LENGTHS)


def scan(Input, firsts, is_reverse, step):
    """Each of the states that `step` gives, for each row."""
    results = [np.zeros((len(Input), first.shape[1])) for first in firsts]
    for i, end in enumerate(np.cumsum(Input.lengths)):
        states = [first[i] for first in firsts]
        for row in range(end - Input.lengths[i], end)[:: -1 if is_reverse else 1]:
            states = step(np.asarray(Input)[row], *states)
            for result, state in zip(results, states):
                result[row] = state
    return [Sequences(result, Input.lengths) for result in results]


def gru_step(x, state, Weight, Bias=0, gate_activation="sigmoid", activation="tanh", origin_mode=False):
    n = len(Weight)
    x = x + np.ravel(Bias)
    gates = FUNCTIONS[gate_activation](x[..., : 2 * n] + state @ Weight.ravel()[: 2 * n * n].reshape(n, 2 * n))
    update, reset = np.split(gates, 2, -1)
    candidate = FUNCTIONS[activation](x[..., 2 * n :] + (reset * state) @ Weight.ravel()[2 * n * n :].reshape(n, n))
    kept = update if origin_mode else 1 - update
    return np.concatenate([gates, candidate], -1), reset * state, kept * state + (1 - kept) * candidate


def gru(Input, Weight, lengths, H0=None, is_reverse=False, **options):
    first = np.zeros((len(lengths), len(Weight))) if H0 is None else H0
    return scan(Input, [first], is_reverse, lambda x, state: gru_step(x, state, Weight, **options)[2:])[0]


def gru_unit(Input, HiddenPrev, gate_activation=1, activation=2, **options):
    return gru_step(Input, HiddenPrev, gate_activation=NAMES[gate_activation], activation=NAMES[activation], **options)


def lstm(Input, Weight, Bias, lengths, H0=None, C0=None, ProjWeight=None, is_reverse=False, **options):
    n = Weight.shape[1] // 4
    peepholes = Bias[0, 4 * n :].reshape(3, n) if options.get("use_peepholes", True) else np.zeros((3, n))

    def activate(kind, x):
        return FUNCTIONS[options.get(f"{kind}_activation", "sigmoid" if kind == "gate" else "tanh")](x)

    def clip(kind, x):
        return np.clip(x, -options.get(f"{kind}_clip", np.inf), options.get(f"{kind}_clip", np.inf))

    def step(x, state, cell):
        candidate, inlet, keep, outlet = np.split(x + state @ Weight + Bias[0, : 4 * n], 4)
        inlet, keep = activate("gate", inlet + peepholes[0] * cell), activate("gate", keep + peepholes[1] * cell)
        cell = clip("cell", inlet * activate("candidate", candidate) + keep * cell)
        output = activate("gate", outlet + peepholes[2] * cell) * activate("cell", cell)
        return output if ProjWeight is None else clip("proj", activate("proj", output @ ProjWeight)), cell

    firsts = [np.zeros((len(lengths), width)) if x is None else x for x, width in [(H0, len(Weight)), (C0, n)]]
    return scan(Input, firsts, is_reverse, step)


def lstm_unit(X, C_prev, forget_bias=0.0):
    inlet, keep, outlet, candidate = np.split(X, 4, 1)
    sigmoid = FUNCTIONS["sigmoid"]
    cell = sigmoid(keep + forget_bias) * C_prev + sigmoid(inlet) * np.tanh(candidate)
    return cell, sigmoid(outlet) * np.tanh(cell)


LSTM = case(Input=rows(12), Weight=(3, 12), Bias=(1, 21))
LSTMP = case(Input=rows(12), Weight=(2, 12), ProjWeight=(3, 2), Bias=(1, 21))
OPS = [
    Op(
        "gru",
        gru,
        [
            case(Input=rows(9), Weight=(3, 9), Bias=(1, 9)),
            case(Input=rows(9), Weight=(3, 9), H0=(5, 3), is_reverse=True, origin_mode=True, activation="relu"),
            case(Input=Sequences((0, 3), [0, 0]), Weight=(1, 3), H0=(2, 1)),
        ],
        {
            r"Input must have the shape \[-1, 9\]": case(Input=rows(3), Weight=(3, 9)),
            r"H0 must have the shape \[5, 3\]": case(Input=rows(9), Weight=(3, 9), H0=(4, 3)),
            "none of sigmoid": case(Input=rows(9), Weight=(3, 9), activation="gelu"),
            "must hold sequences": case(Input=(2, 9), Weight=(3, 9)),
        },
        outputs=("Hidden",),
        working_outputs=("BatchGate", "BatchResetHiddenPrev"),
    ),
    Op(
        "gru_unit",
        gru_unit,
        [
            case(Input=(4, 9), HiddenPrev=(4, 3), Weight=(3, 9), Bias=(1, 9)),
            case(Input=(4, 6), HiddenPrev=(4, 2), Weight=(2, 6), origin_mode=True, gate_activation=2, activation=0),
            case(Input=(0, 6), HiddenPrev=(0, 2), Weight=(2, 6)),
        ],
        {
            "HiddenPrev must have the shape": case(Input=(4, 6), HiddenPrev=(3, 2), Weight=(2, 6)),
            "no activation has the number 4": case(Input=(4, 6), HiddenPrev=(4, 2), Weight=(2, 6), activation=4),
        },
        outputs=("Gate", "ResetHiddenPrev", "Hidden"),
    ),
    Op(
        "lstm",
        lstm,
        [
            LSTM,
            LSTM | case(Bias=(1, 12), H0=(5, 3), C0=(5, 3), use_peepholes=False, is_reverse=True),
            LSTM | case(Input=Sequences((5, 12), [2, 3]), H0=(2, 3), C0=(2, 3)),
            LSTM | case(C0=(5, 3), gate_activation="tanh", cell_activation="relu", candidate_activation="sigmoid"),
            LSTM | case(Input=Sequences((0, 12), [0])),
        ],
        {
            r"Bias must have the shape \[1, 12\]": LSTM | case(use_peepholes=False),
            "C0 must have the shape": LSTM | case(C0=(5, 2)),
            "Weight must be": LSTM | case(Weight=(3, 11)),
        },
        outputs=("Hidden", "Cell"),
        working_outputs=("BatchGate", "BatchCellPreAct"),
    ),
    Op(
        "lstmp",
        lstm,
        [
            LSTMP,
            LSTMP
            | case(H0=(5, 2), C0=(5, 3), cell_clip=0.5, proj_clip=0.125, proj_activation="identity", is_reverse=True),
            LSTMP | case(Weight=(4, 12), ProjWeight=(3, 4), proj_activation="sigmoid"),
        ],
        {
            "ProjWeight must have the shape": LSTMP | case(ProjWeight=(2, 3)),
            "not be negative": LSTMP | case(cell_clip=-1.0),
        },
        outputs=("Projection", "Cell"),
        working_outputs=("BatchGate", "BatchCellPreAct"),
    ),
    Op(
        "lstm_unit",
        lstm_unit,
        [case(X=(3, 8), C_prev=(3, 2), forget_bias=0.5), case(X=(0, 4), C_prev=(0, 1))],
        {r"X must have the shape \[3, 8\]": case(X=(3, 6), C_prev=(3, 2))},
        outputs=("C", "H"),
    ),
]
