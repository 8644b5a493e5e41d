"""Runs an encoded Call and its gradients, on Oarlock or on PaddlePaddle. It must stay valid Python 3.7.

As a program, under PaddlePaddle: either_side.py BATCHES RESULTS. It reads a list of calls from each line, and writes a
line for each call.
"""

import itertools
import json
import os
import signal
import sys

import numpy as np

# What Paddle's layers set, where the defaults of its ops would not do. Its `gather` is right only with this.
PADDLE_ATTRIBUTES = {
    "nearest_interp": {"interp_method": "nearest"},
    "gather": {"overwrite": False},
    "affine_channel": {"data_layout": "NCHW"},
}


def decode(value):
    return np.frombuffer(bytes.fromhex(value["bytes"]), value["dtype"]).reshape(value["shape"]).copy()


def encode(tensor):
    array = np.array(tensor)
    lod = tensor.recursive_sequence_lengths() if hasattr(tensor, "recursive_sequence_lengths") else []
    return {"dtype": array.dtype.name, "shape": array.shape, "bytes": array.tobytes().hex(), "lod": lod}


def run(fluid, program, feed, fetches):
    """Inputs are persistable and lie in a scope, since optimizers change them in place."""
    scope = fluid.Scope()
    for name, value in feed.items():
        tensor = scope.var(name).get_tensor()
        tensor.set(decode(value), fluid.CPUPlace())
        if value["lod"]:
            tensor.set_recursive_sequence_lengths(value["lod"])
    names = list(fetches.values())
    fetched = fluid.Executor(fluid.CPUPlace()).run(program, {}, names, scope=scope, return_numpy=False)
    return dict(zip(fetches, map(encode, fetched)))


class Graph:
    def __init__(self, fluid, call):
        self.fluid, self.call, self.feed = fluid, call, {}
        self.is_paddle = fluid.__name__.startswith("paddle")
        self.program = fluid.default_main_program()
        self.block = self.program.global_block()
        self.inputs = {slot: [self.declare(value) for value in values] for slot, values in call["inputs"].items()}
        self.outputs = {
            slot: self.inputs.get(count, [])
            if isinstance(count, str)
            else [self.block.create_var(dtype="float32") for _ in range(count)]
            for slot, count in call["outputs"].items()
        }
        attrs = dict(call["attrs"])
        if self.is_paddle:
            attrs = {**PADDLE_ATTRIBUTES.get(call["type"], {}), **attrs}
            proto = fluid.framework.OpProtoHolder.instance().get_op_proto(call["type"])
            for output in proto.outputs:
                if output.name not in self.outputs and not output.dispensable:
                    self.outputs[output.name] = [self.block.create_var(dtype="float32")]
        given = {slot: variables for slot, variables in self.outputs.items() if variables}
        self.block.append_op(type=call["type"], inputs=self.inputs, outputs=given, attrs=attrs)

    def declare(self, value, shape=None):
        name = f"input{len(self.feed)}"
        self.feed[name] = value
        variable = self.block.create_var(
            name=name,
            shape=shape or value["shape"],
            dtype=value["dtype"],
            lod_level=len(value["lod"]),
            persistable=True,
        )
        if "ids" not in value:
            return variable
        table = self.fluid.layers.zeros([value["height"]] + list(value["shape"][1:]), value["dtype"])
        ids = self.declare(encode(np.array(value["ids"], "int64").reshape(-1, 1)))
        table.stop_gradient, variable.stop_gradient = False, True
        found = self.block.create_var(dtype=value["dtype"])
        inputs, attrs = {"W": table, "Ids": ids}, {"is_sparse": True}
        self.block.append_op(type="lookup_table", inputs=inputs, outputs={"Out": found}, attrs=attrs)
        return self.fluid.gradients([found], [table], [variable])[0]  # Nothing else makes sparse rows on both sides.

    def dense(self, variable):
        if variable.type != self.fluid.core.VarDesc.VarType.SELECTED_ROWS:
            return variable.name
        zeros = self.fluid.layers.zeros(variable.shape, variable.dtype)
        return self.fluid.layers.sums([zeros, variable], self.block.create_var(dtype=variable.dtype)).name

    def fetches(self):
        return {
            f"{slot}.{i}": self.dense(variable)
            for slot in self.call["compared"]
            for i, variable in enumerate(self.outputs[slot])
        }

    def add_gradients(self, results):
        """Of a fixed weighted sum of the outputs `through`. Returns what to fetch."""
        layers, random, terms = self.fluid.layers, np.random.RandomState(0), []
        for slot in self.call["through"]:
            for i, variable in enumerate(self.outputs[slot]):
                result = results[f"{slot}.{i}"]
                if result["dtype"] != "float32" or not result["bytes"]:  # Paddle fetches no type without elements.
                    continue
                if self.is_paddle:  # Its own guess may be wrong.
                    variable.desc.set_shape(result["shape"])
                weights = self.declare(encode(random.uniform(-1, 1, result["shape"]).astype("float32")), variable.shape)
                weights.stop_gradient = True
                terms.append(layers.reduce_sum(layers.elementwise_mul(variable, weights)))
        sources = {}
        for slot, variables in self.inputs.items():
            for i, (variable, value) in enumerate(zip(variables, self.call["inputs"][slot])):
                variable.stop_gradient = slot not in self.call["sources"] or value["dtype"] != "float32"
                if not variable.stop_gradient:
                    sources[variable.name] = f"{slot}.{i}@GRAD"
        if not terms or not sources:
            return {}
        pairs = self.fluid.backward.append_backward(layers.sums(terms), list(sources))
        return {sources[source.name]: self.dense(gradient) for source, gradient in pairs if gradient is not None}


def stages(fluid, call):
    """Yields the outputs, then the gradients, each with the program that gave them; or an error."""
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        try:
            graph = Graph(fluid, call)
            fetches = graph.fetches()
            for is_last in (False, True):
                results = run(fluid, graph.program, graph.feed, fetches) if fetches else {}
                program = graph.program.desc.serialize_to_string().hex()
                yield {"results": results, "program": program, "feed": dict(graph.feed), "fetches": fetches}
                fetches = {} if is_last else graph.add_gradients(results)
        except Exception as error:  # Paddle raises many kinds.
            yield {"error": str(error)}


def answer_in_child(fluid, calls):
    """The stages of each call, up to the first that crashes."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        with os.fdopen(writer, "w") as pipe:
            for call in calls:
                signal.alarm(60)
                signal.setitimer(signal.ITIMER_PROF, 3)  # Paddle loops for ever on some calls.
                for stage in itertools.chain(stages(fluid, call), [None]):
                    print(json.dumps(stage), file=pipe, flush=True)
        os._exit(0)
    os.close(writer)
    answers = [[]]
    with os.fdopen(reader) as pipe:
        for stage in (json.loads(line) for line in pipe if line.endswith("\n")):
            if stage is None:
                answers.append([])
            else:
                answers[-1].append(stage)
    os.waitpid(child, 0)
    answers[-1].append({"error": "crashed"})
    return answers[: len(calls)]


def serve(batches_path, results_path):
    """Paddle may crash or spoil its memory, so each batch has a process of its own."""
    import paddle.fluid as fluid

    with open(batches_path) as batches, open(results_path, "w") as results:
        for calls in map(json.loads, batches):
            while calls:
                answers = answer_in_child(fluid, calls)
                results.writelines(json.dumps(answer) + "\n" for answer in answers)
                calls = calls[len(answers) :]


if __name__ == "__main__":
    serve(*sys.argv[1:])
