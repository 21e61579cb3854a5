"""A `fulmen serve` that belongs to this process."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterable, Mapping


class Server:
    """Listens on a free loopback port. Its token keeps the host's other users out.

    `url` is for Spark Connect clients, and holds the token. `console_url` is that of the web console, which asks for
    `token`; it is None if `spark.ui.enabled` is false.
    """

    def __init__(self, executors: int, settings: Mapping[str, str], tables: str | os.PathLike[str] | None) -> None:
        self.token = secrets.token_hex(32)
        self._is_stopping = False
        # Python functions can import the modules beside the script.
        modules = os.pathsep.join(filter(None, [os.path.abspath(sys.path[0]), os.environ.get("PYTHONPATH")]))
        settings = {"spark.executorEnv.PYTHONPATH": modules, **settings}
        # Other users can see arguments, but not the environment.
        environment = {
            "PYSPARK_PYTHON": sys.executable,
            **os.environ,
            "SPARK_CONNECT_AUTHENTICATE_TOKEN": self.token,
            "FULMEN_CONF": json.dumps([f"{key}={value}" for key, value in settings.items()]),
        }
        options = [f"--executors={executors}", *([] if tables is None else [f"--tables={os.fspath(tables)}"])]
        self._process = subprocess.Popen(
            [_program(), "serve", "--port=0", "--exit-with-stdin", *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            errors="replace",
            # Ctrl-C in a shell or a notebook is meant for the query.
            start_new_session=True,
        )
        self.pid = self._process.pid
        lines: Iterable[str] = self._process.stdout or []
        try:
            port, output = _wait_until_ready(lines)
        except BaseException:
            self.stop()
            raise
        self.url = f"sc://localhost:{port}/;token={self.token}"
        self.console_url: str | None = next(iter(re.findall(r"^Console at (\S+)", output, re.MULTILINE)), None)
        sys.stderr.writelines(line for line in output.splitlines(keepends=True) if line.startswith("warning: "))
        threading.Thread(target=self._pass_on, args=[lines], daemon=True).start()

    def _pass_on(self, lines: Iterable[str]) -> None:
        """Logs, and what Python functions print, reach a notebook only through `sys.stderr`."""
        for line in lines:
            if not line.startswith("Joined as executor") and not (self._is_stopping and " WARN " in line):
                sys.stderr.write(line)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        """Returns when the server and its executors have ended."""
        self._is_stopping = True
        self._process.terminate()
        self._process.wait()
        if self._process.stdin:
            self._process.stdin.close()


def _program() -> str:
    """The one that was installed with this package, even if its environment is not active."""
    schemes = [sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")]
    folders = [*(sysconfig.get_path("scripts", scheme) for scheme in schemes), *os.get_exec_path()]
    if program := shutil.which("fulmen", path=os.pathsep.join(folders)):
        return program
    raise FileNotFoundError("the fulmen program is neither in this Python's scripts folder nor on PATH")


def _wait_until_ready(lines: Iterable[str]) -> tuple[str, str]:
    """The server's port, and what it printed before that."""
    output = ""
    for line in lines:
        if listening := re.match(r"Listening on sc://[^:]+:(\d+)", line):
            return listening[1], output
        output += line
    raise RuntimeError(f"Fulmen did not start: {output.strip()}")
