"""Runs a compose file without Docker: each container is a process with its own network, mount and host name namespace.

It must itself be in a network namespace, in which it is root. The host's programs stand in for the images'.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

from conftest import BIN, DEADLINE, eventually

# The container's volumes go into an empty folder that covers this one.
MOUNTS = "/srv"


def read_compose(path, **variables):
    """The file as Docker Compose understands it."""
    command = ["docker-compose", "--file", path, "--profile", "*", "config", "--format", "json"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))


def read_stages(dockerfile):
    """By stage, its instructions, after those of the stage that it starts from."""
    stages = {}
    for line in dockerfile.read_text().replace("\\\n", "").splitlines():
        if start := re.fullmatch(r"FROM (\S+) AS (\S+)", line):
            stages[start[2]] = current = list(stages.get(start[1], []))
        elif line and not line.startswith("#"):
            current.append(tuple(line.split(maxsplit=1)))
    return stages


def image_of(model, service):
    """The instructions that make the service's image, which exactly one service must build."""
    alike = [each for each in model["services"].values() if each["image"] == service["image"]]
    (build,) = [each["build"] for each in alike if "build" in each]
    return read_stages(Path(build["context"], build["dockerfile"]))[build["target"]]


def ip(*commands, within=()):
    subprocess.run([*within, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Container:
    def __init__(self, stack, name):
        self.service = service = stack.model["services"][name]
        stage = image_of(stack.model, service)
        image = dict(stage)
        self.number = len(stack.containers) + 1
        self.folder = stack.folder / f"{name}-{self.number}"
        self.folder.mkdir()
        self.log = self.folder / "log"
        self.process = None

        made = " ".join(text for _, text in stage if "install --directory" in text).split()
        setup = [f"hostname {self.folder.name}", f"mount --bind {stack.folder}/hosts /etc/hosts", "ip link set lo up"]
        setup += [f"mount -t tmpfs none {MOUNTS}", *(f"mkdir {path}" for path in made if path.startswith(MOUNTS))]
        for volume in service.get("volumes", []):
            source = stack.folder / "volumes" / volume["source"]
            source.mkdir(parents=True, exist_ok=True)
            mode = "ro" if volume.get("read_only") else "rw"
            setup.append(shlex.join(["mount", "--bind", "-o", mode, str(source), volume["target"]]))
        # This process only holds the namespaces, until its input closes.
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "sh", "-ec", "\n".join([*setup, "echo ready", "exec cat"])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"ready\n"
        enter = ["nsenter", f"--target={self._holder.pid}", "--net", "--mount", "--uts"]
        for network in service.get("networks", {}):
            outer, address = f"{network}{self.number}", stack.address(network, self.number)
            inner = f"name eth-{network} netns {self._holder.pid}"
            ip(f"link add name {outer} up master br-{network} type veth peer {inner}")
            ip(f"address add {address}/24 dev eth-{network}", f"link set dev eth-{network} up", within=enter)
            with open(stack.folder / "hosts", "a") as hosts:
                print(address, name, file=hosts)

        user = service.get("user", image["USER"])
        directory = service.get("working_dir", image.get("WORKDIR", "/"))
        self._enter = [*enter, "unshare", f"--map-user={user}", f"--map-group={user}", f"--wd={directory}"]
        path = os.pathsep.join([str(BIN), os.path.dirname(sys.executable), os.environ["PATH"]])
        self._environment = {"PATH": path, "TMPDIR": str(self.folder), **service.get("environment", {})}

    def start(self):
        command = [*self._enter, *(self.service.get("entrypoint") or []), *self.service["command"]]
        with open(self.log, "a") as log:
            self.process = subprocess.Popen(
                command, env=self._environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def execute(self, *command):
        options = {"env": self._environment, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run([*self._enter, *command], timeout=DEADLINE, check=False, **options)

    def wait_until(self, condition):
        if condition == "service_completed_successfully":
            assert self.process.wait(DEADLINE) == 0, self.log.read_text()
            return
        assert (condition, self.service["healthcheck"]["test"][0]) == ("service_healthy", "CMD")

        def is_healthy():
            assert self.process.poll() is None, self.log.read_text()
            return self.execute(*self.service["healthcheck"]["test"][1:]).returncode == 0

        eventually(is_healthy)

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(DEADLINE)

    def remove(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self._holder.communicate()


class Stack:
    def __init__(self, model, folder):
        self.model, self.folder = model, folder
        self.containers = []
        (folder / "hosts").write_text("127.0.0.1 localhost\n")
        ip(*(f"link add name br-{network} up type bridge" for network in model["networks"]))

    def address(self, network, number):
        return f"10.77.{list(self.model['networks']).index(network)}.{number}"

    def of(self, name):
        return [container for container in self.containers if container.service is self.model["services"][name]]

    def create(self, name):
        self.containers.append(Container(self, name))
        return self.containers[-1]

    def up(self):
        """As `docker compose up --wait`."""
        services = {name: service for name, service in self.model["services"].items() if "profiles" not in service}
        needs = {name: service.get("depends_on", {}) for name, service in services.items()}
        for name in TopologicalSorter(needs).static_order():
            for other, need in needs[name].items():
                for container in self.of(other):
                    container.wait_until(need["condition"])
            replicas = services[name].get("deploy", {}).get("replicas", 1)
            for container in self.of(name) or [self.create(name) for _ in range(replicas)]:
                container.start()
        for container in self.containers:
            if "healthcheck" in container.service:
                container.wait_until("service_healthy")

    def stop(self):
        for container in reversed(self.containers):
            container.stop()

    def remove(self):
        for container in reversed(self.containers):
            container.remove()
        ip(*(f"link delete dev br-{network}" for network in self.model["networks"]))
