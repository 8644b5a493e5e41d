import numpy as np

from operators.rows import Op, case

HALVES = np.array([[1.5, -65504, 6e-8, 0.25], [0, -3e-5, 7, 1]], "float16").view("float32")
# A scale of 0.5, and six multiples of it.
BYTES = np.array([[[0, 0x3F, 127, -127, 0, 1, -1, 64]], [[0] * 8]], "int8").view("float32")


def unpack(X, packing, width):
    X = X.astype("float32")
    if packing == "float16":
        return X.view("float16")[..., :width].astype("float32")
    return (X.view("uint32")[..., :1] << 16).view("float32") * X.view("int8")[..., 2 : 2 + width]


OPS = [
    Op(
        "unpack_rows",
        unpack,
        [
            case(X=HALVES, packing="float16", width=3),
            case(X=HALVES[:0], packing="float16", width=4),
            case(X=BYTES, packing="int8", width=6),
        ],
        {
            "does not hold int8 rows of width 7": case(X=BYTES, packing="int8", width=7),
            "rows of width 9223372036854775807": case(X=BYTES, packing="int8", width=2**63 - 1),
            "not as 'int4'": case(X=BYTES, packing="int4", width=6),
        },
        gradients=(),
        dtypes=("float32",),
    )
]
