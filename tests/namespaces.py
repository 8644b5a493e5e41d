"""Hosts for tests: network namespaces that a test makes itself, with no way out. They need no privileges."""

import shutil
import subprocess
import time

import pytest

from cluster import DEADLINE

# `cat` holds the namespaces open. It is the first process of a process namespace, so all in there end with it.
_HOLD = ["sh", "-c", "ip link set lo up && echo ready && exec cat"]
_ISOLATE = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]


class Host:
    """A machine with only a loopback interface and processes of its own. It sees this machine's files."""

    def __init__(self, processes):
        for tool in ("unshare", "nsenter", "ip", "ss", "ps"):
            if not shutil.which(tool):
                pytest.skip(f"needs `{tool}`")
        probe = subprocess.run([*_ISOLATE, "true"], capture_output=True, text=True)
        if probe.returncode:
            pytest.skip(f"this system does not let tests make namespaces: {probe.stderr.strip()}")
        self._processes = processes
        self._holder = processes.start([*_ISOLATE, *_HOLD], name="host")
        self._holder.wait_for("ready")

    def stop(self):
        """Ends every process on this host, and waits until they are gone."""
        self._holder.close_input()
        self._holder.wait()

    def await_idle(self):
        """Waits until nothing runs and nothing listens on this host."""
        deadline = time.monotonic() + DEADLINE
        while True:
            # Orphans that have ended stay as zombies, since `cat` reaps nobody.
            listed = self.run("ps", "-e", "-o", "stat=,comm=").output.splitlines()
            left = [line for line in listed if line[0] != "Z" and line.split()[1] not in ("cat", "ps")]
            if not (left := left + self.run("ss", "--no-header", "--listening", "--tcp").output.splitlines()):
                return
            assert time.monotonic() < deadline, f"left behind: {left}"
            time.sleep(0.5)

    def command(self, *argv):
        """A command line that runs `argv` on this host, in the test's folder."""
        namespaces = f"/proc/{self._holder.pid}/ns"
        enter = [f"--user={namespaces}/user", f"--net={namespaces}/net", f"--mount={namespaces}/mnt"]
        enter += [f"--pid={namespaces}/pid_for_children", "--preserve-credentials"]
        return ["nsenter", *enter, "env", "-C", self._processes.folder, *argv]

    def start(self, *argv, **options):
        return self._processes.start(self.command(*argv), **options)

    def run(self, *argv, **options):
        return self._processes.run(self.command(*argv), **options)


class Network(Host):
    """A switch, with guests 10.0.0.1, 10.0.0.2 and so on. Each guest has an empty folder `disk` of its own."""

    def __init__(self, processes, guests):
        super().__init__(processes)
        (processes.folder / "disk").mkdir()
        self.addresses = [f"10.0.0.{guest + 1}" for guest in range(guests)]
        steps = ["mount -t tmpfs none /run", "ip link add switch up type bridge"]
        for guest, address in enumerate(self.addresses):
            steps += [
                f"ip netns add guest{guest}",
                f"ip link add port{guest} up master switch type veth peer name eth0 netns guest{guest}",
                f"ip -n guest{guest} address add {address}/24 dev eth0",
                f"ip -n guest{guest} link set eth0 up",
                f"ip -n guest{guest} link set lo up",
            ]
        self.run("sh", "-ec", "\n".join(steps))

    def start_on(self, guest, *argv, **options):
        # `ip netns exec` makes a mount namespace too, so nobody else sees this mount.
        own_disk = ["sh", "-c", 'mount -t tmpfs none disk && exec "$@"', "sh"]
        return self.start("ip", "netns", "exec", f"guest{guest}", *own_disk, *argv, **options)

    def set_cable(self, guest, plugged):
        self.run("ip", "link", "set", f"port{guest}", "up" if plugged else "down")
