//! Collation keys: binary values that are equal, and ordered, as their strings are under a collation.

use arrow::array::{Array, ArrayRef, AsArray};
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::collation::{INDETERMINATE, Order};
use fulmen_common::{Collation, Condition, DataType as T, Error, Result};
use fulmen_plan::kernels::{Batch, Bytes};
use fulmen_plan::scalar::{list_array, map_array, struct_array};
use fulmen_plan::{EvalMode, Expr, ExprKind, Function, Value};
use icu_collator::options::{CaseLevel, CollatorOptions, Strength};
use icu_collator::{Collator, CollatorBorrowed};
use icu_locale_core::Locale;

use super::map_strings;
use crate::coercion::contains;
use crate::fold;
use crate::scalars::map_order::sort_maps;

pub(super) const KERNEL: &str = "collation_key";

const INDETERMINATE_IN_EXPRESSION: Condition =
    Condition::new("INDETERMINATE_COLLATION_IN_EXPRESSION", "42P22", Analysis);

pub(super) fn indeterminate() -> Error {
    INDETERMINATE_IN_EXPRESSION
        .error("Strings of different collations meet here, so it is unclear how they compare. Choose one with COLLATE.")
}

fn key_type(data_type: &T) -> T {
    map_strings(data_type, &|string| if string.has_collations() { T::Binary } else { string.clone() })
}

/// The value with a key for each collated string in it. Any other value stays as it is.
pub fn key(value: Expr) -> Result<Expr> {
    if !value.data_type.has_collations() {
        return Ok(value);
    }
    if contains(&value.data_type, &|part| matches!(part, T::Collated(name) if &**name == INDETERMINATE)) {
        return Err(indeterminate());
    }
    let function = Function {
        name: KERNEL.into(),
        mode: EvalMode::Legacy,
        time_zone: None,
        deterministic: true,
        propagates_null: true,
        fallible: false,
        lambdas: Vec::new(),
    };
    let (data_type, nullable) = (key_type(&value.data_type), value.nullable);
    Ok(Expr::new(ExprKind::Call { function, args: vec![value] }, data_type, nullable))
}

/// If this very node compares collated strings, makes it compare their keys.
pub fn compare_by_keys(expr: &mut Expr) -> Result<()> {
    let operands = match &mut expr.kind {
        ExprKind::Compare { left, right, .. } if left.data_type.has_collations() => vec![left, right],
        ExprKind::InList { input, values } if input.data_type.has_collations() => {
            let key_of = |value: &Value| fold(&key(Expr::literal(value.clone(), input.data_type.clone()))?);
            *values = values.iter().filter_map(|value| key_of(value).transpose()).collect::<Result<_>>()?;
            vec![input]
        }
        _ => return Ok(()),
    };
    for operand in operands {
        **operand = key(std::mem::replace(operand, Expr::null(T::Null)))?;
    }
    Ok(())
}

/// As [`key`], for a kernel that has an array of values.
#[recursive::recursive]
pub fn key_array(array: &ArrayRef, data_type: &T) -> Result<ArrayRef> {
    if !data_type.has_collations() {
        return Ok(array.clone());
    }
    let (result, nulls) = (key_type(data_type), array.nulls().cloned());
    match data_type {
        T::Collated(name) if &**name == INDETERMINATE => Err(indeterminate()),
        T::Collated(name) => {
            let keys = Keys::new(Collation::parse(name)?)?;
            let batch = Batch { args: std::slice::from_ref(array), rows: array.len(), result: &result };
            batch.write(|text: &str, output| keys.write(text, output))
        }
        T::Array { element, .. } => {
            let list = array.as_list::<i32>();
            list_array(&result, list.offsets().clone(), key_array(list.values(), element)?, nulls)
        }
        T::Map { key, value, .. } => {
            let map = array.as_map();
            let (keys, values) = (key_array(map.keys(), key)?, key_array(map.values(), value)?);
            // Strings that a collation calls equal may have stood in different orders as bytes.
            sort_maps(&map_array(&result, map.offsets().clone(), keys, values, nulls)?)
        }
        T::Struct(fields) => {
            let columns = array.as_struct().columns().iter().zip(&**fields);
            let columns = columns.map(|(column, field)| key_array(column, &field.data_type));
            struct_array(&result, columns.collect::<Result<_>>()?, nulls, array.len())
        }
        _ => Ok(array.clone()),
    }
}

/// Makes the keys of one collation.
pub(super) struct Keys {
    pub collation: Collation,
    pub collator: Option<CollatorBorrowed<'static>>,
}

impl Keys {
    pub fn new(collation: Collation) -> Result<Self> {
        let Order::Icu(_) = collation.order else { return Ok(Self { collation, collator: None }) };
        let mut options = CollatorOptions::default();
        options.strength = Some(match collation {
            Collation { ignores_accents: true, .. } => Strength::Primary,
            Collation { ignores_case: true, .. } => Strength::Secondary,
            _ => Strength::Tertiary,
        });
        options.case_level = (collation.ignores_accents && !collation.ignores_case).then_some(CaseLevel::On);
        let locale = Locale::try_from_str(&collation.language_tag()).map_err(Error::internal)?;
        Ok(Self { collation, collator: Some(Collator::try_new((&locale).into(), options).map_err(Error::internal)?) })
    }

    pub fn write(&self, text: &str, output: &mut Bytes) {
        self.write_untrimmed(if self.collation.trims { text.trim_end_matches(' ') } else { text }, output);
    }

    pub fn write_untrimmed(&self, text: &str, output: &mut Bytes) {
        match &self.collator {
            Some(collator) => {
                let Ok(()) = collator.write_sort_key_to(text, &mut **output);
            }
            None if self.collation.order == Order::Binary => output.push_str(text),
            None if text.is_ascii() => output.extend(text.bytes().map(|byte| byte.to_ascii_lowercase())),
            // Both forms of sigma are one letter.
            None => text
                .chars()
                .flat_map(char::to_lowercase)
                .for_each(|c| output.push_char(if c == 'ς' { 'σ' } else { c })),
        }
    }
}
