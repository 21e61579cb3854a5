"""A worker process: `python fulmen_worker FOLDER MEMORY_LIMIT`. It serves the engine until the socket closes."""

import fcntl
import json
import os
import resource
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Users' modules may have the same names as ours, so ours are only reachable through the package.
PACKAGE = Path(__file__).parent
sys.path[0] = str(PACKAGE.parent)

from fulmen_worker.channel import Channel  # noqa: E402

KEPT_FUNCTIONS = 64


def place_artifacts(folder: Path) -> None:
    """Gives functions the session's files in their working directory, and its Python files on their path."""
    artifacts, work = folder / "artifacts", folder / "work"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not work.exists():
            draft = folder / "draft"
            draft.mkdir(exist_ok=True)
            for kind in ("pyfiles", "files"):
                if (artifacts / kind).exists():
                    shutil.copytree(artifacts / kind, draft, dirs_exist_ok=True)
            for archive in artifacts.glob("archives/*"):
                name, _, alias = archive.name.partition("#")
                unpack(archive, name, draft / (alias or name))
            if node_files := os.environ.get("FULMEN_NODE_FILES"):
                for path in Path(node_files).iterdir():
                    if not (draft / path.name).exists():
                        (draft / path.name).symlink_to(path)
            draft.rename(work)
    os.chdir(work)
    packages = [path for path in sorted(artifacts.glob("pyfiles/*")) if path.suffix in (".zip", ".egg", ".jar")]
    sys.path[1:1] = map(str, [work, *packages])
    # SparkFiles is part of pyspark, but not of pyspark-client.
    import pyspark

    if spark_files := getattr(pyspark, "SparkFiles", None):
        spark_files._root_directory, spark_files._is_running_on_worker = str(work), True


def unpack(archive: Path, name: str, target: Path) -> None:
    if name.endswith((".zip", ".jar")):
        shutil.unpack_archive(archive, target, "zip")
    else:
        shutil.unpack_archive(archive, target, "tar", filter="tar")


def exit_with_parent(parent: int) -> None:
    """A busy function would not notice that the engine has been killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


class Server:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.calls: dict[int, Any] = {}

    def serve(self, request: dict[str, Any]) -> None:
        import pyarrow as pa

        from fulmen_worker import functions, tables
        from fulmen_worker.call import Call, enter_partition

        if request["id"] not in self.calls:
            self.channel.send(b"F")
            self.calls[request["id"]] = Call(*(self.channel.receive()[1] for _ in range(3)))
            if len(self.calls) > KEPT_FUNCTIONS:
                del self.calls[next(iter(self.calls))]
        call = self.calls[request["id"]]
        enter_partition(request["partition"])
        if "is_constant" in request:
            answer = tables.analyze(call, next(self.inputs()), request["is_constant"])
            return self.channel.send(b"D", json.dumps(answer).encode())
        run = tables.run if call.shape == "Table" else functions.RUNNERS[call.shape]
        for batch in run(call, self.inputs()):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            self.channel.send(b"B", memoryview(sink.getvalue()))
        sys.stdout.flush()
        self.channel.send(b"D")

    def inputs(self) -> Iterator[Any]:
        import pyarrow as pa

        while True:
            self.channel.send(b"N")
            tag, payload = self.channel.receive()
            if tag == b"E":
                return
            yield pa.ipc.open_stream(payload).read_next_batch()


def describe(error: BaseException) -> str:
    """The traceback, without this package's frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(str(PACKAGE))]
    return "".join(report.format())


def main() -> None:
    server = Server(Channel())
    threading.Thread(target=exit_with_parent, args=(os.getppid(),), daemon=True).start()
    try:
        request = server.channel.receive()[1]
        # Each core has a worker already.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        place_artifacts(Path(sys.argv[1]))
        if limit := int(sys.argv[2]):
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        while True:
            server.serve(json.loads(request))
            request = server.channel.receive()[1]
    except BaseException as error:
        sys.stdout.flush()
        server.channel.send(b"X", describe(error).encode(errors="replace"))


main()
