"""A running `oarlock serve`, and a plain HTTP client for it."""

import http.client
import json
import re
import signal
import time
from typing import NamedTuple

import numpy as np

from cluster import DEADLINE

DATATYPES = {"float32": "FP32", "float64": "FP64", "int64": "INT64", "int32": "INT32", "uint64": "UINT64"}


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def outputs(self):
        """Of an answer in the Open Inference Protocol: arrays by name."""
        assert self.status == 200, self.body
        size = int(self.headers.get("Inference-Header-Content-Length", len(self.body)))
        types, arrays, rest = {code: name for name, code in DATATYPES.items()}, {}, self.body[size:]
        for each in json.loads(self.body[:size])["outputs"]:
            if "data" in each:
                array = np.array(each["data"], types[each["datatype"]])
            else:
                size = each["parameters"]["binary_data_size"]
                array, rest = np.frombuffer(rest[:size], types[each["datatype"]]), rest[size:]
            arrays[each["name"]] = array.reshape(each["shape"])
        assert not rest
        return arrays

    @property
    def first(self):
        return next(iter(self.outputs.values()))


def tensor(name, array):
    array = np.asarray(array)
    datatype = DATATYPES.get(array.dtype.name, "BYTES")
    return {"name": name, "datatype": datatype, "shape": array.shape, "data": array.ravel().tolist()}


def binary_request(feed):
    """A body and its headers."""
    inputs = [{**tensor(name, array[:0]), "shape": array.shape, "data": None} for name, array in feed.items()]
    for each, array in zip(inputs, feed.values()):
        each["parameters"] = {"binary_data_size": array.nbytes}
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    return head + b"".join(array.tobytes() for array in feed.values()), {"Inference-Header-Content-Length": len(head)}


class Server:
    """Serves `folder` under the name `m`."""

    def __init__(self, processes, folder, *options, env=None):
        self.port, self.grpc_port = processes.port(), processes.port()
        ports = ["--port", self.port, "--grpc-port", self.grpc_port]
        self.process = processes.start(["oarlock", "serve", folder, *ports, "--name", "m", *options], env=env)
        self.process.wait_for("serving '")

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE)

    def call(self, path, body=None, headers=None, connection=None):
        own = connection or self.connect()
        try:
            content = json.dumps(body) if isinstance(body, dict) else body
            own.request("GET" if body is None else "POST", path, content, headers or {})
            response = own.getresponse()
            return Reply(response.status, dict(response.headers), response.read())
        finally:
            if connection is None:
                own.close()

    def infer(self, feed, binary=False, connection=None, **fields):
        body, headers = {"inputs": [tensor(*each) for each in feed.items()], **fields}, None
        if binary:
            body, headers = binary_request(feed)
        return self.call("/v2/models/m/infer", body, headers, connection)

    def metric(self, name):
        found = re.search(f"^oarlock_serve_{re.escape(name)} (.*)$", self.call("/metrics").body.decode(), re.MULTILINE)
        return float(found[1]) if found else 0

    def wait_until(self, condition):
        end = time.monotonic() + DEADLINE
        while not condition():
            assert time.monotonic() < end and self.process.status is None, self.process.output
            time.sleep(0.005)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait() == 0, self.process.output
