//! The type that Spark infers for a partition column from the names of its directories.

use fulmen_common::{DataType, MAX_DECIMAL_PRECISION, Result, settings};
use fulmen_plan::kernels::parse;
use fulmen_plan::kernels::pattern::{Pattern, Policy};
use fulmen_records::{decimal_digits, float, integer, wider};

use crate::format::Options;
use crate::partitions::unescape;

pub(crate) struct Inference {
    date: Pattern,
    timestamp: Pattern,
    time: Pattern,
    timestamp_type: DataType,
}

impl Inference {
    pub fn new(options: &Options) -> Result<Self> {
        let is_local = options.settings.is(&settings::TIMESTAMP_TYPE, "TIMESTAMP_NTZ");
        Ok(Self {
            date: Pattern::for_parsing("yyyy-MM-dd", Policy::of(&options.settings))?,
            timestamp: Pattern::for_parsing("yyyy-MM-dd HH:mm:ss[.S]", Policy::Corrected)?,
            time: Pattern::for_parsing("HH:mm:ss[.SSSSSS]", Policy::Corrected)?,
            timestamp_type: if is_local { DataType::TimestampNtz } else { DataType::Timestamp },
        })
    }

    /// The values are still escaped.
    pub fn column_type<'a>(&self, values: impl Iterator<Item = &'a str>) -> DataType {
        // The files of a directory follow each other.
        let mut values: Vec<_> = values.collect();
        values.dedup();
        values.into_iter().map(|value| self.value_type(value)).reduce(lossless).unwrap_or(DataType::Null)
    }

    /// A legacy pattern ignores what follows the date.
    fn is_date(&self, text: &str) -> bool {
        matches!(self.date.parse_date(text), Ok(Some(_))) && parse::date(text).is_some() && !text.contains(' ')
    }

    fn value_type(&self, escaped: &str) -> DataType {
        let whole_digits =
            || decimal_digits(escaped).filter(|&(_, scale)| scale <= 0).map(|(digits, scale)| digits - scale);
        if let Some(number) = integer::<i64>(escaped) {
            if i32::try_from(number).is_ok() { DataType::Int } else { DataType::Long }
        } else if let Some(digits) = whole_digits().filter(|&digits| digits <= MAX_DECIMAL_PRECISION.into()) {
            DataType::Decimal(digits as u8, 0)
        } else if float::<f64>(escaped).is_some() {
            DataType::Double
        } else if self.is_date(escaped) {
            DataType::Date
        } else if matches!(self.timestamp.parse_timestamp_ntz(&unescape(escaped)), Ok(Some(_))) {
            self.timestamp_type.clone()
        } else if self.time.parse_time(&unescape(escaped)).is_some() {
            DataType::Time(6)
        } else {
            DataType::String
        }
    }
}

/// A type that holds the values of both exactly.
fn lossless(left: DataType, right: DataType) -> DataType {
    use DataType::{Decimal, Double, Long};
    match (&left, &right) {
        (Double, Long | Decimal(..)) | (Long | Decimal(..), Double) => DataType::String,
        _ => wider(&left, &right).unwrap_or(DataType::String),
    }
}
