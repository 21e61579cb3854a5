//! Reads numbers, dates and other single values from the text of a field.

use std::str::FromStr;

use base64::Engine;
use fulmen_common::{DataType as T, Error, MAX_DECIMAL_PRECISION, Result};
use fulmen_plan::Value;
use fulmen_plan::kernels::calendar::{Civil, truncate_time};
use fulmen_plan::kernels::pattern::{Pattern, Policy};
use fulmen_plan::kernels::{Zone, decimal, parse, rebase};

use crate::Options;
use crate::column::Column;

pub const DATE_PATTERN: &str = "yyyy-MM-dd";
pub const LEGACY_TIMESTAMP_PATTERN: &str = "yyyy-MM-dd'T'HH:mm:ss.SSSXXX";

/// Locales, with the characters that group digits and that begin a fraction in each.
const NUMBER_STYLES: [(&[&str], char, char); 4] = [
    (
        &["en", "en-us", "en-gb", "en-au", "en-ca", "en-in", "es-mx", "ja", "ja-jp", "ko", "ko-kr", "zh", "zh-cn"],
        ',',
        '.',
    ),
    (
        &["de", "de-de", "es", "es-es", "it", "it-it", "nl", "nl-nl", "pt", "pt-br", "tr", "tr-tr", "da", "da-dk"],
        '.',
        ',',
    ),
    (&["ru", "ru-ru", "pl", "pl-pl", "cs", "cs-cz", "uk", "uk-ua", "pt-pt"], '\u{A0}', ','),
    (&["fr", "fr-fr"], '\u{202F}', ','),
];

/// A pattern that is only an error when a column needs it, as in Spark.
pub fn compile(text: &str, policy: Policy, parsing: bool, options: &Options) -> Result<Pattern> {
    let is_english = options.get("locale").is_none_or(|locale| locale.split('-').next() == Some("en"));
    let has_words = text.split('\'').step_by(2).any(|letters| {
        letters.contains(['E', 'G', 'a', 'z']) || ["MMM", "LLL", "QQQ", "qqq"].iter().any(|name| letters.contains(name))
    });
    if has_words && !is_english {
        return Err(Error::unsupported(format_args!("the pattern '{text}' in any locale but English")));
    }
    Ok(if parsing { Pattern::for_parsing(text, policy) } else { Pattern::for_formatting(text, policy) }?.for_records())
}

pub fn usable(pattern: &Result<Pattern>) -> Result<&Pattern> {
    pattern.as_ref().map_err(Clone::clone)
}

#[derive(Clone)]
pub struct Scalars {
    zone: Zone,
    date: Option<Result<Pattern>>,
    timestamp: Option<Result<Pattern>>,
    timestamp_ntz: Option<Result<Pattern>>,
    time: Option<Result<Pattern>>,
    infers_times: bool,
    /// Whether dates, and timestamps, that their pattern refuses are read as a cast would read them.
    fallback: (bool, bool),
    /// The characters that group digits and that begin a fraction.
    number_style: Result<(char, char)>,
}

impl Scalars {
    /// `fallback_setting` gives the default of the option `enableDateTimeParsingFallback`.
    pub fn new(options: &Options, fallback_setting: &str) -> Result<Self> {
        let policy = options.policy();
        let is_legacy = policy == Policy::Legacy;
        let pattern = |key, legacy_default: Option<&str>, policy| {
            let text = options.get(key).or(legacy_default.filter(|_| is_legacy))?;
            Some(compile(text, policy, true, options))
        };
        let falls_back = |key: &str| {
            let default = options.flag(fallback_setting, is_legacy || options.get(key).is_none())?;
            options.flag("enableDateTimeParsingFallback", default)
        };
        let locale = options.text("locale", "en-US").to_lowercase();
        let style = NUMBER_STYLES.iter().find(|style| style.0.contains(&locale.as_str()));
        Ok(Self {
            zone: options.zone()?,
            date: pattern("dateFormat", Some(DATE_PATTERN), policy),
            timestamp: pattern("timestampFormat", Some(LEGACY_TIMESTAMP_PATTERN), policy),
            timestamp_ntz: pattern("timestampNTZFormat", None, Policy::Corrected),
            time: pattern("timeFormat", None, Policy::Corrected),
            infers_times: options.flag("session.timeType", false)?,
            fallback: (falls_back("dateFormat")?, falls_back("timestampFormat")?),
            number_style: style
                .map(|style| (style.1, style.2))
                .ok_or_else(|| Error::unsupported(format_args!("decimals in the locale {locale}"))),
        })
    }

