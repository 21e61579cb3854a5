"""Arrow arrays as Python objects, and back."""

import ctypes
import decimal
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyspark
from pyspark.sql import types as T

from fulmen_worker.call import Call, spark_type

Converter = Callable[[Any], Any]

conversion = importlib.import_module(
    "pyspark.sql.connect.conversion" if pyspark.__version__.startswith("3.") else "pyspark.sql.conversion"
)

INTEGERS = {
    T.ByteType: ctypes.c_int8,
    T.ShortType: ctypes.c_int16,
    T.IntegerType: ctypes.c_int32,
    T.LongType: ctypes.c_int64,
    T.DateType: ctypes.c_int32,
    T.TimestampType: ctypes.c_int64,
    T.TimestampNTZType: ctypes.c_int64,
    T.DayTimeIntervalType: ctypes.c_int64,
}

# Values of exactly these classes need no conversion, whatever the rules.
NATIVE_CLASSES = {T.StringType: str, T.LongType: int, T.IntegerType: int, T.DoubleType: float, T.BooleanType: bool}


def reader(arrow_type: pa.DataType) -> Callable[[pa.Array], list[Any]]:
    if pa.types.is_string(arrow_type):
        return lambda array: list(array.to_numpy(zero_copy_only=False))
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type):
        return read_numbers
    convert = conversion.ArrowTableToRowsConversion._create_converter(spark_type(arrow_type))
    return lambda array: list(map(convert, array.to_pylist()))


def read_numbers(array: pa.Array) -> list[Any]:
    if not array.null_count:
        return list(array.to_numpy().tolist())
    values = array.fill_null(0).to_numpy().astype(object)
    values[array.is_null().to_numpy(zero_copy_only=False)] = None
    return list(values)


def writer(call: Call, result: T.DataType, arrow_type: pa.DataType) -> Callable[[Sequence[Any]], pa.Array]:
    native = {NATIVE_CLASSES.get(type(result)), type(None)}
    is_checked = call.values == "CheckedObjects"
    if is_checked:
        convert = conversion.LocalDataToArrowConversion._create_converter(result)
    else:
        coerce = lenient(result)

        def convert(value: Any) -> Any:
            return coerce(result.toInternal(value))

    def write(values: Sequence[Any]) -> pa.Array:
        if set(map(type, values)) <= native:
            try:
                return pa.array(values, arrow_type)
            except (pa.ArrowInvalid, OverflowError):
                pass
        converted = list(map(convert, values))
        try:
            return pa.array(converted, arrow_type)
        except pa.ArrowInvalid:
            return pa.array(converted).cast(arrow_type, safe=call.safe_casts)

    return write


def lenient(result: T.DataType) -> Converter:
    """The rules for functions without Arrow, on internal values: an integer wraps, and a wrong class gives null."""
    if integer := INTEGERS.get(type(result)):
        return lambda value: (
            integer(value).value if type(value) is int and value.bit_length() < 64 + (value < 0) else None
        )
    if isinstance(result, T.UserDefinedType):
        return lenient(result.sqlType())
    if isinstance(result, T.StringType):
        return lambda value: None if value is None else java_text(value)
    if isinstance(result, T.DecimalType):
        return lambda value: fit_decimal(value, result) if isinstance(value, decimal.Decimal) else None
    if isinstance(result, T.BinaryType):
        return lambda value: value.encode() if isinstance(value, str) else of_class(value, bytes, bytearray)
    if isinstance(result, T.ArrayType):
        element = lenient(result.elementType)
        return lambda value: None if of_class(value, list, tuple) is None else list(map(element, value))
    if isinstance(result, T.MapType):
        key, item = lenient(result.keyType), lenient(result.valueType)
        return lambda value: [(key(k), item(v)) for k, v in value.items()] if isinstance(value, dict) else None
    if isinstance(result, T.StructType):
        fields = [lenient(field.dataType) for field in result.fields]
        return lambda value: None if value is None else fit_struct(value, fields)
    if isinstance(result, T.FloatType | T.DoubleType):
        return lambda value: of_class(value, float)
    if isinstance(result, T.BooleanType):
        return lambda value: of_class(value, bool)
    return lambda value: None if isinstance(result, T.NullType) else value


def of_class(value: Any, *classes: type) -> Any:
    return value if isinstance(value, classes) else None


def fit_struct(values: Sequence[Any], fields: list[Converter]) -> tuple[Any, ...]:
    if len(values) != len(fields):
        raise ValueError(f"The function gave {len(values)} values for a struct of {len(fields)} fields.")
    return tuple(convert(value) for convert, value in zip(fields, values, strict=True))


def fit_decimal(value: decimal.Decimal, result: T.DecimalType) -> decimal.Decimal:
    context = decimal.Context(prec=result.precision, rounding=decimal.ROUND_HALF_UP, traps=[])
    rounded = value.quantize(decimal.Decimal(1).scaleb(-result.scale), context=context)
    if rounded.is_nan():
        raise ValueError(f"[NUMERIC_VALUE_OUT_OF_RANGE] {value} does not fit a {result.simpleString()}.")
    return rounded


def java_text(value: Any) -> str:
    """What Java's `toString` gives for the object that the value would become there."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, float):
        return java_double(value)
    if isinstance(value, list):
        return "[" + ", ".join(map(java_text, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{java_text(key)}={java_text(item)}" for key, item in value.items()) + "}"
    return str(value)


def java_double(value: float) -> str:
    if not math.isfinite(value):
        return str(value).replace("inf", "Infinity").replace("nan", "NaN")
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return repr(value)
    digits, _, exponent = f"{decimal.Decimal(repr(value)).normalize():E}".partition("E")
    return f"{digits}{'' if '.' in digits else '.0'}E{int(exponent)}"
