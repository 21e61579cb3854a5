//! Collations. Runtimes know only bytes, so whatever compares collated strings is given their keys instead.

mod keys;
mod precedence;
mod search;
mod typing;

use fulmen_common::{DataType as T, Field};

pub use self::keys::{compare_by_keys, key, key_array};
pub(crate) use self::search::{Matcher, translate, trim};
pub(crate) use self::typing::type_call;
use crate::registry::Registry;

pub(crate) fn register(registry: &mut Registry) {
    registry.kernel(keys::KERNEL, |call| key_array(call.arg(0)?, &call.types[0]));
    typing::register(registry);
}

/// The type, with what `replace` gives for each string in it.
#[recursive::recursive]
pub fn map_strings(data_type: &T, replace: &dyn Fn(&T) -> T) -> T {
    let part = |part: &T| map_strings(part, replace);
    match data_type {
        T::Array { element, contains_null } => {
            T::Array { element: part(element).into(), contains_null: *contains_null }
        }
        T::Map { key, value, value_contains_null } => {
            T::Map { key: part(key).into(), value: part(value).into(), value_contains_null: *value_contains_null }
        }
        T::Struct(fields) => {
            T::Struct(fields.iter().map(|field| Field { data_type: part(&field.data_type), ..field.clone() }).collect())
        }
        _ if data_type.is_string() => replace(data_type),
        _ => data_type.clone(),
    }
}
