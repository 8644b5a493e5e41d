"""`oarlock launch`."""

import sys
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path

import click

from oarlock._cli.run import python_command
from oarlock._launch.job import Job, Machines
from oarlock._launch.local import LocalMachine
from oarlock._launch.supervisor import supervise


@click.command("launch", context_settings={"allow_interspersed_args": False, "show_default": True})
@click.option("--servers", type=click.IntRange(1, 1024), default=1, help="How many parameter servers to start.")
@click.option("--trainers", type=click.IntRange(1, 1024), default=1, help="How many trainers to start.")
@click.option(
    "--log-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also write each process's output to serverlog.N or workerlog.N in this folder.",
)
@click.option("--max-restarts", type=click.IntRange(0), default=0, help="How many failures to recover from.")
@click.option(
    "--grace",
    type=click.FloatRange(0, 86400),
    default=Job.grace,
    metavar="SECONDS",
    help="How long trainers may take to end after SIGTERM, and servers after the last trainer.",
)
@click.option("--ray", "on_ray", is_flag=True, help="Place the processes on a running Ray cluster (see RAY_ADDRESS).")
@click.option("--ray-cpus", type=click.FloatRange(0), help="The CPUs that Ray sets aside for each.  [default: 1]")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT names a module, as with `python -m`.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def command(
    servers: int,
    trainers: int,
    log_dir: Path | None,
    max_restarts: int,
    grace: float,
    on_ray: bool,
    ray_cpus: float | None,
    is_module: bool,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run a fleet script once for each server and each trainer, on free ports, and watch over them.

    The exit status is 0 only if the job ran to its end. No process outlives the launcher.
    """
    job = Job(python_command(script, is_module, arguments), servers, trainers, log_dir, max_restarts, grace)
    if ray_cpus is not None and not on_ray:
        raise click.UsageError("--ray-cpus needs --ray.")
    with _ray_cluster(1 if ray_cpus is None else ray_cpus) if on_ray else LocalMachine() as machines:
        sys.exit(supervise(job, machines))


def _ray_cluster(cpus: float) -> AbstractContextManager[Machines]:
    if not find_spec("ray"):
        raise click.ClickException("--ray needs Ray: pip install 'oarlock[ray]'")
    from oarlock._launch.ray_cluster import RayCluster

    return RayCluster(cpus)
