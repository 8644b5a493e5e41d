"""Many requests at once: batches, the queue's bounds, and draining."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from inference import models
from oarlock import fluid
from serving.server import binary_request

layers = fluid.layers


def slow():
    """Runs until it is stopped if x[0] is large, and not at all if that is 0."""
    x = fluid.data("x", [1])
    count = layers.fill_constant([1], "float32", 0)
    going = layers.less_than(count, x)
    with layers.While(going).block():
        layers.increment(count)  # A float32 stops growing at 2^24.
        layers.less_than(count, x, cond=going)
    return [x], [count]


FOR_EVER, AT_ONCE = {"x": np.float32([1e9])}, {"x": np.float32([0])}


def occupy(server):
    """Gives the only worker a request that never ends, and returns its connection."""
    connection = server.connect()
    connection.request("POST", "/v2/models/m/infer", *binary_request(FOR_EVER))
    server.wait_until(lambda: server.metric("queue_seconds_count") == 1)
    return connection


def heavy_clicks():
    """Slow enough for a queue to form."""
    inputs, (probability, rows) = models.clicks()
    wide = layers.fc(layers.fc(probability, 1024, act="tanh"), 2048, act="tanh")
    return inputs, [layers.fc(wide, 1), rows]


def test_batched_requests_get_their_own_answers_and_a_bad_one_fails_alone(serve, tmp_path):
    folder = models.export(tmp_path / "model", heavy_clicks)
    server = serve(folder, "--workers", 1)
    batches = [models.click_batch(seed, 1 + seed % 5) for seed in range(16)]
    expected = [[*models.executed_clicks(folder, *batch), batch[1]] for batch in batches]

    def ask(index):
        ids, offsets, dense = batches[index]
        # One has a row too many and one a row too few, which a batch of both would hide.
        dense = {3: np.vstack([dense, dense[:1]]), 4: dense[1:]}.get(index, dense)
        reply = server.infer({"ids": ids, "ids.lod": offsets, "dense": dense}, binary=True)
        if index in (3, 4):
            assert reply.status == 400
        else:
            np.testing.assert_equal(list(reply.outputs.values()), expected[index])

    def enough_have_shared():
        list(pool.map(ask, range(len(batches))))
        return server.metric("batch_requests_sum") - server.metric("batch_requests_count") > 100

    with ThreadPoolExecutor(len(batches)) as pool:
        server.wait_until(enough_have_shared)


MIXING = {
    "reduce_mean": lambda x: x - layers.reduce_mean(x, dim=0, keep_dim=True),
    "softmax": lambda x: layers.softmax(x, axis=-2),
    "matmul": lambda x: layers.matmul(x, x, transpose_y=True),
    "transpose2": lambda x: layers.transpose(x, [1, 0]),
    "reshape2": lambda x: layers.reshape(x, [-1, 8]),
    "concat": lambda x: layers.concat([x, x], axis=0),
    "elementwise_add": lambda x: x + layers.fill_constant([2, 4], "float32", 1),
}


@pytest.mark.parametrize("op", MIXING)
def test_a_model_that_mixes_samples_is_never_batched(serve, tmp_path, op):
    def build():
        x = fluid.data("x", [None, 4])
        return [x], [MIXING[op](x)]

    output = serve(models.export(tmp_path / "model", build)).process.output
    assert f"requests are not batched, because its op {op} may mix samples" in output


def test_a_full_queue_answers_429(serve, tmp_path):
    server = serve(models.export(tmp_path / "model", slow), "--workers", 1, "--max-queue", 2, "--queue-seconds", 1000)
    connections = [occupy(server), server.connect(), server.connect()]
    for connection in connections[1:]:
        connection.request("POST", "/v2/models/m/infer", *binary_request(AT_ONCE))
    server.wait_until(lambda: server.metric("queued_requests") == 2)
    reply = server.infer(AT_ONCE)
    assert reply.status == 429 and reply.headers["Retry-After"] == "1" and "--max-queue" in reply.json["error"]
    assert server.call("/v2/health/live").status == 200


def test_a_long_wait_answers_503_and_a_drain_that_cannot_end_exits_1(serve, tmp_path):
    options = ["--workers", 1, "--queue-seconds", 0.05, "--drain-seconds", 1]
    server = serve(models.export(tmp_path / "model", slow), *options)
    with occupy(server).sock:
        assert server.infer(AT_ONCE).status == 503
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait() == 1 and "before all requests were answered" in server.process.output


def test_sigterm_refuses_new_connections_and_finishes_a_request_that_has_begun(serve, clicks):
    server = serve(clicks, "--drain-seconds", 1000)
    ids, offsets, dense = models.click_batch(0)
    body, headers = binary_request({"ids": ids, "ids.lod": offsets, "dense": dense})
    connection, probe = server.connect(), server.connect()
    assert server.call("/v2/health/ready", connection=probe).status == 200
    connection.request(
        "POST", "/v2/models/m/infer", body[:10], {**headers, "Content-Length": len(body), "Expect": "100-continue"}
    )
    assert b" 100 " in connection.sock.recv(20, socket.MSG_PEEK)
    server.process.send_signal(signal.SIGTERM)

    def is_refusing():
        with socket.socket() as other:
            return other.connect_ex(("127.0.0.1", server.port)) != 0

    server.wait_until(is_refusing)
    assert server.call("/v2/health/ready", connection=probe).status == 503
    connection.send(body[10:])
    response = connection.getresponse()
    assert response.status == 200 and response.headers["Connection"] == "close"
    assert models.executed_clicks(clicks, ids, offsets, dense)[0].tobytes() in response.read()
    assert server.process.wait() == 0
