//! Functions that pick parts out of JSON text.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullBufferBuilder, StringViewArray, StringViewBuilder};
use arrow::buffer::OffsetBuffer;
use fulmen_common::{DataType as T, Field, Result};
use fulmen_plan::kernels::Writer;
use fulmen_plan::scalar::{list_array, struct_array};
use fulmen_records::json;

use super::arguments::TEXT;
use crate::call::Behaviour::{HandlesNulls, Partial};
use crate::kernel::Invocation;
use crate::registry::{MANY, Registry};

pub fn register(registry: &mut Registry) {
    registry.function("get_json_object", (&[TEXT, TEXT], T::String), Partial, |call| {
        let (mut paths, mut found) = (call.prepared(1), [String::new()]);
        call.try_write(|(text, path): (&str, &str), out| {
            let path = paths.get(path, || Ok(json::Path::parse(path).map(|path| json::Paths::new(vec![path]))))?;
            Ok(path.as_ref().is_some_and(|path| path.extract(text, &mut found) != 0).then(|| out.push_str(&found[0])))
        })
    });
    registry.kernel("get_json_objects", extract_each);
    registry.function("json_array_length", (&[TEXT], T::Int), Partial, |call| {
        call.try_map(|text: &str| Ok(json::array_length(text)))
    });
    let strings = T::Array { element: T::String.into(), contains_null: true };
    registry.function("json_object_keys", (&[TEXT], strings), Partial, object_keys);

    // The one row of the generator `json_tuple`.
    registry.rule("json_tuple_fields", 2..=MANY, |call| {
        let call = call.expecting(&[TEXT])?;
        let fields = (0..call.args.len() - 1).map(|index| Field::new(format!("c{index}"), T::String, true)).collect();
        Ok(call.expecting(&[crate::coercion::STRING])?.finish(
            "json_tuple_fields",
            T::Struct(fields),
            HandlesNulls { nullable: false, fallible: false },
        ))
    });
    registry.kernel("json_tuple_fields", tuple);
}

fn object_keys(call: &Invocation) -> Result<ArrayRef> {
    let (texts, mut nulls) = (call.reader::<&str>(0)?, NullBufferBuilder::new(call.rows));
    let mut keys = Vec::new();
    let offsets = OffsetBuffer::from_lengths((0..call.rows).map(|row| {
        let before = keys.len();
        let is_object = texts.get(row).and_then(|text| json::object_keys(text, &mut keys)).is_some();
        nulls.append(is_object);
        keys.truncate(if is_object { keys.len() } else { before });
        keys.len() - before
    }));
    list_array(call.result, offsets, Arc::new(StringViewArray::from_iter_values(keys)), nulls.finish())
}

fn tuple(call: &Invocation) -> Result<ArrayRef> {
    let (texts, readers) = (call.reader::<&str>(0)?, call.readers::<&str>(1)?);
    let mut columns: Vec<_> = readers.iter().map(|_| StringViewBuilder::with_capacity(call.rows)).collect();
    let (mut names, mut values) = (Vec::new(), vec![None; readers.len()]);
    for row in 0..call.rows {
        names.clear();
        names.extend(readers.iter().map(|reader| reader.get(row)));
        let is_object = texts.get(row).and_then(|text| json::tuple(text, &names, &mut values)).is_some();
        for (column, value) in columns.iter_mut().zip(&mut values) {
            column.append_option(value.take().filter(|_| is_object));
        }
    }
    let columns = columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef).collect();
    struct_array(call.result, columns, None, call.rows)
}

/// A struct of what `get_json_object` gives for each of the constant paths that follow the text.
fn extract_each(call: &Invocation) -> Result<ArrayRef> {
    let (texts, mut paths, mut places) = (call.reader::<&str>(0)?, Vec::new(), Vec::new());
    for at in 1..call.types.len() {
        let path = call.reader::<&str>(at)?.get(0).and_then(json::Path::parse);
        places.push((path.is_some().then_some(paths.len()), Writer::new(call.rows)));
        paths.extend(path);
    }
    let (mut outs, paths) = (vec![String::new(); paths.len()], json::Paths::new(paths));
    for row in 0..call.rows {
        let found = texts.get(row).map_or(0, |text| paths.extract(text, &mut outs));
        for (place, writer) in &mut places {
            let text = place.filter(|place| found >> place & 1 == 1).map(|place| &outs[place]);
            text.iter().for_each(|text| writer.bytes.push_str(text));
            writer.end(text.is_some())?;
        }
    }
    let columns = places.into_iter().map(|(_, writer)| writer.finish(&T::String));
    struct_array(call.result, columns.collect::<Result<_>>()?, None, call.rows)
}
