"""A function, and what the engine says about its arguments and results."""

import itertools
import json
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import DataType

Made = TypeVar("Made")


class Call:
    def __init__(self, description: bytes, pickled: bytes, schema: bytes) -> None:
        told = json.loads(description)
        own_version = "{}.{}".format(*sys.version_info)
        if told["version"] != own_version:
            raise RuntimeError(
                f"[PYTHON_VERSION_MISMATCH] The client has Python {told['version']}, but the worker, {sys.executable}, "
                f"has {own_version}. Name a Python {told['version']} in spark.pyspark.python or PYSPARK_PYTHON."
            )
        self.name: str = told["name"]
        self.shape: str = told["shape"]
        self.values: str = told["values"]
        self.iterates: bool = told["iterates"]
        self.group_keys: int | None = told["group_keys"]
        self.analysis: str | None = told["analysis"]
        self.time_zone: str = told["time_zone"]
        self.batch_rows: int = told["batch_rows"]
        self.safe_casts: bool = told["safe_casts"]
        self.columns_by_name: bool = told["columns_by_name"]
        self.schema = pa.ipc.open_stream(schema).schema
        # Each argument's column, role and keyword.
        self.arguments: list[tuple[int, str, Any]] = [
            (column, role, keyword)
            for column, argument in enumerate(told["arguments"], self.group_keys or 0)
            for role, keyword in ({argument: None} if isinstance(argument, str) else argument).items()
        ]
        loaded = pickle.loads(pickled)
        self.function, self.result_type = loaded if isinstance(loaded, tuple) else (loaded, None)
        self._made: dict[str, Any] = {}

    def columns(self, *roles: str) -> list[int]:
        return [column for column, role, _ in self.arguments if role in roles]

    def keywords(self, *roles: str) -> list[Any]:
        return [keyword for _, role, keyword in self.arguments if role in roles]

    def once(self, name: str, make: Callable[[], Made]) -> Made:
        """What only depends on the types is made for the first batch, and kept."""
        if name not in self._made:
            self._made[name] = make()
        made: Made = self._made[name]
        return made


def spark_type(arrow_type: pa.DataType) -> DataType:
    return from_arrow_type(arrow_type, prefer_timestamp_ntz=True)


def by_position(function: Callable[..., Any], keywords: Sequence[str | None]) -> Callable[..., Any]:
    """A function that takes by position the arguments that `function` takes by keyword. Those come last."""
    names = [keyword for keyword in keywords if keyword is not None]
    count = len(keywords) - len(names)
    if not names:
        return function
    return lambda *values: function(*values[:count], **dict(zip(names, values[count:], strict=True)))


def runs(numbers: pa.Array) -> Iterator[tuple[int, int]]:
    """The start and length of each run of equal numbers."""
    ends = pc.run_end_encode(numbers).run_ends.to_pylist()
    return ((start, end - start) for start, end in itertools.pairwise([0, *ends]))


def split_groups(call: Call, batches: Iterator[pa.RecordBatch]) -> Iterator[Iterator[pa.RecordBatch]]:
    """The batches of each group or partition in turn."""
    partitions = call.columns("Partition")
    if call.group_keys is None and not partitions:
        yield batches
        return
    column = partitions[0] if partitions else -1
    pieces = (batch.slice(*run) for batch in batches for run in runs(batch.column(column % batch.num_columns)))
    for number, group in itertools.groupby(pieces, lambda piece: piece.columns[column][0].as_py()):
        if partitions:
            enter_partition(number)
        yield group


def enter_partition(partition: int) -> None:
    context = TaskContext._getOrCreate()
    context._partitionId = context._taskAttemptId = partition
    context._stageId = context._attemptNumber = 0
    context._cpus, context._localProperties, context._resources = 1, {}, {}
