"""Arrow data in the form that a vectorised function takes and gives: pandas objects, or Arrow's own."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import types as T
from pyspark.sql.pandas.types import _create_converter_from_pandas, _create_converter_to_pandas

from fulmen_worker.call import Call, spark_type

Reader = Callable[[pa.Array], Any]


def is_number(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type))


def expect(call: Call, value: Any, *classes: type) -> Any:
    if not isinstance(value, classes):
        wanted = " or ".join(f"{each.__module__.partition('.')[0]}.{each.__name__}" for each in classes)
        raise TypeError(f"[UDF_RETURN_TYPE] {call.name} must give a {wanted}, but gave a {type(value).__name__}.")
    return value


def match_columns(call: Call, given: Sequence[Any], wanted: list[str], by_name: bool) -> Sequence[int]:
    """The position among the `given` names of each wanted column."""
    if not by_name:
        if len(given) != len(wanted):
            raise ValueError(
                f"[RESULT_COLUMN_SCHEMA_MISMATCH] {call.name} gave {len(given)} columns, not {len(wanted)}."
            )
        return range(len(wanted))
    if set(given) != set(wanted):
        raise ValueError(f"[RESULT_COLUMN_NAMES_MISMATCH] {call.name} gave the columns {list(given)}, not {wanted}.")
    return [given.index(name) for name in wanted]


class Pandas:
    def __init__(self, call: Call) -> None:
        self.call = call

    def column_reader(self, arrow_type: pa.DataType, struct_as_frame: bool = False) -> Reader:
        if struct_as_frame and pa.types.is_struct(arrow_type) and isinstance(spark_type(arrow_type), T.StructType):
            read = self.frame_reader([field.name for field in arrow_type], [field.type for field in arrow_type])
            return lambda array: read(array.flatten())
        if is_number(arrow_type):
            return lambda array: pd.Series(array.to_numpy(zero_copy_only=False, writable=True), copy=False)
        convert = _create_converter_to_pandas(
            spark_type(arrow_type), True, timezone=self.call.time_zone, struct_in_pandas="dict"
        )
        options = {"date_as_object": True, "coerce_temporal_nanoseconds": True, "integer_object_nulls": True}
        return lambda array: convert(array.to_pandas(**options))

    def frame_reader(self, names: list[str], types: list[pa.DataType]) -> Callable[[list[pa.Array]], Any]:
        readers = [self.column_reader(arrow_type) for arrow_type in types]

        def read(arrays: list[pa.Array]) -> Any:
            series = (read(array) for read, array in zip(readers, arrays, strict=True))
            frame = pd.DataFrame(dict(enumerate(series)), copy=False)
            frame.columns = names
            return frame

        return read

    def slicer(self, read: Callable[[Any], Any], arrays: list[pa.Array]) -> Callable[[int, int], Any]:
        """Gives ranges of rows as `read` would, converting all at once if a range's nulls cannot change its types."""
        if any(array.null_count and not pa.types.is_floating(array.type) for array in arrays):
            return lambda start, length: read([array.slice(start, length) for array in arrays])
        whole = read(arrays)
        return lambda start, length: whole.iloc[start : start + length].reset_index(drop=True)

    def column_writer(self, result: T.DataType, arrow_type: pa.DataType) -> Callable[[Any], pa.Array]:
        call = self.call
        convert = _create_converter_from_pandas(result, timezone=call.time_zone, error_on_duplicated_field_names=False)

        def write(series: Any) -> pa.Array:
            if isinstance(result, T.StructType) and isinstance(series, pd.DataFrame):
                fields = list(arrow_type)
                write_frame = call.once("struct", lambda: self.frame_writer(result, fields))
                return pa.StructArray.from_arrays(write_frame(series), fields=fields)
            if isinstance(expect(call, series, pd.Series).dtype, pd.CategoricalDtype):
                series = series.astype(object)
            series = convert(series)
            mask = None if series.dtype.kind in "iuf" or hasattr(series.array, "__arrow_array__") else series.isnull()
            try:
                array = pa.Array.from_pandas(series, mask=mask, type=arrow_type, safe=call.safe_casts)
            except pa.ArrowInvalid:
                array = pa.Array.from_pandas(series, mask=mask).cast(arrow_type, safe=call.safe_casts)
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array

        return write

    def values_writer(self, result: T.DataType, arrow_type: pa.DataType) -> Callable[[list[Any]], pa.Array]:
        write = self.column_writer(result, arrow_type)
        return lambda values: write(pd.Series(values))

    def frame_writer(self, result: T.StructType, fields: list[pa.Field]) -> Callable[[Any], list[pa.Array]]:
        call = self.call
        writers = [self.column_writer(own.dataType, field.type) for own, field in zip(result, fields, strict=True)]

        def write(frame: Any) -> list[pa.Array]:
            names = list(expect(call, frame, pd.DataFrame).columns)
            if not names and frame.empty:
                return [pa.array([], field.type) for field in fields]
            by_name = call.columns_by_name and any(isinstance(name, str) for name in names)
            if call.shape in ("Scalar", "Map"):
                names = names[: len(fields)]
            columns = [series for _, series in frame.items()]
            positions = match_columns(call, names, result.names, by_name)
            return [write(columns[position]) for write, position in zip(writers, positions, strict=True)]

        return write

    @staticmethod
    def first(column: Any) -> Any:
        return column.iloc[0]


class Arrow:
    def __init__(self, call: Call) -> None:
        self.call = call

    def column_reader(self, arrow_type: pa.DataType, struct_as_frame: bool = False) -> Reader:
        return lambda array: array

    def frame_reader(self, names: list[str], types: list[pa.DataType]) -> Callable[[list[pa.Array]], Any]:
        container = pa.RecordBatch if self.call.iterates else pa.Table
        return lambda arrays: container.from_arrays(arrays, names)

    def slicer(self, read: Callable[[Any], Any], arrays: list[pa.Array]) -> Callable[[int, int], Any]:
        return lambda start, length: read([array.slice(start, length) for array in arrays])

    def column_writer(self, result: T.DataType, arrow_type: pa.DataType) -> Callable[[Any], pa.Array]:
        def write(array: Any) -> pa.Array:
            if isinstance(expect(self.call, array, pa.Array, pa.ChunkedArray), pa.ChunkedArray):
                array = array.combine_chunks()
            return array.cast(arrow_type, safe=self.call.safe_casts)

        return write

    def values_writer(self, result: T.DataType, arrow_type: pa.DataType) -> Callable[[list[Any]], pa.Array]:
        write = self.column_writer(result, arrow_type)
        return lambda values: write(
            pa.array([each.as_py() if isinstance(each, pa.Scalar) else each for each in values])
        )

    def frame_writer(self, result: T.StructType, fields: list[pa.Field]) -> Callable[[Any], list[pa.Array]]:
        call = self.call
        writers = [self.column_writer(own.dataType, field.type) for own, field in zip(result, fields, strict=True)]

        def write(table: Any) -> list[pa.Array]:
            if expect(call, table, pa.RecordBatch, pa.Table).num_columns == table.num_rows == 0:
                return [pa.array([], field.type) for field in fields]
            by_name = call.columns_by_name and call.shape != "Map"
            positions = match_columns(call, table.schema.names, result.names, by_name)
            return [write(table.column(position)) for write, position in zip(writers, positions, strict=True)]

        return write

    @staticmethod
    def first(column: Any) -> Any:
        return column[0]


def form_of(call: Call) -> Pandas | Arrow:
    return Pandas(call) if call.values == "Pandas" else Arrow(call)
