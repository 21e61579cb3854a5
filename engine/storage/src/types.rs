//! The schemas of tables of files.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::ArrayRef;
use fulmen_common::settings::NANO_TIMESTAMPS;
use fulmen_common::{Condition, DataType, ErrorKind, Field, Result};
use fulmen_plan::kernels::decimal::pow10;
use fulmen_plan::kernels::primitive_array;
use fulmen_plan::{DataFile, FileFormat};

pub(crate) use fulmen_records::nullable_field;

use crate::format::{InputFile, Options, map_in_parallel, no_schema};
use crate::store::{PARALLEL_REQUESTS, is_local};
use crate::{names_match, read_error};

const CANNOT_MERGE: Condition = Condition::new("CANNOT_MERGE_SCHEMAS", "42KD9", ErrorKind::Execution);
const NOT_ENABLED: Condition = Condition::new("FEATURE_NOT_ENABLED", "56038", ErrorKind::Execution);
const DUPLICATE_COLUMN: Condition = Condition::new("COLUMN_ALREADY_EXISTS", "42711", ErrorKind::Analysis);

pub(crate) fn check_distinct(fields: &[Field], case_sensitive: bool) -> Result<()> {
    let mut seen = HashSet::new();
    let key = |field: &Field| if case_sensitive { field.name.to_string() } else { field.name.to_lowercase() };
    match fields.iter().find(|field| !seen.insert(key(field))) {
        Some(field) => Err(DUPLICATE_COLUMN.error(format!("The table has two columns named `{}`.", field.name))),
        None => Ok(()),
    }
}

/// Whether a type, or any within it, passes `test`.
#[recursive::recursive]
pub(crate) fn any_type(data_type: &DataType, test: &dyn Fn(&DataType) -> bool) -> bool {
    test(data_type)
        || match data_type {
            DataType::Array { element, .. } => any_type(element, test),
            DataType::Map { key, value, .. } => any_type(key, test) || any_type(value, test),
            DataType::Struct(fields) => fields.iter().any(|field| any_type(&field.data_type, test)),
            _ => false,
        }
}

/// The position of `field` among the names of a file's columns.
pub(crate) fn find_column<'a>(
    names: impl Iterator<Item = &'a str>,
    field: &Field,
    case_sensitive: bool,
    file: &DataFile,
) -> Result<Option<usize>> {
    let mut named = names.enumerate().filter(|(_, name)| names_match(name, &field.name, case_sensitive));
    match (named.next(), named.next()) {
        (first, None) => Ok(first.map(|(position, _)| position)),
        _ => Err(read_error(file, format_args!("more than one of its columns matches `{}`", field.name))),
    }
}

/// For formats whose files state their fields: those of the first readable file, or with `merge` of all.
pub(crate) fn stated_fields(
    format: FileFormat,
    files: &[InputFile],
    merge: bool,
    options: &Options,
    read: impl Fn(&InputFile) -> Result<Vec<Field>> + Sync,
) -> Result<Vec<Field>> {
    let mut chosen: Vec<_> = files.iter().filter(|input| input.file().size > 0).collect();
    if chosen.is_empty() {
        // Reading an empty file gives the error that names it.
        chosen.extend(files.first());
    }
    chosen.sort_by_key(|input| &input.file().path);
    let is_remote = chosen.iter().any(|input| !is_local(&input.file().path));
    let read = |input| {
        let fields = options.tolerate(read(input))?;
        fields.map(|fields| check_enabled(&fields, input, options).map(|()| (input, fields))).transpose()
    };
    let schemas = match merge {
        true => map_in_parallel(chosen, if is_remote { PARALLEL_REQUESTS } else { options.settings.threads() }, read)?,
        false => vec![chosen.into_iter().find_map(|input| read(input).transpose()).transpose()?],
    };
    let mut schemas = schemas.into_iter().flatten();
    let (_, first) = schemas.next().ok_or_else(|| no_schema(format))?;
    schemas.try_fold(first, |merged, (input, fields)| {
        merge_fields(merged, &fields, options.case_sensitive()).map_err(|(left, right)| {
            let (path, left, right) = (&input.file().path, left.sql(), right.sql());
            CANNOT_MERGE.error(format!("The file {path} has {right} where earlier files have {left}."))
        })
    })
}

fn check_enabled(fields: &[Field], input: &InputFile, options: &Options) -> Result<()> {
    let has_nanos =
        |field: &&Field| any_type(&field.data_type, &|inner| matches!(inner, DataType::NanoTimestamp { .. }));
    match fields.iter().find(has_nanos) {
        Some(Field { name, .. }) if !options.settings.flag(&NANO_TIMESTAMPS) => {
            let (path, key) = (&input.file().path, NANO_TIMESTAMPS.key);
            Err(NOT_ENABLED.error(format!("The column `{name}` of {path} has nanoseconds, which need {key}.")))
        }
        _ => Ok(()),
    }
}

/// The two types that cannot be merged.
type Conflict = (DataType, DataType);

pub(crate) fn merge_fields(
    mut merged: Vec<Field>,
    more: &[Field],
    case_sensitive: bool,
) -> Result<Vec<Field>, Conflict> {
    for field in more {
        match merged.iter_mut().find(|known| names_match(&known.name, &field.name, case_sensitive)) {
            Some(known) => known.data_type = merge_types(&known.data_type, &field.data_type, case_sensitive)?,
            None => merged.push(field.clone()),
        }
    }
    Ok(merged)
}

#[recursive::recursive]
fn merge_types(left: &DataType, right: &DataType, case_sensitive: bool) -> Result<DataType, Conflict> {
    use DataType::{Array, Decimal, Map, Struct};
    let merge = |left: &DataType, right: &DataType| merge_types(left, right, case_sensitive).map(Arc::new);
    Ok(match (left, right) {
        _ if left == right => left.clone(),
        (DataType::Null, other) | (other, DataType::Null) => other.clone(),
        (Array { element: left, .. }, Array { element: right, .. }) => {
            Array { element: merge(left, right)?, contains_null: true }
        }
        (Map { key, value, .. }, Map { key: other_key, value: other_value, .. }) => {
            Map { key: merge(key, other_key)?, value: merge(value, other_value)?, value_contains_null: true }
        }
        (Struct(left), Struct(right)) => Struct(merge_fields(left.to_vec(), right, case_sensitive)?.into()),
        (Decimal(left, scale), Decimal(right, other_scale)) if scale == other_scale => {
            Decimal(*left.max(right), *scale)
        }
        _ => return Err((left.clone(), right.clone())),
    })
}

/// Keeps the digits that the type has, of counts of nanoseconds.
pub(crate) fn nano_timestamps(
    nanos: impl Iterator<Item = i128>,
    like: &ArrayRef,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let unit = if let DataType::NanoTimestamp { precision, .. } = data_type { pow10(9 - precision) } else { 1 };
    primitive_array(nanos.map(|nanos| nanos - nanos.rem_euclid(unit)).collect(), like.nulls().cloned(), data_type)
}