    /// For inferring types, which never falls back.
    pub fn strict(options: &Options) -> Result<Self> {
        Ok(Self { fallback: (false, false), ..Self::new(options, "")? })
    }

    /// Adds a value, or gives false for text that is not one of the column's type.
    #[inline(always)]
    pub fn push(&self, column: &mut Column, text: &str) -> Result<bool> {
        let word = match column.data_type {
            T::Int => integer::<i32>(text).map(i64::from),
            T::Long => integer(text),
            T::Date => self.date(text)?.map(i64::from),
            T::Double => return Ok(float(text).map(|value| column.push_float(value)).is_some()),
            T::Decimal(precision, scale) => {
                return Ok(self.decimal(text, precision, scale)?.map(|value| column.push_decimal(value)).is_some());
            }
            _ if column.data_type.is_string() => {
                column.push_str(text);
                return Ok(true);
            }
            _ => return self.push_rare(column, text),
        };
        Ok(word.map(|word| column.push_word(word)).is_some())
    }

    fn push_rare(&self, column: &mut Column, text: &str) -> Result<bool> {
        let word = match column.data_type {
            T::Boolean => boolean(text).map(i64::from),
            T::Byte => integer::<i8>(text).map(i64::from),
            T::Short => integer::<i16>(text).map(i64::from),
            T::Float => return Ok(float::<f32>(text).map(|value| column.push_float(value.into())).is_some()),
            T::Timestamp => self.timestamp(text)?,
            T::TimestampNtz => self.timestamp_ntz(text)?,
            T::NanoTimestamp { zoned, precision } => {
                let nanos = self.nano_timestamp(text, zoned, precision)?;
                return Ok(nanos.map(|nanos| column.push_decimal(nanos)).is_some());
            }
            // Spark keeps the digits beyond the type's.
            T::Time(_) => self.time(text)?,
            T::YearMonthInterval(start, end) => parse::year_month_interval(text, start, end).map(i64::from),
            T::DayTimeInterval(start, end) => parse::day_time_interval(text, start, end),
            T::CalendarInterval => {
                match parse::calendar_interval(text) {
                    Some(Value::CalendarInterval { months, days, micros }) => {
                        column.push_interval(months, days, micros)
                    }
                    _ => column.push_null(),
                }
                return Ok(true);
            }
            T::Binary => {
                column.push_str(text);
                return Ok(true);
            }
            _ => None,
        };
        Ok(word.map(|word| column.push_word(word)).is_some())
    }

    #[inline]
    pub fn date(&self, text: &str) -> Result<Option<i32>> {
        let days = match &self.date {
            Some(pattern) => usable(pattern)?.parse_date(text)?,
            None => iso_date(text).or_else(|| parse::date(text)),
        };
        Ok(days.or_else(|| parse::date(&self.fallback.0.then(|| text.replacen("GMT", "", 1))?)))
    }

    /// Spark 1.5 wrote dates to JSON as strings of their number of days.
    pub fn date_from_days(&self, text: &str) -> Option<i32> {
        text.parse().ok().filter(|_| self.fallback.0).map(rebase::julian_to_gregorian_days)
    }

    /// Whether the text has exactly the pattern of dates, even if that is the default one.
    pub fn is_formatted_date(&self, text: &str) -> Result<bool> {
        Ok(if self.date.is_some() { self.date(text)? } else { iso_date(text) }.is_some())
    }

