"""The two HTTP protocols: good requests, bad ones, and who may send them."""

import json
import os
import shutil
import socket
import ssl
import urllib.error
import urllib.request

import numpy as np
import pytest

from distributed.test_access import make_certificates
from inference import models
from serving.server import binary_request, tensor

IDS, OFFSETS, DENSE = models.click_batch(1)
FEED = {"ids": IDS, "ids.lod": OFFSETS, "dense": DENSE}
INFER, PREDICTION = "/v2/models/m/infer", "/m/prediction"
PROBABILITY, ROWS = "save_infer_model/scale_0.tmp_0", "save_infer_model/scale_1.tmp_0"
SAMPLES = [{"ids": IDS[a:b, 0].tolist(), "dense": row.tolist()} for a, b, row in zip(OFFSETS, OFFSETS[1:], DENSE)]


@pytest.fixture(scope="module")
def expected(clicks):
    probability, rows = models.executed_clicks(clicks, IDS, OFFSETS, DENSE)
    return {PROBABILITY: probability, ROWS: rows, f"{ROWS}.lod": OFFSETS}


def test_health_and_metadata(server):
    assert server.call("/v2/health/live").json == {"live": True}
    assert server.call("/v2/health/ready").json == {"ready": True}
    assert server.call("/v2/models/m/versions/1/ready").json == {"name": "m", "ready": True}
    assert server.call("/v2").json["extensions"] == ["binary_tensor_data"]
    assert server.call("/v2/models/m").json["inputs"] == [
        {"name": "ids", "datatype": "INT64", "shape": [-1, 1]},
        {"name": "ids.lod", "datatype": "INT64", "shape": [-1]},
        {"name": "dense", "datatype": "FP32", "shape": [-1, 3]},
    ]
    paths = ["/v2/models/other", "/v2/models/m/versions/2", "/v2/models/m/x", "/", "/other/prediction", INFER]
    assert [server.call(path).status for path in paths] == [404] * 5 + [405]


@pytest.mark.parametrize("binary", [False, True])
def test_open_inference_gives_the_executors_bits(server, expected, binary):
    np.testing.assert_equal(server.infer(FEED, binary).outputs, expected)


def test_data_may_be_nested_or_flat_and_outputs_may_be_chosen(server, expected):
    inputs = [
        tensor("ids", IDS.ravel()),
        tensor("ids.lod", OFFSETS),
        {**tensor("dense", DENSE), "data": DENSE.tolist()},
    ]
    outputs = [{"name": f"{ROWS}.lod"}, {"name": PROBABILITY, "parameters": {"binary_data": True}}]
    reply = server.call(INFER, {"id": 'a "b"\n', "inputs": inputs, "outputs": outputs})
    np.testing.assert_equal(reply.outputs, {name: expected[name] for name in (f"{ROWS}.lod", PROBABILITY)})
    assert b'"id":"a \\"b\\"\\n"' in reply.body


def test_the_paddle_serving_route_takes_samples_or_a_whole_batch(server, expected):
    whole = {name: array.tolist() for name, array in FEED.items()}
    for body in [{"feed": SAMPLES}, {"feed": whole}, {"feed": [whole]}, whole]:
        result = server.call(PREDICTION, body).json["result"]
        np.testing.assert_equal({name: np.array(each, expected[name].dtype) for name, each in result.items()}, expected)
    assert list(server.call(PREDICTION, {"feed": SAMPLES, "fetch": [PROBABILITY]}).json["result"]) == [PROBABILITY]


def with_dense(**changes):
    return {"inputs": [tensor("ids", IDS), tensor("ids.lod", OFFSETS), {**tensor("dense", DENSE), **changes}]}


