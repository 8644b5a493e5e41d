"""Writes the first inputs of the `model` and `request` fuzz targets, and the models that the latter serves.

write_seeds.py FOLDER
"""

import json
import shutil
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np

from click_logs import oarlock, rows, write, write_csv
from inference import models
from oarlock import fluid
from oarlock.errors import Error
from operators.trial import OPS, Trial
from serving.server import binary_request, tensor

layers = fluid.layers
SMALL = ["--table-rows", 64, "--model", "fm"]


def convolutions():
    image = fluid.data("image", [None, 3, None, None])
    hidden = layers.batch_norm(layers.conv2d(image, 2, 3, padding=1), act="relu")
    return [image], [layers.pool2d(hidden, 2, pool_stride=2)]


def hash_table():
    ids = fluid.data("ids", [None, 1], "int64")
    return [ids], [fluid.contrib.layers.sparse_embedding(ids, [0, 2])]


def write_served_models(root, scratch):
    """Returns a good feed for each, in the order of their names."""
    ids, offsets, dense = models.click_batch(0)
    models.export(root / "0", models.clicks)
    models.export(root / "1", convolutions, params_filename="__params__")
    with models.fresh():
        _, outputs = hash_table()
        fluid.optimizer.SGD(1).minimize(layers.mean(outputs[0]))
        executor = fluid.Executor()
        executor.run(fluid.default_startup_program())
        executor.run(feed={"ids": ids})
        fluid.io.save_inference_model(str(root / "2"), ["ids"], outputs, executor)
    lines = "".join(f"{row[0]} {len(row[1])}:1 20:{row[3]}\n" for row in rows(100))
    for name, path in [("3", write_csv(scratch / "a.csv", 100)), ("4", write(scratch / "a.svm", lines))]:
        oarlock("train", path, "-o", scratch / name, *SMALL)
        shutil.copytree(scratch / name / "model", root / name)
    (root / "0" / "serving_server_conf.prototxt").write_text('feed_var { name: "ids" alias_name: "a" shape: -1 }')
    columns = {"site": ["shop"], "device": ["phone"], "price": [1.5], "visits": [2], "tags": ["red|sale"]}
    return [
        {"ids": ids, "ids.lod": offsets, "dense": dense},
        {"image": np.ones((1, 3, 2, 2), "float32")},
        {"ids": ids},
        {name: np.array(cells) for name, cells in columns.items()},
        {"line": np.array(["1 4:1 20:0.5"])},
    ]


def field(number, content):
    """A protobuf field of bytes."""
    size = [len(content)] if len(content) < 128 else [len(content) % 128 + 128, len(content) // 128]
    return bytes([number * 8 + 2, *size]) + content


def grpc_request(feed, raw):
    message = field(1, b"m")
    for name, array in feed.items():
        head = (
            field(1, name.encode()) + field(2, tensor(name, array)["datatype"].encode()) + field(3, bytes(array.shape))
        )
        if array.dtype.kind == "U":
            strings = [item.encode() for item in array]
            packed = b"".join(struct.pack("<I", len(item)) + item for item in strings)
            contents = b"".join(field(8, item) for item in strings)
        else:
            packed = array.tobytes()
            number = {"int64": 3, "float32": 6, "float64": 7}[array.dtype.name]
            contents = field(number, bytes(array.ravel().tolist()) if number == 3 else packed)
        message += field(5, head) + field(7, packed) if raw else field(5, head + field(5, contents))
    return message


def requests(feed):
    """(is gRPC, bytes) for each way to send a feed."""
    lists, output = {name: array.tolist() for name, array in feed.items()}, "save_infer_model/scale_0.tmp_0"
    outputs = [{"name": output, "parameters": {"binary_data": True}}]
    bodies = [
        ("/v2/models/m/infer", {"id": "1", "inputs": [tensor(*each) for each in feed.items()], "outputs": outputs}),
        ("/m/prediction", {"feed": lists, "fetch": [output]}),
        ("/m/prediction", {"feed": [{name: each[0] for name, each in lists.items() if ".lod" not in name}] * 2}),
    ]
    for path, body in bodies:
        yield False, f"{path}\n\n{json.dumps(body)}".encode()
    body, headers = binary_request(feed)
    yield False, b"/v2/models/m/versions/1/infer\n%d\n%b" % (*headers.values(), body)
    yield False, b"/v2/models/m"
    yield from [(True, grpc_request(feed, raw)) for raw in (False, True)]


def packed(folder, manifest):
    files = [path for path in sorted(folder.iterdir()) if manifest or path.name != "oarlock-manifest.json"]
    return b"".join(b"@@@@%b\n%b" % (path.name.encode(), path.read_bytes()) for path in files if path.is_file())


def export_case(op, case, folder):
    """A model of one op, whose inputs are weights, so that the fuzzer changes their values and offsets too."""
    with models.fresh():
        trial = Trial(op, case, op.dtypes[0])
        for name, value in trial.feed.items():
            trial.block.var(name).persistable = True
            weight = fluid.global_scope().var(name).get_tensor()
            weight.set(value, fluid.CPUPlace())
            weight.set_recursive_sequence_lengths([trial.lengths[name]] if name in trial.lengths else [])
        targets = [variable for _, variable in trial.results]
        fluid.io.save_inference_model(str(folder), [], targets, fluid.Executor())


def main(work, scratch):
    for name in "models", "model.seeds", "request.seeds":
        shutil.rmtree(work / name, ignore_errors=True)
        (work / name).mkdir(parents=True)
    for index, feed in enumerate(write_served_models(work / "models", scratch)):
        for number, (is_grpc, content) in enumerate(requests(feed)):
            (work / "request.seeds" / f"{index}.{number}").write_bytes(bytes([2 * index + is_grpc]) + content)
        for manifest in False, True:
            (work / "model.seeds" / f"{index}.{manifest}").write_bytes(packed(work / "models" / str(index), manifest))
    for op in OPS:
        for number, case in enumerate(op.cases[:2]):
            folder = scratch / f"{op.type}.{number}"
            try:
                export_case(op, case, folder)
            except (Error, ValueError):
                continue  # It cannot stand in an inference model.
            (work / "model.seeds" / folder.name).write_bytes(packed(folder, manifest=False))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
