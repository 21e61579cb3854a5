"""Table functions. Each output row starts with the position, in the latest batch, of the input row that made it."""

import base64
import inspect
import itertools
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import types as T

from fulmen_worker import objects
from fulmen_worker.call import Call, by_position, runs, spark_type
from fulmen_worker.frames import Arrow

OWN = ("Positional", "Named", "Row")


class Output:
    """Collects rows, or Arrow tables, into batches."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.fields = list(call.schema)[1:]
        self.result = T.StructType([T.StructField(field.name, spark_type(field.type)) for field in self.fields])
        self.positions: list[int | None] = []
        self.rows: list[Any] = []

    def add(self, results: Iterable[Any] | None, position: int | None) -> Iterator[pa.RecordBatch]:
        call, width = self.call, len(self.fields)
        for result in () if results is None else results:
            if call.values == "Arrow":
                arrays = call.once("writer", lambda: Arrow(call).frame_writer(self.result, self.fields))(result)
                yield self.batch([None] * len(arrays[0]), arrays)
                continue
            if result is not None and not isinstance(result, tuple | list):
                raise TypeError(f"[UDTF_INVALID_OUTPUT_ROW_TYPE] {call.name} gave a {type(result).__name__} as a row.")
            if result is not None and len(result) != width:
                raise ValueError(f"[UDTF_RETURN_SCHEMA_MISMATCH] {call.name} gave {len(result)} columns, not {width}.")
            self.positions.append(position)
            self.rows.append((None,) * width if result is None else result)
            if len(self.rows) >= call.batch_rows:
                yield from self.flush()

    def flush(self) -> Iterator[pa.RecordBatch]:
        if self.rows:
            call, pairs = self.call, zip(self.result, self.fields, strict=True)
            writers = call.once("writers", lambda: [objects.writer(call, own.dataType, of.type) for own, of in pairs])
            arrays = [write(column) for write, column in zip(writers, zip(*self.rows, strict=True), strict=True)]
            positions, self.positions, self.rows = self.positions, [], []
            yield self.batch(positions, arrays)

    def batch(self, positions: list[int | None], arrays: list[pa.Array]) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays([pa.array(positions, pa.int32()), *arrays], self.call.schema.names)


class Instance:
    """One object of the function's class, which sees one partition or group."""

    def __init__(self, call: Call, output: Output) -> None:
        self.call, self.output, self.skips_rest = call, output, False
        takes_analysis = call.analysis and len(inspect.getfullargspec(call.function).args) > 1
        self.object = call.function(*[pickle.loads(base64.b64decode(call.analysis or ""))] if takes_analysis else [])
        self.eval = by_position(self.object.eval, call.keywords(*OWN))

    def feed(self, batch: pa.RecordBatch, start: int, length: int) -> Iterator[pa.RecordBatch]:
        if self.skips_rest:
            return
        try:
            for position, arguments in enumerate(self.arguments(batch.slice(start, length)), start):
                yield from self.output.add(self.eval(*arguments), position)
        except Exception as error:
            # PySpark 3.5 lacks the class.
            if type(error).__name__ != "SkipRestOfInputTableException":
                raise
            self.skips_rest = True

    def arguments(self, batch: pa.RecordBatch) -> Iterable[Iterable[Any]]:
        call = self.call
        if call.values == "Arrow":
            own = [(batch.column(column), role) for column, role, _ in call.arguments if role in OWN]
            return [[pa.RecordBatch.from_struct_array(array) if role == "Row" else array for array, role in own]]
        return zip(*read_columns(call, batch), strict=True) if call.columns(*OWN) else [()] * batch.num_rows

    def finish(self) -> Iterator[pa.RecordBatch]:
        if hasattr(self.object, "terminate"):
            yield from self.output.add(self.object.terminate(), None)

    def clean_up(self) -> None:
        if hasattr(self.object, "cleanup"):
            self.object.cleanup()


def read_columns(call: Call, batch: pa.RecordBatch) -> list[list[Any]]:
    arrays = [batch.column(column) for column in call.columns(*OWN)]
    readers = call.once("readers", lambda: [objects.reader(array.type) for array in arrays])
    return [read(array) for read, array in zip(readers, arrays, strict=True)]


def run(call: Call, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    output, current = Output(call), None
    instance: Instance | None = None
    groups = [-1] if call.group_keys is not None else call.columns("Partition")
    try:
        for batch in batches:
            for start, length in runs(batch.columns[groups[0]]) if groups else [(0, batch.num_rows)]:
                group = [batch.columns[column][start].as_py() for column in groups]
                if instance and group != current:
                    yield from instance.finish()
                    instance.clean_up()
                    instance = None
                instance, current = instance or Instance(call, output), group
                yield from instance.feed(batch, start, length)
            yield from output.flush()
        if instance:
            yield from itertools.chain(instance.finish(), output.flush())
    finally:
        if instance:
            instance.clean_up()


def analyze(call: Call, row: pa.RecordBatch, is_constant: list[bool]) -> dict[str, Any]:
    from pyspark.sql.udtf import AnalyzeArgument

    arguments = [
        AnalyzeArgument(spark_type(row.schema.types[column]), values[0], role == "Row", constant)
        for (column, role, _), values, constant in zip(
            call.arguments, read_columns(call, row), is_constant, strict=True
        )
    ]
    result = by_position(call.function.analyze, call.keywords(*OWN))(*arguments)
    return {
        "schema": result.schema.json(),
        "single_partition": result.withSinglePartition,
        "partition_by": [column.name for column in result.partitionBy],
        "order_by": [(column.name, column.ascending, column.overrideNullsFirst) for column in result.orderBy],
        "select": [(column.name, column.alias) for column in result.select],
        "pickled": base64.b64encode(cloudpickle.dumps(result)).decode(),
    }