BAD_REQUESTS = {
    "has no JSON": (INFER, b""),
    "is not JSON": (INFER, b'{"inputs": [NaN]}'),
    "must be an object": (INFER, b"[]"),
    "nested more than 16 deep": (INFER, b"[" * 100_000 + b"]" * 100_000),
    '"inputs" is missing': (INFER, {}),
    "4096 inputs": (INFER, {"inputs": [0] * 5000}),
    "in the input 'dense': \"shape\" is missing": (INFER, with_dense(shape=None)),
    "each size in its shape must be a whole number": (INFER, with_dense(shape=[3, "3"])),
    "'dense' has 9 elements, but its shape [3, 4] needs 12": (INFER, with_dense(shape=[3, 4])),
    "which no array can have": (INFER, with_dense(shape=[1 << 40, 1 << 40])),
    "shape [-3, -3]": (INFER, with_dense(shape=[-3, -3])),
    "nested as [1, 9]": (INFER, with_dense(data=[[0] * 9])),
    "lists differ in length": (INFER, with_dense(data=[[0] * 3, [0] * 4, [0] * 2])),
    "element 1 of the input 'dense' is '\"1\"', which is no float32": (INFER, with_dense(data=[1, "1"])),
    "which is no float32": (INFER, with_dense(data=[1e39] * 9)),
    "which is no int8": (INFER, with_dense(datatype="INT8", data=[128] * 9)),
    "the datatype 'float'": (INFER, with_dense(datatype="float")),
    "'dense' is float64[3, 3], but the model takes float32[-1, 3]": (INFER, with_dense(datatype="FP64")),
    "'dense' holds strings": (INFER, with_dense(datatype="BYTES")),
    "0 bytes are left": (INFER, with_dense(data=None, parameters={"binary_data_size": 36})),
    "shared_memory_region is not supported": (INFER, with_dense(parameters={"shared_memory_region": "a"})),
    "'ids' came twice": (INFER, with_dense(name="ids")),
    "no input 'a\\x0aoarlock: b'": (INFER, with_dense(name="a\noarlock: b")),
    "no output 'y'": (INFER, {**with_dense(), "outputs": [{"name": "y"}]}),
    "asked for twice": (INFER, {**with_dense(), "outputs": [{"name": ROWS}] * 2}),
    "sequence offsets are int64": (INFER, {"inputs": [tensor("ids", IDS), tensor("ids.lod", DENSE)]}),
    "'ids' is missing": (PREDICTION, {"feed": []}),
    "'dense' is missing from some samples": (PREDICTION, {"feed": [SAMPLES[0], {"ids": [1]}]}),
    "4 elements are not a multiple of 3": (PREDICTION, {"feed": [{"ids": [1], "dense": [1, 2, 3, 4]}]}),
    "sample 0 has 2 rows of the input 'dense'": (
        PREDICTION,
        {"feed": [{"ids": [1], "dense": [1, 2, 3, 4, 5, 6]}, {"ids": [2], "dense": []}]},
    ),
    "is '1.5', which is no int64": (PREDICTION, {"feed": [{"ids": [1.5], "dense": [1, 2, 3]}]}),
    "is the id 50, but the model takes ids from 0 to 49": (PREDICTION, {"feed": [{"ids": [50], "dense": [1, 2, 3]}]}),
    "no input 'label'": (PREDICTION, {"feed": [{**SAMPLES[0], "label": 1}]}),
}


@pytest.mark.parametrize("message", BAD_REQUESTS)
def test_a_bad_request_gets_a_400_and_the_log_says_the_same(server, expected, message):
    reply = server.call(*BAD_REQUESTS[message])
    assert reply.status == 400 and message in reply.json["error"]
    server.wait_until(lambda: f"oarlock: http 400: {reply.json['error']}\n" in server.process.output)
    np.testing.assert_equal(server.infer(FEED).outputs, expected)


def test_binary_sizes_must_add_up(server):
    body, headers = binary_request(FEED)
    for changed in [(body[:-1], headers), (body + b"x", headers), (body, dict.fromkeys(headers, len(body) + 1))]:
        assert server.call(INFER, *changed).status == 400


def test_limits_on_size(server, expected):
    large = b" " * (1 << 20) + b"{}"
    connection = server.connect()
    assert server.call(INFER, large, connection=connection).status == 413
    assert server.call(INFER, iter([large]), connection=connection).status == 413  # In chunks, with no length.
    np.testing.assert_equal(server.infer(FEED, connection=connection).outputs, expected)
    connection.close()
    assert server.call(INFER, b"{}", {"Content-Encoding": "gzip"}).status == 415

    def first_line(request):
        with socket.create_connection(("127.0.0.1", server.port)) as raw, raw.makefile("rb") as reply:
            raw.sendall(request)
            return reply.readline()

    head = f"POST {INFER} HTTP/1.1\r\nHost: a\r\n".encode()
    assert b" 413 " in first_line(head + b"Expect: 100-continue\r\nContent-Length: 999999999999\r\n\r\n")
    assert b" 431 " in first_line(head + b"A: " + b"a" * 66_000 + b"\r\n\r\n")


def test_metrics_count_answers_by_status(serve, clicks):
    server = serve(clicks)
    for feed in FEED, FEED, {}:
        server.infer(feed)
    counts = [server.metric(f'requests_total{{protocol="http",code="{code}"}}') for code in (200, 400)]
    assert counts == [2, 1] and server.metric("request_seconds_count") == 2


