"""The server as NVIDIA's `tritonclient` sees it, over HTTP and gRPC."""

import importlib
import sys

import numpy as np
import pytest

from distributed.test_access import make_certificates
from inference import models

pytestmark = pytest.mark.full
IDS, OFFSETS, DENSE = models.click_batch(2)
FEED = {"ids": IDS, "ids.lod": OFFSETS, "dense": DENSE}


class Client:
    def __init__(self, protocol, server, **options):
        self.module = importlib.import_module(f"tritonclient.{protocol}")
        self.utils = importlib.import_module("tritonclient.utils")
        port = server.grpc_port if protocol == "grpc" else server.port
        self.real = self.module.InferenceServerClient(f"127.0.0.1:{port}", **options)

    def infer(self, feed, filling=None, **options):
        inputs = []
        for name, array in feed.items():
            inputs.append(self.module.InferInput(name, array.shape, self.utils.np_to_triton_dtype(array.dtype)))
            inputs[-1].set_data_from_numpy(array, **(filling or {}))
        return self.real.infer("m", inputs, **options)

    def outputs(self):
        if "grpc" in self.module.__name__:
            return [each.name for each in self.real.get_model_metadata("m").outputs]
        return [each["name"] for each in self.real.get_model_metadata("m")["outputs"]]

    def refusal(self, *arguments, **options):
        with pytest.raises(self.utils.InferenceServerException) as caught:
            self.infer(*arguments, **options)
        return f"{caught.value.status()} {caught.value.message()}"


@pytest.mark.parametrize("protocol, filling", [("http", {}), ("http", {"binary_data": False}), ("grpc", {})])
def test_it_gets_the_executors_numbers(server, clicks, protocol, filling):
    client = Client(protocol, server)
    assert client.real.is_server_live() and client.real.is_server_ready() and client.real.is_model_ready("m")
    assert not client.real.is_model_ready("other") and "oarlock" in str(client.real.get_server_metadata())
    expected, names = [*models.executed_clicks(clicks, IDS, OFFSETS, DENSE), OFFSETS], client.outputs()
    for outputs in None, [client.module.InferRequestedOutput(name, **filling) for name in names]:
        result = client.infer(FEED, filling, outputs=outputs, request_id="7", model_version="1")
        np.testing.assert_equal(list(map(result.as_numpy, names)), expected)
    refusal = client.refusal({**FEED, "dense": DENSE[:, :2]}, filling)
    assert "'dense' is float32[3, 2], but the model takes float32[-1, 3]" in refusal
    assert refusal.startswith({"http": "400", "grpc": "StatusCode.INVALID_ARGUMENT"}[protocol])
    large = client.refusal({**FEED, "dense": np.zeros((1 << 17, 3), "float32")}, filling)
    assert large.startswith({"http": "413", "grpc": "StatusCode.RESOURCE_EXHAUSTED"}[protocol])


def test_grpc_takes_typed_contents(server, clicks):
    client = Client("grpc", server)
    request = client.module.service_pb2.ModelInferRequest(model_name="m")
    for name, array in FEED.items():
        each = request.inputs.add(name=name, shape=array.shape, datatype=client.utils.np_to_triton_dtype(array.dtype))
        getattr(each.contents, f"{each.datatype.lower()}_contents").extend(array.ravel().tolist())
    response = client.real._client_stub.ModelInfer(request)
    assert response.raw_output_contents[0] == models.executed_clicks(clicks, IDS, OFFSETS, DENSE)[0].tobytes()


def test_grpc_needs_the_token_and_a_certificate(serve, clicks, processes, tmp_path):
    files = {name: str(path) for name, path in make_certificates(processes, tmp_path / "tls").items()}
    server = serve(clicks, env={**files, "OARLOCK_JOB_TOKEN": "secret"})
    token, tls = {"authorization": "Bearer secret"}, {"ssl": True, "root_certificates": files["OARLOCK_TLS_CA"]}
    client = Client(
        "grpc", server, **tls, private_key=files["OARLOCK_TLS_KEY"], certificate_chain=files["OARLOCK_TLS_CERT"]
    )
    assert client.infer(FEED, headers=token).get_response().model_version == "1"
    assert "UNAUTHENTICATED" in client.refusal(FEED)
    assert "UNAVAILABLE" in Client("grpc", server, **tls).refusal(FEED, headers=token)
    server.stop()


def test_faster_rcnn_survives_a_flattened_image(serve, processes, shared, tmp_path):
    folder = tmp_path / "faster_rcnn"
    processes.run([sys.executable, shared / "conformance" / "inference.py", "--export", "faster_rcnn", folder])
    server = serve(folder)
    image = np.random.default_rng(0).uniform(-1, 1, (1, 3, 64, 80)).astype("float32")
    feed = {"image": image, "im_info": np.float32([[64, 80, 1]]), "im_shape": np.float32([[64, 80, 1]])}
    (expected,) = models.executed(folder, feed)
    assert expected.shape[1] == 6 and len(expected) > 1

    def check(boxes):
        # Folding affine_channel into the weights changes the last digits.
        np.testing.assert_allclose(np.sort(boxes, axis=0), np.sort(expected, axis=0), 1e-3, 1e-2)

    message = "the input 'image' is float32[15360], but the model takes float32[{}, 3, -1, -1]: a flat array fits"
    for protocol in "http", "grpc":
        client = Client(protocol, server)
        check(client.infer(feed).as_numpy("multiclass_nms_0.tmp_0"))
        assert message.format(-1) in client.refusal({**feed, "image": image.ravel()})
    sample = {name: array[0].tolist() for name, array in feed.items()}
    refused = server.call("/m/prediction", {"feed": [{**sample, "image": image.ravel().tolist()}]})
    assert refused.status == 400 and message.format(1) in refused.json["error"]
    check(np.float32(server.call("/m/prediction", {"feed": [sample]}).json["result"]["multiclass_nms_0.tmp_0"]))
    server.stop()
    assert server.process.output.count("a flat array fits") == 3
