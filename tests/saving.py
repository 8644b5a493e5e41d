"""A small network, and ways to look at its state, for the tests of saving and loading."""

import numpy as np

import oarlock.fluid as fluid

PARAMETERS = ["embedding_0.w_0", "fc_0.b_0", "fc_0.w_0", "fc_1.b_0", "fc_1.w_0"]
io, main = fluid.io, fluid.default_main_program

# How to save, given the executor, the folder and the prediction, and how to load.
WAYS = {
    "persistables": (lambda e, d, _: io.save_persistables(e, d), lambda e, d: io.load_persistables(e, d)),
    "combined": (
        lambda e, d, _: io.save_persistables(e, d, filename="all"),
        lambda e, d: io.load_persistables(e, d, filename="all"),
    ),
    "params": (lambda e, d, _: io.save_params(e, d), lambda e, d: io.load_params(e, d)),
    "vars": (lambda e, d, _: io.save_vars(e, d, vars=PARAMETERS), lambda e, d: io.load_vars(e, d, vars=PARAMETERS)),
    "pickles": (lambda e, d, _: fluid.save(main(), d / "net"), lambda e, d: fluid.load(main(), d / "net")),
    "inference": (
        lambda e, d, y: io.save_inference_model(d, ["word"], [y], e, params_filename="__params__"),
        lambda e, d: io.load_inference_model(d, e, params_filename="__params__"),
    ),
}


def build(vocabulary=20, hidden=4, optimizer=fluid.optimizer.Adam, dropout=False):
    """Adds an embedding and two layers to the default program, and returns the prediction and the loss."""
    word = fluid.data("word", [-1, 1], "int64")
    target = fluid.data("target", [-1, 1])
    value = fluid.layers.fc(fluid.layers.embedding(word, [vocabulary, 8], is_sparse=True), hidden, act="tanh")
    prediction = fluid.layers.fc(fluid.layers.dropout(value, 0.3) if dropout else value, 1)
    loss = fluid.layers.mean(fluid.layers.square_error_cost(prediction, target))
    if optimizer is not None:
        optimizer(0.05).minimize(loss)
    return prediction, loss


def feed(step):
    random = np.random.RandomState(step)
    return {"word": random.randint(0, 20, (6, 1)).astype("int64"), "target": random.rand(6, 1).astype("float32")}


def start(**options):
    """Builds the network, trains it for a step, and returns the executor and the prediction."""
    prediction, _ = build(**options)
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    exe.run(feed=feed(0))
    return exe, prediction


def values(program=None):
    """The bytes of each dense persistable."""
    scope = fluid.global_scope()
    return {
        each.name: np.array(scope.find_var(each.name).get_tensor()).tobytes()
        for each in fluid.io.get_program_persistable_vars(program or fluid.default_main_program())
        if each.type == fluid.core.VarDesc.VarType.LOD_TENSOR
    }


def array(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def put(name, value):
    fluid.global_scope().var(name).get_tensor().set(value, fluid.CPUPlace())


def flip_bit(path, at=-1, bit=0):
    content = bytearray(path.read_bytes())
    content[at] ^= 1 << bit
    path.write_bytes(content)


def set_format(folder, number):
    """Makes the manifest one that is whole, but of another format."""
    import xxhash

    manifest = folder / "oarlock-manifest.json"
    body = manifest.read_text().rpartition(',\n "xxh3"')[0].replace('"format": 1', f'"format": {number}')
    manifest.write_text(f'{body},\n "xxh3": "{xxhash.xxh3_64_hexdigest(body.encode())}"\n}}\n')
