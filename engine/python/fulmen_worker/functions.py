"""Runs each shape of function, other than table functions, from input batches to output batches."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from fulmen_worker import objects
from fulmen_worker.call import Call, by_position, runs, split_groups
from fulmen_worker.frames import form_of

Batches = Iterator[pa.RecordBatch]
OWN = ("Positional", "Named")


def output(call: Call, arrays: list[pa.Array]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(arrays, call.schema.names)


def check_length(call: Call, given: int, wanted: int) -> None:
    if given != wanted:
        raise ValueError(f"[RESULT_ROWS_MISMATCH] {call.name} gave {given} values for {wanted} rows.")


def scalar(call: Call, batches: Batches) -> Batches:
    if call.values in ("Objects", "CheckedObjects"):
        return (output(call, [row_by_row(call, batch)]) for batch in batches)
    return vectorised(call, batches)


def row_by_row(call: Call, batch: pa.RecordBatch) -> pa.Array:
    arrays = [batch.column(column) for column in call.columns(*OWN)]
    readers = call.once("readers", lambda: [objects.reader(array.type) for array in arrays])
    write = call.once("writer", lambda: objects.writer(call, call.result_type, call.schema.types[0]))
    function = by_position(call.function, call.keywords(*OWN))
    columns = [read(array) for read, array in zip(readers, arrays, strict=True)]
    results = list(map(function, *columns)) if columns else [function() for _ in range(batch.num_rows)]
    if len(results) < batch.num_rows:
        raise RuntimeError(f"[STOP_ITERATION_OCCURRED] {call.name} raised StopIteration.")
    return write(results)


def vectorised(call: Call, batches: Batches) -> Batches:
    form, rows_read, rows_written = form_of(call), 0, 0
    write = call.once("writer", lambda: form.column_writer(call.result_type, call.schema.types[0]))

    def arguments(batch: pa.RecordBatch) -> tuple[Any, ...]:
        nonlocal rows_read
        rows_read += batch.num_rows
        arrays = [batch.column(column) for column in call.columns(*OWN)]
        readers = call.once("readers", lambda: [form.column_reader(array.type, True) for array in arrays])
        return tuple(read(array) for read, array in zip(readers, arrays, strict=True))

    if call.iterates:
        results = call.function(each[0] if len(each) == 1 else each for each in map(arguments, batches))
    else:
        function = by_position(call.function, call.keywords(*OWN))
        results = (function(*arguments(batch)) for batch in batches)
    for array in map(write, results):
        rows_written += len(array)
        if rows_written > rows_read or not call.iterates:
            check_length(call, rows_written, rows_read)
        yield output(call, [array])
    check_length(call, rows_written, rows_read + sum(batch.num_rows for batch in batches))


def aggregate(call: Call, batches: Batches) -> Batches:
    form = form_of(call)
    write = call.once("writer", lambda: form.values_writer(call.result_type, call.schema.types[0]))
    for batch in batches:
        if lists := [batch.column(column) for column in call.columns("Group")]:
            arrays, keywords = lists[0].values.flatten(), call.keywords("Group")[0]
            ranges: Iterable[tuple[int, int]] = itertools.pairwise(lists[0].offsets.to_pylist())
        else:
            arrays, keywords = [batch.column(column) for column in call.columns(*OWN)], call.keywords(*OWN)
            ranges = window_frames(call, batch)
        yield output(call, [write(reduce_ranges(call, arrays, keywords, ranges))])


def window_frames(call: Call, batch: pa.RecordBatch) -> Iterator[tuple[int, int]]:
    firsts, lasts = (batch.column(column).to_pylist() for column in call.columns("FrameStart", "FrameEnd"))
    for start, length in runs(batch.columns[-1]):
        for row in range(start, start + length):
            yield (0, 0) if firsts[row] is None else (start + firsts[row] - 1, start + lasts[row])


def reduce_ranges(
    call: Call, arrays: list[pa.Array], keywords: list[str | None], ranges: Iterable[tuple[int, int]]
) -> list[Any]:
    form, function = form_of(call), by_position(call.function, keywords)
    readers = call.once("readers", lambda: [form.column_reader(array.type) for array in arrays])
    results: list[Any] = []
    # The rows of a window often share their frame.
    for (start, end), rows in itertools.groupby(ranges):
        values = tuple(read(array.slice(start, end - start)) for read, array in zip(readers, arrays, strict=True))
        if call.iterates:
            result = call.function(iter([values[0] if len(values) == 1 else values]))
        else:
            result = function(*values)
        results.extend(result for _ in rows)
    return results


def frame_reader(call: Call, batch: pa.RecordBatch, role: str) -> Callable[[list[pa.Array]], Any]:
    types = [batch.schema.types[column] for column in call.columns(role)]
    return call.once(role, lambda: form_of(call).frame_reader(call.keywords(role), types))


def frame_writer(call: Call) -> Callable[[Any], list[pa.Array]]:
    return call.once("writer", lambda: form_of(call).frame_writer(call.result_type, list(call.schema)))


def map_partitions(call: Call, batches: Batches) -> Batches:
    def frame(batch: pa.RecordBatch) -> Any:
        return frame_reader(call, batch, "Named")([batch.column(column) for column in call.columns("Named")])

    write = frame_writer(call)
    for partition in split_groups(call, batches):
        for result in call.function(map(frame, partition)):
            yield output(call, write(result))


def map_groups(call: Call, batches: Batches) -> Batches:
    write = frame_writer(call)
    for batch in batches:
        pieces, rows = [], 0
        for arguments in group_arguments(call, batch):
            result = call.function(*arguments)
            for frame in result if call.iterates else [result]:
                pieces.append(write(frame))
                rows += len(pieces[-1][0])
                if rows >= call.batch_rows:
                    yield joined(call, pieces)
                    pieces, rows = [], 0
        if rows:
            yield joined(call, pieces)


def joined(call: Call, pieces: list[list[pa.Array]]) -> pa.RecordBatch:
    return output(call, [pa.concat_arrays(list(column)) for column in zip(*pieces, strict=True)])


def group_arguments(call: Call, batch: pa.RecordBatch) -> Iterator[list[Any]]:
    """For each group: its key if the function takes one, then its frame, or both frames of a cogroup."""
    form, roles = form_of(call), ["Named", "Other"] if call.shape == "CogroupMap" else ["Named"]
    takes_key = call.once("key", lambda: len(inspect.getfullargspec(call.function).args) > len(roles))
    keys = batch.columns[: call.group_keys] if takes_key else []
    key_readers = call.once("keys", lambda: [form.column_reader(key.type) for key in keys])
    sides = [batch]
    if is_other := [batch.column(column) for column in call.columns("IsOther")]:
        sides = [batch.filter(pa.compute.invert(is_other[0])), batch.filter(is_other[0])]
    slicers, extents = [], []
    for role, side in zip(roles, sides, strict=True):
        arrays = [side.column(column) for column in call.columns(role)]
        slicers.append(form.slicer(frame_reader(call, batch, role), arrays))
        numbers = side.columns[-1].to_numpy()
        extents.append({numbers[start]: (start, length) for start, length in runs(side.columns[-1])})
    numbers = batch.columns[-1].to_numpy()
    for start, _ in runs(batch.columns[-1]):
        frames = [cut(*extent.get(numbers[start], (0, 0))) for cut, extent in zip(slicers, extents, strict=True)]
        key = tuple(form.first(read(key.slice(start, 1))) for read, key in zip(key_readers, keys, strict=True))
        yield [key] * takes_key + ([iter(frames)] if call.iterates else frames)


RUNNERS = {
    "Scalar": scalar,
    "Aggregate": aggregate,
    "Map": map_partitions,
    "GroupMap": map_groups,
    "CogroupMap": map_groups,
}
