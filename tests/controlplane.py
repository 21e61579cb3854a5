"""A real control plane with Google's Python clients, and a real etcd."""

import json
import os
import socket
import ssl
import subprocess
import tempfile
import urllib.error
import urllib.request
from functools import cached_property
from pathlib import Path

# Google's libraries would otherwise ask a cloud's metadata server who they are.
os.environ["NO_GCE_CHECK"] = "true"

import grpc
from conftest import DEADLINE, Process, eventually
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from google.auth.credentials import AnonymousCredentials
from google.cloud import dataproc_v1


class ControlPlane(Process):
    """`fulmen-controlplane` on free ports, in a folder of its own unless `args` say otherwise.

    `grpc` is HOST:PORT and `http` a URL. `clusters`, `jobs` and so on are Google's clients over gRPC, without a token.
    """

    def __init__(self, *args, env=None):
        self._folder = tempfile.TemporaryDirectory()
        given = dict(zip(args, args[1:], strict=False))
        defaults = {"--grpc-port": 0, "--http-port": 0, "--data-dir": self._folder.name}
        args = [*args, *(f"{flag}={value}" for flag, value in defaults.items() if flag not in given)]
        super().__init__("fulmen-controlplane", *args, env=env)
        self.data_dir = Path((defaults | given)["--data-dir"])
        trusted = Path(given["--certs"]) / "ca.pem" if "--certs" in given else given.get("--tls-cert")
        self._tls = trusted and ssl.create_default_context(cafile=trusted)
        try:
            self.grpc = self.wait_for(r"Dataproc gRPC on (\S+)")[1]
            self.http = self.wait_for(r"Dataproc REST on (\S+)")[1]
        except BaseException:
            self.process.kill()
            raise

    def client(self, kind, transport="grpc"):
        if transport == "rest":
            return kind(
                transport="rest", credentials=AnonymousCredentials(), client_options={"api_endpoint": self.http}
            )
        return kind(transport=kind.get_transport_class("grpc")(channel=grpc.insecure_channel(self.grpc)))

    clusters = cached_property(lambda self: self.client(dataproc_v1.ClusterControllerClient))
    jobs = cached_property(lambda self: self.client(dataproc_v1.JobControllerClient))
    batches = cached_property(lambda self: self.client(dataproc_v1.BatchControllerClient))
    sessions = cached_property(lambda self: self.client(dataproc_v1.SessionControllerClient))
    templates = cached_property(lambda self: self.client(dataproc_v1.SessionTemplateControllerClient))

    def send(self, method, path, data=None, headers=None):
        """The status, headers and bytes of the answer."""
        request = urllib.request.Request(self.http + path, data, headers or {}, method=method)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        )
        try:
            response = opener.open(request, timeout=DEADLINE)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.headers, response.read()

    def rest(self, method, path, body=None, token=None):
        """The JSON of the answer, which has an `error` if the request was refused."""
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        return json.loads(self.send(method, path, None if body is None else json.dumps(body).encode(), headers)[2])

    def stop(self):
        super().stop()
        self._folder.cleanup()


def service_account(folder, name, token_uri):
    """Writes a new key as `account.json`, which it returns, and its public half as `account.pub`."""
    key = rsa.generate_private_key(65537, 2048)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    account = {"type": "service_account", "client_email": name, "private_key": private, "token_uri": token_uri}
    (folder / "account.pub").write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    (folder / "account.json").write_text(json.dumps(account))
    return folder / "account.json"


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class Etcd:
    """One member, at `url`."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.url, peer = (f"http://127.0.0.1:{port}" for port in free_ports(2))
        flags = {
            "data-dir": f"{self._folder.name}/data",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "heartbeat-interval": 20,
            "election-timeout": 200,
        }
        command = ["etcd", *(f"--{flag}={value}" for flag, value in flags.items())]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        eventually(self._is_healthy)

    def _is_healthy(self):
        assert self.process.poll() is None, "etcd has ended"
        try:
            with urllib.request.urlopen(f"{self.url}/health", timeout=DEADLINE) as response:
                return json.load(response)["health"] == "true"
        except OSError:
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()
