//! Finds the names and infers the types of CSV columns.

use fulmen_common::{DataType as T, Field, Result};
use itertools::Itertools;

use super::SpecialFloats;
use super::split::{Layout, Splitter};
use crate::Options;
use crate::scalars::{DATE_PATTERN, Scalars, boolean, decimal_type, float, integer};
use crate::shape::{Sampler, ddl, wider};

/// The patterns of the dates that a cast to timestamp also reads.
const CASTABLE_DATES: [&str; 7] = [DATE_PATTERN, "yyyy-M-d", "yyyy-M-dd", "yyyy-MM-d", "yyyy-MM", "yyyy-M", "yyyy"];

pub struct Inference {
    splitter: Splitter,
    sampler: Sampler,
    scalars: Scalars,
    special_floats: SpecialFloats,
    prefers_date: bool,
    timestamp_type: T,
    /// Whether dates can be read as timestamps with, and without, a zone.
    dates_widen: (bool, bool),
    has_header: bool,
    case_sensitive: bool,
    /// The first record's text and fields.
    first: Option<(String, Vec<Option<String>>)>,
    /// Whether the next record begins a file.
    is_at_start: bool,
    types: Vec<T>,
}

/// `schema_of_csv`
pub fn schema_of(text: &str, options: &Options) -> Result<String> {
    let mut inference = Inference { has_header: false, ..Inference::new(Layout::Single, options)? };
    inference.push(text, true)?;
    Ok(ddl(&T::Struct(inference.fields().into()), "STRUCT"))
}

impl Inference {
    pub fn new(layout: Layout, options: &Options) -> Result<Self> {
        let is_castable = CASTABLE_DATES.contains(&options.get("dateFormat").unwrap_or(DATE_PATTERN));
        let widens_to = |pattern| is_castable && options.get(pattern).is_none();
        Ok(Self {
            splitter: Splitter::new(layout, options)?,
            sampler: Sampler::new(options.sampling_ratio()?),
            scalars: Scalars::strict(options)?,
            special_floats: SpecialFloats::new(options),
            prefers_date: options
                .flag("preferDate", options.policy() != fulmen_plan::kernels::pattern::Policy::Legacy)?,
            timestamp_type: options.timestamp_type(),
            dates_widen: (widens_to("timestampFormat"), widens_to("timestampNTZFormat")),
            has_header: options.flag("header", false)?,
            case_sensitive: options.case_sensitive()?,
            first: None,
            is_at_start: true,
            types: Vec::new(),
        })
    }

    /// Looks only for the first record, which gives the columns. Says whether it has been found.
    pub fn find_columns(&mut self, text: &str, is_last: bool) -> Result<(bool, usize)> {
        let used = self.split(text, is_last)?;
        Ok((self.first.is_some(), used))
    }

    /// An inference of the same columns, for another part of the input.
    pub fn fork(&self, is_at_start: bool, options: &Options) -> Result<Self> {
        let (first, types) = (self.first.clone(), self.types.clone());
        Ok(Self { first, types, is_at_start, ..Self::new(self.splitter.layout, options)? })
    }

    fn split(&mut self, text: &str, is_last: bool) -> Result<usize> {
        self.splitter.clear();
        let used = self.splitter.split(text, 0, is_last)?;
        if let (None, Some(record)) = (&self.first, self.splitter.records.first()) {
            self.first = Some((text[record.text.clone()].to_owned(), self.splitter.fields(text, record)));
            self.types = vec![T::Null; record.len()];
        }
        Ok(used)
    }

