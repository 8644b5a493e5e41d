"""Who may reach a server, and what it shows of itself."""

import shutil
import socket
import urllib.error
import urllib.request

import pytest

from distributed.small_job import source

PAUSED = source("""
    executor = distribute(network()[1], mode="async")
    train(executor, range(3))
    print("paused")
    input()
""")


def make_certificates(processes, folder):
    """An authority, and a certificate for 127.0.0.1 from it. Returns the variables that name them."""
    folder.mkdir()
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    processes.run([*request, "-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca.pem"], cwd=folder)
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
    processes.run([*request, *signed, "-subj", "/CN=job", "-keyout", "job.key", "-out", "job.pem"], cwd=folder)
    return {
        "OARLOCK_TLS_CA": folder / "ca.pem",
        "OARLOCK_TLS_CERT": folder / "job.pem",
        "OARLOCK_TLS_KEY": folder / "job.key",
    }


@pytest.mark.skipif(shutil.which("openssl") is None, reason="needs openssl to make certificates")
def test_mutual_tls_admits_only_certificates_of_the_jobs_authority(cluster, processes, tmp_path):
    ours, theirs = (make_certificates(processes, tmp_path / name) for name in ("ours", "theirs"))
    job = cluster(PAUSED, servers=1, trainers=1, native=True, env=ours)
    job.trainers[0].wait_for("paused")
    status = ["oarlock", "status", job.endpoints[0]]
    assert "updates" in processes.run(status, env=ours).output
    for env in ({}, {**theirs, "OARLOCK_TLS_CA": ours["OARLOCK_TLS_CA"]}):
        refused = processes.run(status, env=env, check=False)
        assert refused.status == 1 and "cannot get the status" in refused.output
    half = processes.run(status, env={"OARLOCK_TLS_CA": ours["OARLOCK_TLS_CA"]}, check=False)
    assert "needs all of" in half.output
    job.trainers[0].write_line()
    job.wait()


def test_status_metrics_and_health(cluster, processes):
    token = {"OARLOCK_JOB_TOKEN": "sécret"}
    job = cluster(PAUSED, servers=1, trainers=1, native=True, env=token)
    job.trainers[0].wait_for("paused")
    endpoint = job.endpoints[0]
    with socket.socket() as other:  # The port would be taken here too, if the server listened on every address.
        other.bind(("127.0.0.2", int(endpoint.split(":")[1])))

    assert ["updates", "3"] in map(
        str.split, processes.run(["oarlock", "status", endpoint], env=token).output.split("\n")
    )
    assert "the job token is wrong" in processes.run(["oarlock", "status", endpoint], check=False).output

    exporter = processes.start(["oarlock", "status", endpoint, "--listen", "127.0.0.1:0"], env=token)
    url = exporter.wait_for(r"serving (\S+)")[1]
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    metrics = fetch(url).read().decode()
    for line in ("oarlock_updates_total 3", "oarlock_trainers_present 1", 'oarlock_staleness_updates_bucket{le="1"} 3'):
        assert line + "\n" in metrics

    # Another gRPC asks, in a process of its own, since it does not survive a fork. The bytes say SERVING.
    probe = f"""
        import grpc
        channel = grpc.insecure_channel({endpoint!r}, [("grpc.enable_http_proxy", 0)])
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=200) == b"\\x08\\x01"
    """
    processes.run(["python", processes.script(probe)])

    job.trainers[0].write_line()
    job.wait()
    with pytest.raises(urllib.error.HTTPError, match="503"):
        fetch(url)
