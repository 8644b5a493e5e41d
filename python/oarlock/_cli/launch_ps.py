"""`python -m paddle.distributed.launch_ps`: the launcher, behind PaddlePaddle's options."""

import sys
from pathlib import Path

import click

from oarlock._cli.run import python_command
from oarlock._launch.job import Job
from oarlock._launch.local import LocalMachine
from oarlock._launch.supervisor import supervise

__all__ = ["main"]


@click.command(context_settings={"allow_interspersed_args": False, "show_default": True})
@click.option("--worker_num", type=click.IntRange(1, 1024), default=2, help="How many trainers to start.")
@click.option("--server_num", type=click.IntRange(1, 1024), help="How many servers to start.  [default: 2]")
@click.option("--endpoints", default="", help="The servers' host:port, with commas between.")
@click.option("--start_port", type=click.IntRange(1, 65535), help="The first server's port.  [default: free ports]")
@click.option("--log_dir", type=click.Path(file_okay=False, path_type=Path), default="logs")
@click.option("--node_ip", default="127.0.0.1", hidden=True)
@click.option("--cluster_node_ips", default="127.0.0.1", hidden=True)
@click.option("--print_config", hidden=True, expose_value=False)
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def main(
    worker_num: int,
    server_num: int | None,
    endpoints: str,
    start_port: int | None,
    log_dir: Path,
    node_ip: str,
    cluster_node_ips: str,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run a fleet script on a cluster on this machine, as `oarlock launch` does."""
    if {node_ip, cluster_node_ips} != {"127.0.0.1"}:
        raise click.UsageError(
            "launch_ps starts a job on this machine alone; docs/launching.md shows how to use several."
        )
    listed = endpoints.split(",") if endpoints else None
    if listed and server_num not in (None, len(listed)):
        raise click.UsageError(f"--server_num is {server_num}, but --endpoints lists {len(listed)}.")
    servers = len(listed) if listed else server_num or 2
    if start_port and not listed:
        listed = [f"127.0.0.1:{start_port + rank}" for rank in range(servers)]
    job = Job(python_command(script, False, arguments), servers, worker_num, log_dir)
    try:
        with LocalMachine(listed) as machine:
            sys.exit(supervise(job, machine))
    except OSError as error:
        raise click.ClickException(str(error)) from error