    pub fn timestamp(&self, text: &str) -> Result<Option<i64>> {
        let micros = match &self.timestamp {
            Some(pattern) => usable(pattern)?.parse_timestamp(text, self.zone)?,
            None => parse::timestamp(text, self.zone),
        };
        Ok(micros.or_else(|| parse::timestamp(&self.fallback.1.then(|| text.replacen("GMT", "", 1))?, self.zone)))
    }

    /// Text that names a zone is refused.
    pub fn timestamp_ntz(&self, text: &str) -> Result<Option<i64>> {
        let parsed = match &self.timestamp_ntz {
            Some(pattern) => usable(pattern)?.parse_timestamp_ntz(text)?,
            None => parse::timestamp_ntz(text),
        };
        Ok(parsed.filter(|(_, has_zone)| !has_zone).map(|(micros, _)| micros))
    }

    fn time(&self, text: &str) -> Result<Option<i64>> {
        self.time.as_ref().map_or_else(|| Ok(parse::time(text)), |pattern| Ok(usable(pattern)?.parse_time(text)))
    }

    /// The type of time that the text is, if the session has such types.
    pub fn time_type(&self, text: &str) -> Result<Option<T>> {
        Ok(if self.infers_times { self.time(text)?.map(|_| T::Time(6)) } else { None })
    }

    fn nano_timestamp(&self, text: &str, zoned: bool, precision: u8) -> Result<Option<i128>> {
        let (micros, pattern) = match zoned {
            true => (self.timestamp(text)?, &self.timestamp),
            false => (self.timestamp_ntz(text)?, &self.timestamp_ntz),
        };
        let patterned = pattern.as_ref().map_or(Ok(None), |pattern| usable(pattern)?.nanos_past_micros(text))?;
        let nanos = truncate_time(patterned.unwrap_or_else(|| parse::nanos_past_micros(text)), precision);
        Ok(micros.map(|micros| i128::from(micros) * 1000 + i128::from(nanos)))
    }

    /// The type of timestamp that the text is, if any. Only a `default` without a zone is ever inferred.
    pub fn timestamp_type(&self, text: &str, default: &T) -> Result<Option<T>> {
        if *default == T::TimestampNtz && self.timestamp_ntz(text)?.is_some() {
            return Ok(Some(T::TimestampNtz));
        }
        Ok(self.timestamp(text)?.map(|_| T::Timestamp))
    }

    /// Applies `read` to the number, written as Java's `BigDecimal` takes it.
    pub fn localised<R>(&self, text: &str, read: impl FnOnce(&str) -> Option<R>) -> Result<Option<R>> {
        let (group, point) = self.number_style.clone()?;
        if point == '.' && !text.contains(group) {
            return Ok(read(text));
        }
        let is_foreign = point != '.' && group != '.' && text.contains('.');
        Ok(if is_foreign { None } else { read(&text.replace(group, "").replace(point, ".")) })
    }

    /// As [`Self::localised`], but English numbers have no commas.
    pub fn foreign_or_plain<R>(&self, text: &str, read: impl FnOnce(&str) -> Option<R>) -> Result<Option<R>> {
        if matches!(self.number_style, Ok((_, '.'))) { Ok(read(text)) } else { self.localised(text, read) }
    }

    #[inline]
    pub fn decimal(&self, text: &str, precision: u8, scale: u8) -> Result<Option<i128>> {
        match short_decimal(text, precision, scale) {
            Some(unscaled) if matches!(self.number_style, Ok((_, '.'))) => Ok(Some(unscaled)),
            _ => self.localised(text, |text| plain_decimal(text, precision, scale)),
        }
    }
}

pub fn boolean(text: &str) -> Option<bool> {
    [false, true].into_iter().find(|&value| text.eq_ignore_ascii_case(if value { "true" } else { "false" }))
}

