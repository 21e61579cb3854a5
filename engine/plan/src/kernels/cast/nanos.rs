//! Casts from and to timestamps with nanoseconds, which go by way of those with microseconds.

use arrow::array::ArrayRef;
use fulmen_common::{DataType as T, Result};

use super::{Cast, cast};
use crate::kernels::calendar::truncate_time;
use crate::kernels::text::write_nano_timestamp;
use crate::kernels::{Batch, Zone, parse};

impl Cast<'_> {
    pub(super) fn nanos(&self) -> Result<ArrayRef> {
        let (from, to) = (self.from.in_micros(), self.to.in_micros());
        let has_nanos = from != *self.from;
        if to.is_string() {
            let zone = if from == T::Timestamp { self.zone } else { Zone::UTC };
            return self.batch.try_write(|nanos: i128, out| Ok(write_nano_timestamp(out, nanos, zone).ok()));
        }
        let coarse = match has_nanos {
            true => Batch { result: &from, ..self.batch }.map(|nanos: i128| nanos.div_euclid(1000) as i64)?,
            false => self.array.clone(),
        };
        let micros = cast(&coarse, &from, &to, self.mode, self.zone)?;
        let T::NanoTimestamp { precision, .. } = *self.to else { return Ok(micros) };
        let joined = |micros: i64, nanos: i64| i128::from(micros) * 1000 + i128::from(truncate_time(nanos, precision));
        let args = [micros, self.array.clone()];
        let both = Batch { args: &args, ..self.batch };
        match from {
            _ if has_nanos => both.map(|(micros, nanos): (i64, i128)| joined(micros, nanos.rem_euclid(1000) as i64)),
            T::String => both.map(|(micros, text): (i64, &str)| joined(micros, parse::nanos_past_micros(text))),
            _ => both.map(|micros: i64| joined(micros, 0)),
        }
    }
}