    /// Takes in a chunk, and gives how much of it was used.
    pub fn push(&mut self, text: &str, is_last: bool) -> Result<usize> {
        let used = self.split(text, is_last)?;
        // Line by line, Spark takes whatever equals the first header for a header, and nothing else.
        let (header, by_text) =
            (self.first.as_ref().map_or("", |first| &first.0), self.splitter.layout == Layout::Lines);
        self.splitter.records.retain(|record| {
            let is_header =
                if by_text { text[record.text.clone()] == *header } else { std::mem::take(&mut self.is_at_start) };
            !(self.has_header && is_header) && self.sampler.takes_next()
        });
        for place in 0..self.types.len() {
            let mut known = self.types[place].clone();
            for record in &self.splitter.records {
                match (self.splitter.field(text, record, place), &known) {
                    (_, T::String) => break,
                    (None | Some(""), _) => {}
                    (Some(field), T::Int) if field.parse::<i32>().is_ok() => {}
                    (Some(field), T::Double) if is_plain_number(field) => {}
                    (Some(field), _) => known = self.common_type(&known, &self.type_from(&known, field)?),
                }
            }
            self.types[place] = known;
        }
        Ok(used)
    }

    /// The first type that fits, among those from `known` on.
    fn type_from(&self, known: &T, text: &str) -> Result<T> {
        let step = match known {
            T::Null | T::Int | T::Long => 0,
            T::Decimal(..) => 1,
            T::Double | T::Time(_) => 2,
            T::Date => 3,
            T::TimestampNtz => 4,
            T::Timestamp => 5,
            _ => 6,
        };
        if step == 0
            && let Some(number) = integer::<i64>(text)
        {
            return Ok(if i32::try_from(number).is_ok() { T::Int } else { T::Long });
        }
        // In English, a number with commas is not inferred as one, although it can be read.
        if step <= 1
            && let Some(whole @ T::Decimal(_, 0)) = self.scalars.foreign_or_plain(text, decimal_type)?
        {
            return Ok(whole);
        }
        if step <= 2 && (float::<f64>(text).is_some() || self.special_floats.get(text).is_some()) {
            return Ok(T::Double);
        }
        if step <= 2
            && self.prefers_date
            && let Some(time) = self.scalars.time_type(text)?
        {
            return Ok(time);
        }
        if step <= 3 && self.prefers_date && self.scalars.is_formatted_date(text)? {
            return Ok(T::Date);
        }
        let default = if step <= 4 { &self.timestamp_type } else { &T::Timestamp };
        let timestamp = if step <= 5 { self.scalars.timestamp_type(text, default)? } else { None };
        Ok(timestamp.unwrap_or(if boolean(text).is_some() { T::Boolean } else { T::String }))
    }

    fn common_type(&self, left: &T, right: &T) -> T {
        match (left, right) {
            (T::Null, other) | (other, T::Null) => other.clone(),
            (T::Date, T::Timestamp) | (T::Timestamp, T::Date) if !self.dates_widen.0 => T::String,
            (T::Date, T::TimestampNtz) | (T::TimestampNtz, T::Date) if !self.dates_widen.1 => T::String,
            _ => wider(left, right).unwrap_or(T::String),
        }
    }

    /// What a fork found, without its buffers.
    pub fn into_types(self) -> Vec<T> {
        self.types
    }

    pub fn merge(&mut self, types: &[T]) {
        self.types = self.types.iter().zip(types).map(|(left, right)| self.common_type(left, right)).collect();
    }

    /// Names that are missing or repeated get the column's number.
    pub fn fields(&self) -> Vec<Field> {
        let names =
            self.first.iter().flat_map(|first| &first.1).map(|name| name.as_deref().filter(|_| self.has_header));
        let key = |name: &str| if self.case_sensitive { name.to_owned() } else { name.to_lowercase() };
        let counts = names.clone().flatten().map(key).counts();
        let field = |(place, (name, data_type)): (usize, (Option<&str>, &T))| {
            let name = match name {
                None | Some("") => format!("_c{place}"),
                Some(name) if counts[&key(name)] > 1 => format!("{name}{place}"),
                Some(name) => name.to_owned(),
            };
            Field::new(name, if *data_type == T::Null { T::String } else { data_type.clone() }, true)
        };
        names.zip(&self.types).enumerate().map(field).collect()
    }
}

/// Digits with at most one point and perhaps a minus, which is quicker to see than to parse.
fn is_plain_number(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let points = digits.bytes().fold(0, |others, byte| match byte {
        b'0'..=b'9' => others,
        b'.' => others + 1,
        _ => others + 2,
    });
    points <= 1 && digits.len() > points
}
