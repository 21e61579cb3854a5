//! Turns decoded columns into the types that the table declares.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::{Date32Type, Decimal128Type, Int32Type, IntervalYearMonthType, TimestampMicrosecondType};
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::EvalMode;
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::kernels::{Zone, cast, rebase};
use fulmen_plan::scalar::{list_array, map_array, struct_array};

use super::types::is_rebased;
use crate::format::InputFile;
use crate::types::nano_timestamps;

pub(super) struct Converter {
    pub input: InputFile,
    pub case_sensitive: bool,
    /// Whether the file has Julian days before 1582.
    pub is_hybrid: bool,
}

impl Converter {
    /// The position of `field` among the stored ones.
    pub fn find<'a>(&self, names: impl Iterator<Item = &'a str>, field: &Field) -> Result<Option<usize>> {
        crate::types::find_column(names, field, self.case_sensitive, self.input.file())
    }

    /// `column` names the array in errors.
    pub fn convert(&self, array: &ArrayRef, stored: &DataType, wanted: &DataType, column: &str) -> Result<ArrayRef> {
        use DataType::{Array, Map, NanoTimestamp, Struct};
        let nulls = array.nulls().cloned();
        match (stored, wanted) {
            (Array { element: stored, .. }, Array { element, .. }) => {
                let list = array.as_list::<i32>();
                list_array(wanted, list.offsets().clone(), self.convert(list.values(), stored, element, column)?, nulls)
            }
            (Map { key: stored_key, value: stored_value, .. }, Map { key, value, .. }) => {
                let map = array.as_map();
                let keys = self.convert(map.keys(), stored_key, key, column)?;
                let values = self.convert(map.values(), stored_value, value, column)?;
                map_array(wanted, map.offsets().clone(), keys, values, nulls)
            }
            (Struct(stored), Struct(fields)) => {
                let child = |field: &Field| match self.find(stored.iter().map(|own| &*own.name), field)? {
                    Some(at) => {
                        self.convert(array.as_struct().column(at), &stored[at].data_type, &field.data_type, column)
                    }
                    None => Ok(new_null_array(&to_arrow(&field.data_type), array.len())),
                };
                struct_array(wanted, fields.iter().map(child).collect::<Result<_>>()?, nulls, array.len())
            }
            (DataType::Timestamp | NanoTimestamp { .. }, DataType::Timestamp | NanoTimestamp { .. }) => {
                self.timestamps(array, stored, wanted)
            }
            _ if stored == wanted || (stored.is_string() && (wanted.is_string() || *wanted == DataType::Binary)) => {
                self.flat(array, wanted)
            }
            _ if converts_as_cast(stored, wanted) => {
                cast(&self.flat(array, stored)?, stored, wanted, EvalMode::Try, Zone::UTC)
            }
            _ => Err(Error::unsupported(format_args!(
                "reading the column `{column}` of {}, which holds {stored}, as {wanted}",
                self.input.url()
            ))),
        }
    }

    /// `array` has counts of nanoseconds.
    fn timestamps(&self, array: &ArrayRef, stored: &DataType, wanted: &DataType) -> Result<ArrayRef> {
        let is_hybrid = self.is_hybrid && is_rebased(stored);
        let micros = |nanos: i128| {
            let micros =
                i64::try_from(nanos).map_or_else(|_| nanos.div_euclid(1000) as i64, |nanos| nanos.div_euclid(1000));
            if is_hybrid { rebase::julian_to_gregorian_micros(micros, Zone::UTC) } else { micros }
        };
        let nanos = array.as_primitive::<Decimal128Type>();
        if *wanted == DataType::Timestamp {
            return Ok(Arc::new(nanos.unary::<_, TimestampMicrosecondType>(micros).with_timezone("UTC")));
        }
        let rebased = nanos.values().iter().map(|&nanos| i128::from(micros(nanos)) * 1000 + nanos.rem_euclid(1000));
        nano_timestamps(rebased, array, wanted)
    }

    fn flat(&self, array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
        Ok(match data_type {
            DataType::Date if self.is_hybrid => {
                Arc::new(array.as_primitive::<Date32Type>().unary::<_, Date32Type>(rebase::julian_to_gregorian_days))
            }
            DataType::YearMonthInterval(..) => {
                Arc::new(array.as_primitive::<Int32Type>().reinterpret_cast::<IntervalYearMonthType>())
            }
            _ => arrow::compute::cast(array, &to_arrow(data_type)).map_err(|cause| self.input.error(cause))?,
        })
    }
}

/// Whether ORC's own conversion gives what Spark's `try_cast` does.
fn converts_as_cast(stored: &DataType, wanted: &DataType) -> bool {
    use DataType::{Boolean, Date, String, Timestamp};
    match (stored, wanted) {
        (Boolean, _) => wanted.is_numeric(),
        (Date, String | Timestamp) => true,
        (_, Boolean | String) => stored.is_integral(),
        _ => stored.is_numeric() && wanted.is_numeric(),
    }
}