/// Java's `Long.parseLong`, which takes the digits of any script.
#[inline]
pub fn integer<N: FromStr>(text: &str) -> Option<N> {
    text.parse().or_else(|_| parse::with_ascii_digits(text).parse()).ok()
}

/// Java's `Double.parseDouble`.
#[inline]
pub fn float<F: FromStr>(text: &str) -> Option<F> {
    if text.as_bytes().last()?.is_ascii_digit()
        && let Ok(value) = text.parse()
    {
        return Some(value);
    }
    let unsigned = trim(text).trim_start_matches(['+', '-']);
    let is_number = unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.');
    parse::float(trim(text)).filter(|_| is_number || matches!(unsigned, "NaN" | "Infinity"))
}

/// Java's `String.trim`.
#[inline]
pub fn trim(text: &str) -> &str {
    text.trim_matches(|character| character <= ' ')
}

/// Exactly `yyyy-MM-dd`.
#[inline]
fn iso_date(text: &str) -> Option<i32> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h] = text.as_bytes() else { return None };
    let digits = [a, b, c, d, e, f, g, h].map(|byte| i64::from(byte.wrapping_sub(b'0')));
    let [a, b, c, d, e, f, g, h] = Some(digits).filter(|digits| digits.iter().all(|&digit| digit < 10))?;
    Some(Civil::new(a * 1000 + b * 100 + c * 10 + d, e * 10 + f, g * 10 + h)?.days() as i32)
}

/// The usual case of [`plain_decimal`]: few digits, no exponent and no rounding.
#[inline]
fn short_decimal(text: &str, precision: u8, scale: u8) -> Option<i128> {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let (mut value, mut point) = (0_u64, None);
    if digits.len() > 18 || !digits.last()?.is_ascii_digit() {
        return None;
    }
    for (index, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => value = value * 10 + u64::from(byte - b'0'),
            b'.' if point.is_none() => point = Some(index + 1),
            _ => return None,
        }
    }
    let shift = scale.checked_sub(point.map_or(0, |point| digits.len() - point) as u8)?;
    let magnitude =
        decimal::fits(value.into(), precision - shift).then(|| i128::from(value) * decimal::pow10(shift))?;
    Some(if digits.len() < text.len() { -magnitude } else { magnitude })
}

/// Java's `BigDecimal`, rounded half up.
#[inline]
pub fn plain_decimal(text: &str, precision: u8, scale: u8) -> Option<i128> {
    short_decimal(text, precision, scale).or_else(|| {
        let unscaled =
            parse::decimal(&parse::with_ascii_digits(text)).filter(|_| trim(text) == text)?.unscaled(scale)?;
        decimal::fits(unscaled, precision).then_some(unscaled)
    })
}

/// The precision and the scale that Java's `BigDecimal` gives a number.
pub fn decimal_digits(text: &str) -> Option<(i64, i64)> {
    let text = &*parse::with_ascii_digits(text);
    parse::decimal(text).filter(|_| trim(text) == text)?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let fraction = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let precision = mantissa.bytes().filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0').count().max(1);
    Some((precision as i64, fraction as i64 - exponent.parse::<i64>().ok()?))
}

/// The smallest decimal type that holds a number as it is written.
pub fn decimal_type(text: &str) -> Option<T> {
    let (precision, scale) = decimal_digits(text)?;
    let precision = precision.max(scale);
    (scale >= 0 && precision <= MAX_DECIMAL_PRECISION.into()).then_some(T::Decimal(precision as u8, scale as u8))
}

/// The unscaled digits and the scale of a number, if a decimal holds it exactly.
pub fn exact_decimal(text: &str) -> Option<(i128, u8)> {
    let scale = u8::try_from(decimal_digits(text)?.1.max(0)).ok().filter(|&scale| scale <= MAX_DECIMAL_PRECISION)?;
    Some((plain_decimal(text, MAX_DECIMAL_PRECISION, scale)?, scale))
}

pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    base64::engine::general_purpose::STANDARD.decode(text.split_ascii_whitespace().collect::<String>()).ok()
}
