"""An S3 server on loopback, behind a proxy that counts requests, injects faults and also speaks for Cloud Storage."""

import http.client
import logging
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

from moto.server import ThreadedMotoServer

ACCESS_KEY = "AKIAFULMENTESTKEY"
SECRET_KEY = "fulmen-test-secret"
# Moto checks no signature, but takes a request without one for a stranger's.
AUTHORIZATION = f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/20240101/us-east-1/s3/aws4_request, Signature=0"


class ObjectStore:
    """`requests` holds each request's method and path. `fault(method, path)` may return a status to fail it with."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.requests = []
        self.fault = lambda method, path: None
        self._moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self._moto.start()
        self._proxy = _Proxy(("127.0.0.1", 0), _Handler)
        self._proxy.store = self
        threading.Thread(target=self._proxy.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{self._proxy.server_port}"
        # With these, the clients never ask a cloud's metadata service for credentials.
        self.conf = {
            "spark.hadoop.fs.s3a.endpoint": url,
            "spark.hadoop.fs.s3a.access.key": ACCESS_KEY,
            "spark.hadoop.fs.s3a.secret.key": SECRET_KEY,
            "spark.hadoop.fs.gs.storage.root.url": url,
            "spark.hadoop.fs.gs.auth.type": "UNAUTHENTICATED",
        }

    def send(self, method, path, body=b"", headers=None):
        """Goes straight to the server."""
        connection = http.client.HTTPConnection(*self._moto.get_host_and_port())
        connection.request(method, path, body, (headers or {}) | {"authorization": AUTHORIZATION})
        response = connection.getresponse()
        content = response.read()
        connection.close()
        return response, content

    def keys(self, bucket):
        listing = self.send("GET", f"/{bucket}?list-type=2")[1].decode()
        return [part.split("</Key>")[0] for part in listing.split("<Key>")[1:]]

    def stop(self):
        self._proxy.shutdown()
        self._moto.stop()


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Clients get killed in the middle of requests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        store = self.server.store
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {key.lower(): value for key, value in self.headers.items() if key.lower() != "host"}
        assert "x-amz-copy-source" not in headers and "x-goog-copy-source" not in headers
        # Cloud Storage's client escapes every symbol in a path, and has its own header for "create".
        path, mark, query = self.path.partition("?")
        path = path.replace("%2F", "/").replace("%2D", "-") + mark + query
        if headers.pop("x-goog-if-generation-match", None) == "0":
            headers["if-none-match"] = "*"
        store.requests.append((self.command, unquote(path)))
        if status := store.fault(self.command, unquote(path)):
            content = f"<Error><Code>Injected</Code><Request>{self.headers}</Request></Error>".encode()
            reply = {"content-length": len(content)}
        else:
            response, content = store.send(self.command, path, body, headers)
            status, reply = response.status, {key.lower(): value for key, value in response.getheaders()}
        self.send_response_only(status)
        for key, value in reply.items():
            if key != "connection":
                self.send_header(key, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay
