//! `withField` and `dropFields`, which change one field of a struct at any depth.

use arrow::array::{Array, ArrayRef, AsArray};
use fulmen_common::{Condition, DataType as T, Error, ErrorKind, Field, Result};
use fulmen_plan::scalar::struct_array;
use fulmen_plan::{Expr, Value};

use crate::call::Behaviour::HandlesNulls;
use crate::call::{Call, int};
use crate::errors::mismatch;
use crate::registry::{MANY, Registry};

const FIELD_NOT_FOUND: Condition = Condition::new("FIELD_NOT_FOUND", "42704", ErrorKind::Analysis);

/// Where a field of the edited struct is the new value.
const NEW: i32 = -1;

/// Each takes the struct, any new value, and then the names on the way to the field.
pub fn register(registry: &mut Registry) {
    registry.rule(".with_field", 3..=MANY, |call| edit(call, true));
    registry.rule(".drop_field", 2..=MANY, |call| edit(call, false));
    // After the struct and the value: how deep the edited struct lies, the way to it, and the source of each field.
    registry.kernel("update_fields", |call| {
        let numbers = call.readers::<i32>(2)?.iter().filter_map(|number| number.get(0)).collect::<Vec<_>>();
        let (way, sources) = numbers[1..].split_at(numbers[0] as usize);
        let [structs, values] = [0, 1].map(|index| fulmen_plan::kernels::broadcast(&call.args[index], call.rows));
        rebuild(&structs?, &values?, way, sources, call.result)
    });
}

fn edit(mut call: Call, has_value: bool) -> Result<Expr> {
    let name = |index| match call.constant(index)? {
        Value::String(name) => Ok(name),
        _ => Err(call.unexpected(index, "a field's name")),
    };
    let path = (1 + usize::from(has_value)..call.args.len()).map(name).collect::<Result<Vec<_>>>()?;
    let value = has_value.then(|| call.args[1].clone());
    let (mut way, mut parents, mut inner) = (Vec::new(), Vec::new(), call.data_type(0).clone());
    let mut sources = Vec::new();
    for (depth, name) in path.iter().enumerate() {
        let T::Struct(fields) = inner else { return Err(call.unexpected(0, "a struct at each step to the field")) };
        let is_named = |field: &Field| call.typer.same_name(&field.name, name);
        if depth + 1 < path.len() {
            let missing = || FIELD_NOT_FOUND.error(format!("The struct has no field `{name}`."));
            let position = fields.iter().position(is_named).ok_or_else(missing)?;
            inner = fields[position].data_type.clone();
            way.push(position as i32);
            parents.push(fields);
            continue;
        }
        let new = value.as_ref().map(|value| (NEW, Field::new(name.clone(), value.data_type.clone(), value.nullable)));
        let kept =
            |(field, source): (&Field, i32)| if is_named(field) { new.clone() } else { Some((source, field.clone())) };
        let appended = new.clone().filter(|_| !fields.iter().any(is_named));
        let edited: Vec<_>;
        (sources, edited) = fields.iter().zip(0..).filter_map(kept).chain(appended).unzip();
        if edited.is_empty() {
            return Err(mismatch("CANNOT_DROP_ALL_FIELDS", "A struct must keep at least one field."));
        }
        inner = T::Struct(edited.into());
    }
    let result = parents.into_iter().zip(&way).rfold(inner, |inner, (fields, position)| {
        let mut fields = fields.to_vec();
        fields[*position as usize].data_type = inner;
        T::Struct(fields.into())
    });
    call.args.truncate(1);
    let (nullable, depth) = (call.args[0].nullable, way.len() as i32);
    call.args.push(value.unwrap_or_else(|| Expr::null(T::Null)));
    call.args.extend([depth].into_iter().chain(way).chain(sources).map(int));
    Ok(call.finish("update_fields", result, HandlesNulls { nullable, fallible: false }))
}

fn rebuild(structs: &ArrayRef, values: &ArrayRef, way: &[i32], sources: &[i32], result: &T) -> Result<ArrayRef> {
    let (Some(structs), T::Struct(fields)) = (structs.as_struct_opt(), result) else {
        return Err(Error::internal("A field is edited in what is no struct"));
    };
    let mut columns = structs.columns().to_vec();
    if let Some((&position, rest)) = way.split_first() {
        let position = position as usize;
        columns[position] = rebuild(&columns[position], values, rest, sources, &fields[position].data_type)?;
    } else {
        let column = |&source: &i32| if source == NEW { values } else { structs.column(source as usize) }.clone();
        columns = sources.iter().map(column).collect();
    }
    struct_array(result, columns, structs.nulls().cloned(), structs.len())
}

/// The text of one more edit of a struct, which joins the list of those before it.
pub fn edit_text(input: &str, path: &[String], edit: String) -> String {
    let earlier = input.strip_prefix("update_fields(").and_then(|rest| rest.strip_suffix(')')).unwrap_or(input);
    let mut depth = 0;
    let ends_base = |character: char| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    let base = &earlier[..earlier.find(ends_base).unwrap_or(earlier.len())];
    let within = |edit, depth: usize| format!("WithField(update_fields({base}.{}, {edit}))", path[..depth].join("."));
    format!("update_fields({earlier}, {})", (1..path.len()).rfold(edit, within))
}
