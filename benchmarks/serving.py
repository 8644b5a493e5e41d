"""Requests a second and latency of `oarlock serve`, on a CTR-DNN that takes 26 ids and 13 numbers a sample.

The server has one processor and one worker, and the clients have another. Each client sends its next request when it
has the answer to the last, over a connection that it keeps. The last column is the server's processor time.
"""

import argparse
import functools
import json
import os
import re
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from oarlock import fluid
from oarlock._launch.local import reserve_port

SLOTS, NUMBERS, IDS = 26, 13, 1_000_000
PROTOCOLS = ("binary", "json", "paddle", "grpc")
Feed = dict[str, np.ndarray]


def save_model(folder: str) -> None:
    ids, dense = fluid.data("ids", [None, SLOTS], "int64"), fluid.data("dense", [None, NUMBERS])
    hidden = fluid.layers.concat([fluid.layers.flatten(fluid.embedding(ids, [IDS, 10])), dense], axis=1)
    for _ in range(3):
        hidden = fluid.layers.fc(hidden, 400, act="relu")
    chances = fluid.layers.fc(hidden, 2, act="softmax")
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model(folder, ["ids", "dense"], [chances], executor)


def heads(feed: Feed) -> list[dict]:
    return [
        {"name": name, "shape": array.shape, "datatype": "INT64" if array.dtype == "int64" else "FP32"}
        for name, array in feed.items()
    ]


def http_request(protocol: str, feed: Feed) -> bytes:
    path, headers, pairs = "/v2/models/m/infer", "", list(zip(heads(feed), feed.values()))
    if protocol == "paddle":
        path = "/m/prediction"
        body = json.dumps(
            {"feed": [dict(zip(feed, row)) for row in zip(*(a.tolist() for a in feed.values()))]}
        ).encode()
    elif protocol == "json":
        body = json.dumps({"inputs": [{**head, "data": array.ravel().tolist()} for head, array in pairs]}).encode()
    else:
        inputs = [{**head, "parameters": {"binary_data_size": array.nbytes}} for head, array in pairs]
        body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        headers = f"Inference-Header-Content-Length: {len(body)}\r\n"
        body += b"".join(array.tobytes() for array in feed.values())
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


def drive_http(port: int, requests: list[bytes], clients: int, seconds: float) -> list[float]:
    """Plain sockets on one thread: an HTTP library would cost more than the server does."""
    latencies: list[float] = []
    end = time.perf_counter() + seconds
    with selectors.DefaultSelector() as selector:
        for number in range(clients):
            connection = socket.create_connection(("127.0.0.1", port))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(connection, selectors.EVENT_READ, [time.perf_counter(), b"", connection])
            connection.sendall(requests[number % len(requests)])
        while selector.get_map():
            for key, _ in selector.select(60) or sys.exit("the server does not answer"):
                start, earlier, connection = key.data
                key.data[1] = reply = earlier + (connection.recv(1 << 20) or sys.exit("the server hung up"))
                head, whole, body = reply.partition(b"\r\n\r\n")
                if not whole or len(body) < int(re.findall(rb"\nContent-Length: (\d+)", head)[0]):
                    continue
                if not head.startswith(b"HTTP/1.1 200"):
                    sys.exit(f"the server answered {reply!r}")
                latencies.append((now := time.perf_counter()) - start)
                if now < end:
                    key.data[:2] = now, b""
                    connection.sendall(requests[len(latencies) % len(requests)])
                else:
                    selector.unregister(connection)
                    connection.close()
    return latencies


def drive_grpc(port: int, feeds: list[Feed], clients: int, seconds: float) -> list[float]:
    import grpc
    from tritonclient.grpc.service_pb2 import ModelInferRequest

    contents = [(heads(feed), [array.tobytes() for array in feed.values()]) for feed in feeds]
    requests = [
        ModelInferRequest(model_name="m", inputs=a, raw_input_contents=b).SerializeToString() for a, b in contents
    ]
    latencies: list[float] = []
    end = time.perf_counter() + seconds

    def ask() -> None:
        while (start := time.perf_counter()) < end:
            call(requests[len(latencies) % len(requests)], timeout=60)
            latencies.append(time.perf_counter() - start)

    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel, ThreadPoolExecutor(clients) as pool:
        call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        for asking in [pool.submit(ask) for _ in range(clients)]:
            asking.result()
    return latencies


def processor_seconds(pid: int) -> float:
    stat = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK")


def measure(pid: int, ports: list[int], protocol: str, samples: int, clients: int, seconds: float) -> str:
    random = np.random.default_rng(0)
    feeds = [
        {"ids": random.integers(IDS, size=(samples, SLOTS)), "dense": random.random((samples, NUMBERS), "float32")}
        for _ in range(max(50, 5000 // samples))
    ]
    if protocol == "grpc":
        drive = functools.partial(drive_grpc, ports[1], feeds, clients)
    else:
        drive = functools.partial(drive_http, ports[0], [http_request(protocol, feed) for feed in feeds], clients)
    drive(seconds / 10)
    used, latencies = -processor_seconds(pid), drive(seconds)
    used += processor_seconds(pid)
    median, p99 = np.percentile(latencies, [50, 99]) * 1000
    figures = f"{len(latencies) / seconds:,.0f} | {median:.2f} | {p99:.2f} | {used / len(latencies) * 1e6:,.0f}"
    return f"| {protocol} | {samples} | {clients} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=PROTOCOLS, help="grpc needs tritonclient")
    parser.add_argument("--seconds", type=float, default=3, help="for each row")
    parser.add_argument("--max-batch", default="256", help="the server's option; 1 shows what batching gains")
    arguments = parser.parse_args()
    processors = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder, reserve_port("127.0.0.1") as one, reserve_port("127.0.0.1") as two:
        save_model(folder)
        ports = [one.getsockname()[1], two.getsockname()[1]]
        command = [str(Path(sys.executable).with_name("oarlock")), "serve", folder, "--name=m", "--workers=1"]
        command += [f"--port={ports[0]}", f"--grpc-port={ports[1]}", f"--max-batch={arguments.max_batch}"]
        os.sched_setaffinity(0, processors[-1:])
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            os.sched_setaffinity(0, processors[:1])
            try:
                if not any("serving '" in line for line in server.stderr or ()):
                    sys.exit(f"this failed: {' '.join(command)}")
                print("| Protocol | Samples | Clients | Requests/s | Median, ms | p99, ms | Server µs a request |")
                print("| --- | --: | --: | --: | --: | --: | --: |")
                for protocol in arguments.protocols:
                    for samples, clients in (1, 1), (1, 32), (256, 1):
                        print(measure(server.pid, ports, protocol, samples, clients, arguments.seconds), flush=True)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
