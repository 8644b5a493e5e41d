"""`oarlock status`."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import click

from oarlock import _core
from oarlock.errors import Error


def _summary(metrics: str) -> str:
    samples = (line.removeprefix("oarlock_").split() for line in metrics.splitlines() if not line.startswith("#"))
    values = {name: float(value) for name, value in samples if "{" not in name}
    lines = {}
    for name, value in values.items():
        if name.endswith("_sum"):
            if count := values[name.removesuffix("_sum") + "_count"]:
                lines[f"mean {name.removesuffix('_sum')}"] = f"{value / count:.3g}"
        elif not name.endswith("_count"):
            lines[name.removesuffix("_total")] = f"{value:,.0f}"
    return "\n".join(f"{name.replace('_', ' '):24}{value:>16}" for name, value in lines.items())


def _export(endpoint: str, address: str) -> None:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter(f"{address!r} is not HOST:PORT.", param_hint="--listen")

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            try:
                status, text = (
                    (200, _core.server_status(endpoint)) if self.path == "/metrics" else (404, "see /metrics")
                )
            except Error as error:
                status, text = 503, str(error)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.end_headers()
            self.wfile.write(text.encode())

    with ThreadingHTTPServer((host, int(port)), Handler) as server:
        click.echo(f"serving http://{host}:{server.server_port}/metrics")
        server.serve_forever()


@click.command("status")
@click.argument("endpoint", metavar="HOST:PORT")
@click.option("--prometheus", is_flag=True, help="Print the metrics in Prometheus's text format.")
@click.option("--listen", metavar="HOST:PORT", help="Stay, and offer them to anyone at http://HOST:PORT/metrics.")
def command(endpoint: str, prometheus: bool, listen: str | None) -> None:
    """Show what a running server has done. It takes the job's token and certificates from the environment."""
    if listen:
        return _export(endpoint, listen)
    metrics = _core.server_status(endpoint)
    return click.echo(metrics.rstrip() if prometheus else _summary(metrics))