@pytest.mark.skipif(shutil.which("curl") is None, reason="needs curl")
def test_curl_and_the_aliases_of_a_serving_config(processes, tmp_path):
    folder, port = models.export(tmp_path / "houses", models.regression), processes.port()
    (folder / "serving_server_conf.prototxt").write_text(
        'feed_var { name: "x" alias_name: "rooms" is_lod_tensor: false feed_type: 1 shape: 4 }\n'
        'fetch_var { name: "fc_1.tmp_1" alias_name: "price" is_lod_tensor: false fetch_type: 1 shape: 2 }\n'
    )
    processes.start(["oarlock", "serve", f"{folder}/", "--port", port]).wait_for("serving 'houses' on http://127.0.0.1")

    def curl(rooms):
        body = json.dumps({"feed": [{"rooms": rooms}], "fetch": ["price"]})
        return json.loads(processes.run(["curl", "-s", "-d", body, f"127.0.0.1:{port}/houses/prediction"]).output)

    (expected,) = models.executed(folder, {"x": np.float32([[1, 2, 3, 4]])})
    np.testing.assert_equal(np.float32(curl([1, 2, 3, 4])["result"]["price"]), expected)
    assert "'rooms' is float32[1, 3], but the model takes float32[-1, 4]" in curl([[1, 2, 3]])["error"]


def test_a_flattened_image_is_refused_and_a_nested_one_is_a_sample(serve, tmp_path):
    server = serve(models.export(tmp_path / "model", models.picture))
    image = np.ones((3, 4, 5), "float32")
    for reply in server.infer({"image": image.ravel()}), server.call(PREDICTION, {"feed": [{"image": [1] * 60}]}):
        assert reply.status == 400 and "'image' is float32[60]" in reply.json["error"]
        assert "3, -1, -1]: a flat array fits that in more than one way" in reply.json["error"]
    result = server.call(PREDICTION, {"feed": [{"image": image.tolist()}] * 2}).json["result"]
    assert result == {PROBABILITY: [[1, 1, 1]] * 2}
    assert server.infer({"image": image[None] * 3e38}).json["outputs"][0]["data"] == [None] * 3  # JSON has no infinity.


@pytest.mark.skipif(os.geteuid() == 0 and shutil.which("setpriv") is None, reason="root needs setpriv to be shut out")
def test_a_model_may_lie_beside_what_the_server_cannot_read(processes, tmp_path):
    folder = models.export(tmp_path / "volume", models.regression)
    (folder / "lost+found").mkdir(mode=0)
    (folder / "secret").touch(mode=0)
    unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    try:
        processes.start([*unprivileged, "oarlock", "serve", folder, "--port", processes.port()]).wait_for("serving '")
    finally:
        (folder / "lost+found").rmdir()


def test_a_server_that_cannot_start_says_why(processes, clicks, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy, free = taken.getsockname()[1], processes.port()
        problems = {
            "give one folder and a port": [clicks],
            "does not exist": [tmp_path / "absent", "--port", free],
            "holds no __model__": [tmp_path, "--port", free],
            "--max-batch must be from 1": [clicks, "--port", free, "--max-batch", 0],
            "unknown command line flag": [clicks, "--port", free, "--what"],
            "Address already in use": [clicks, "--port", busy],
            "the port is taken": [clicks, "--port", free, "--grpc-port", busy],
            "Set OARLOCK_JOB_TOKEN": [clicks, "--port", free, "--host", "0.0.0.0"],
        }
        for message, arguments in problems.items():
            refused = processes.run(["oarlock", "serve", *arguments], check=False)
            assert refused.status == 1 and message in refused.output
    assert "--grpc-port" in processes.run(["oarlock", "serve", "--help"]).output


def test_the_token_guards_all_but_the_health_probes(serve, clicks):
    server = serve(clicks, env={"OARLOCK_JOB_TOKEN": "secret"})
    assert server.call("/v2/health/ready").status == 200
    for path, body in [("/metrics", None), ("/v2/models/m", None), (PREDICTION, {"feed": SAMPLES})]:
        shown = ["", "Bearer secreT", "secret", "Bearer secret"]
        assert [server.call(path, body, {"Authorization": each}).status for each in shown] == [401, 401, 401, 200]
    assert "secre" not in server.process.output


@pytest.mark.skipif(shutil.which("openssl") is None, reason="needs openssl to make certificates")
def test_mutual_tls_admits_only_certificates_of_the_authority(serve, clicks, processes, tmp_path):
    ours, theirs = (make_certificates(processes, tmp_path / name) for name in ("ours", "theirs"))
    server = serve(clicks, env=ours)

    def status(path, shown):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(ours["OARLOCK_TLS_CA"])
        if shown:
            context.load_cert_chain(shown["OARLOCK_TLS_CERT"], shown["OARLOCK_TLS_KEY"])
        try:
            with urllib.request.urlopen(f"https://127.0.0.1:{server.port}{path}", context=context) as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code

    assert [status("/v2/models/m", shown) for shown in (ours, theirs, None)] == [200, 403, 403]
    assert status("/v2/health/live", None) == 200
