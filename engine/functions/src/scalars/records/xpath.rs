//! The `xpath` functions.

use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, NullBufferBuilder, StringViewBuilder};
use arrow::buffer::OffsetBuffer;
use fulmen_common::{DataType as T, Result};
use fulmen_plan::kernels::Output;
use fulmen_plan::scalar::list_array;
use fulmen_records::xml::XPath;

use super::arguments::TEXT;
use crate::call::Behaviour::Failing;
use crate::call::nullable;
use crate::kernel::Invocation;
use crate::registry::Registry;

pub fn register(registry: &mut Registry) {
    let mut add = |name: &'static str, result: T, kernel: fn(&Invocation) -> Result<ArrayRef>| {
        registry.rule(name, 2..=2, move |call| {
            call.constant(1)?;
            Ok(nullable(call.expecting(&[TEXT])?.finish(name, result.clone(), Failing)))
        });
        registry.kernel(name, kernel);
    };
    add("xpath", T::Array { element: T::String.into(), contains_null: true }, nodes);
    add("xpath_string", T::String, |call| evaluate(call, XPath::string));
    add("xpath_boolean", T::Boolean, |call| evaluate(call, XPath::boolean));
    add("xpath_short", T::Short, |call| evaluate(call, |path, xml| Ok(path.number(xml)? as i32 as i16)));
    add("xpath_int", T::Int, |call| evaluate(call, |path, xml| Ok(path.number(xml)? as i32)));
    add("xpath_long", T::Long, |call| evaluate(call, |path, xml| Ok(path.number(xml)? as i64)));
    add("xpath_float", T::Float, |call| evaluate(call, |path, xml| Ok(path.number(xml)? as f32)));
    add("xpath_double", T::Double, |call| evaluate(call, XPath::number));
    add("xpath_number", T::Double, |call| evaluate(call, XPath::number));
}

/// An empty document or path gives null.
fn evaluate<O: Output>(call: &Invocation, result: impl Fn(&XPath, &str) -> Result<O>) -> Result<ArrayRef> {
    let mut paths = call.prepared(1);
    call.try_map(|(xml, path): (&str, &str)| {
        let is_empty = xml.is_empty() || path.is_empty();
        if is_empty { Ok(None) } else { result(paths.get(path, || XPath::parse(path))?, xml).map(Some) }
    })
}

fn nodes(call: &Invocation) -> Result<ArrayRef> {
    let (documents, texts, mut paths) = (call.reader::<&str>(0)?, call.reader::<&str>(1)?, call.prepared(1));
    let (mut values, mut lengths, mut nulls) =
        (StringViewBuilder::new(), Vec::new(), NullBufferBuilder::new(call.rows));
    for row in 0..call.rows {
        let args = documents.get(row).zip(texts.get(row)).filter(|(xml, path)| !xml.is_empty() && !path.is_empty());
        let before = values.len();
        if let Some((xml, path)) = args {
            paths.get(path, || XPath::parse(path))?.for_each_node(xml, |value| values.append_option(value))?;
        }
        nulls.append(args.is_some());
        lengths.push(values.len() - before);
    }
    list_array(call.result, OffsetBuffer::from_lengths(lengths), Arc::new(values.finish()), nulls.finish())
}
