"""A private network of namespaces around one bridge, whose links can be cut. It needs no privileges."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

from bench.engines import process_group

HUB = "10.77.0.1"
INSIDE = "FULMEN_BENCH_NAMESPACE"


def enter_namespace() -> None:
    """Starts this program again in a network namespace of its own, unless that has been done."""
    if os.environ.get(INSIDE) == str(os.getpid()):
        return
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        sys.exit(f"{', '.join(missing)} not found; install util-linux and iproute2")
    environment = os.environ | {INSIDE: str(os.getpid()), "no_grpc_proxy": HUB}
    os.execvpe("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.orig_argv[1:]], environment)


def ip(*commands: str, prefix: list[str] | None = None) -> None:
    subprocess.run([*(prefix or []), "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def make_hub() -> None:
    # A bridge without an address of its own borrows a port's, and loses it with that port.
    ip("link set lo up", "link add hub address 02:00:00:00:00:01 type bridge")
    ip(f"address add {HUB}/24 dev hub", "link set hub up")


class Host:
    """A namespace on the hub. A command that starts with `prefix` runs in it."""

    def __init__(self, stack: ExitStack, number: int) -> None:
        self.address, self.link = f"10.77.0.{10 + number}", f"link{number}"
        holder = stack.enter_context(process_group(["unshare", "--net", "sh", "-c", "echo; exec cat"]))
        assert holder.stdout and holder.stdout.readline(), "cannot make a network namespace"
        self.prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        ip(f"link add {self.link} type veth peer name wire netns {holder.pid}", f"link set {self.link} master hub up")
        ip("link set lo up", f"address add {self.address}/24 dev wire", "link set wire up", prefix=self.prefix)

    def set_cut(self, is_cut: bool) -> None:
        """Packets vanish, and neither end is told."""
        ip(f"link set {self.link} {'nomaster' if is_cut else 'master hub'}")

    def set_isolated(self, is_isolated: bool) -> None:
        """Isolated hosts reach the hub and all other hosts, but not each other."""
        ip(f"link set {self.link} type bridge_slave isolated {'on' if is_isolated else 'off'}")
