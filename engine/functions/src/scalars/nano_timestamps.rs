//! Timestamps with nanoseconds, which few functions take.

use fulmen_common::ErrorKind::Parse;
use fulmen_common::{Condition, DataType as T, Error, Result, settings};
use fulmen_plan::kernels::errors::datetime_overflow;
use fulmen_plan::kernels::{decimal, parse};
use fulmen_plan::{Expr, Value};

use crate::Typer;
use crate::call::Behaviour::{Failing, Total};
use crate::call::Call;
use crate::coercion::{contains, family};
use crate::registry::Registry;

const TOO_PRECISE: Condition = Condition::new("INVALID_TIMESTAMP_LITERAL_PRECISION", "22023", Parse);

const FINEST: T = T::NanoTimestamp { zoned: true, precision: 9 };

/// Their results do not depend on anything finer than a microsecond.
const COARSE: &str = "add_months date_add date_diff date_sub dateadd datediff day dayname dayofmonth dayofweek dayofyear \
    hour last_day minute month monthname next_day quarter second to_date trunc try_to_date unix_date unix_micros \
    unix_millis unix_seconds weekday weekofyear year";
/// They only compare, move or cast values, whatever their type.
const GENERAL: &str = "= == != <> <=> < <= > >= in between isnull isnotnull when if coalesce nvl ifnull nullif greatest \
    least array named_struct struct count min max first last first_value last_value any_value lead lag typeof string \
    date timestamp unix_nanos";

fn has_nanos(given: &T) -> bool {
    matches!(given, T::NanoTimestamp { .. })
}

/// Drops the nanoseconds of arguments where they cannot matter, and refuses them where they would be lost.
pub fn admit(mut call: Call) -> Result<Call> {
    if !call.types().any(|given| contains(given, &has_nanos)) || GENERAL.split(' ').any(|name| name == call.name) {
        return Ok(call);
    } else if !COARSE.split(' ').any(|name| name == call.name) {
        return Err(Error::unsupported(format_args!("`{}` of a timestamp with nanoseconds", call.name)));
    }
    (0..call.args.len()).for_each(|index| call.convert(index, &call.data_type(index).in_micros()));
    Ok(call)
}

pub fn register(registry: &mut Registry) {
    registry.function(
        "unix_nanos",
        (&[family("a timestamp with nanoseconds", has_nanos, Some(FINEST))], T::Decimal(21, 0)),
        Total,
        |call| call.map(|nanos: i128| nanos),
    );
    registry.rule("timestamp_nanos", 1..=1, |call| {
        let exact = family("an integer or a decimal", |given| given.is_integral() || given.is_decimal(), Some(T::Long));
        let mut call = call.expecting(&[exact])?;
        if !call.data_type(0).is_decimal() {
            call.convert(0, &T::Decimal(20, 0));
        }
        Ok(call.finish("timestamp_nanos", FINEST, Failing))
    });
    registry.kernel("timestamp_nanos", |call| {
        call.try_map(|count: i128| {
            let nanos = count.div_euclid(decimal::pow10(call.scale(0)));
            call.mode.require(i64::try_from(nanos.div_euclid(1000)).ok().map(|_| nanos), datetime_overflow)
        })
    });
}

impl Typer {
    /// A timestamp literal, with the digits of its text that are finer than microseconds if the session keeps those.
    pub fn with_nanos(&self, literal: Expr, text: &str) -> Result<Expr> {
        let digits = text.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
        let (Some(&Value::Integer(micros)), T::Timestamp | T::TimestampNtz, 7..) =
            (literal.as_literal(), &literal.data_type, digits)
        else {
            return Ok(literal);
        };
        if !self.settings.flag(&settings::NANO_TIMESTAMPS) {
            return Ok(literal);
        } else if digits > 9 {
            return Err(TOO_PRECISE.error(format!("'{text}' has more than nine digits of a second.")));
        }
        let nanos = i128::from(micros) * 1000 + i128::from(parse::nanos_past_micros(text));
        let data_type = T::NanoTimestamp { zoned: literal.data_type == T::Timestamp, precision: digits as u8 };
        Ok(Expr::literal(Value::Decimal(nanos), data_type))
    }
}
