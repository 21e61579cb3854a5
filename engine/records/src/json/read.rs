//! Parses JSON records into the columns of a schema.

use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Error, Field, Result};
use fulmen_plan::kernels::calendar::MICROS_PER_SECOND;
use fulmen_plan::kernels::variant::Builder;

use super::copy::{Target, copy};
use super::lexer::{Invalid, Lexer, Syntax, Token};
use super::salvage::Salvage;
use super::variant::{Refusal, build};
use crate::column::Column;
use crate::faults::{MALFORMED_RECORD, Table, excerpt, malformed};
use crate::scalars::{Scalars, from_base64, plain_decimal};
use crate::{Options, RowParser, Rows};

const ARRAY_AS_STRUCT: Condition =
    Condition::new("MALFORMED_RECORD_IN_PARSING.CANNOT_PARSE_JSON_ARRAYS_AS_STRUCTS", "22023", Runtime);
const STRING_AS_NUMBER: Condition =
    Condition::new("MALFORMED_RECORD_IN_PARSING.CANNOT_PARSE_STRING_AS_DATATYPE", "22023", Runtime);

/// Where records come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// An array gives a row for each element, and a string column keeps the exact text of any other value.
    File,
    /// As a file, but such values are written anew.
    Strings,
    /// `from_json`, which gives at most one row.
    Function,
}

pub struct Parser {
    table: Table,
    names: Names,
    syntax: Syntax,
    source: Source,
    converter: Converter,
}

/// Finds the fields of a type's structs by name.
#[derive(Default)]
pub struct Names {
    pub places: foldhash::HashMap<Box<str>, usize>,
    /// The spelling and the field of each name in the last object. Records mostly repeat them.
    recent: Vec<(String, Option<usize>)>,
    pub children: Vec<Names>,
}

impl Names {
    #[recursive::recursive]
    fn new(column: &Column) -> Self {
        let fields: &[Field] = if let T::Struct(fields) = &column.data_type { fields } else { &[] };
        let places = fields.iter().enumerate().map(|(place, field)| ((*field.name).into(), place)).collect();
        Self { places, recent: Vec::new(), children: column.children.iter().map(Self::new).collect() }
    }

    /// Reads the name of an object's field number `ordinal`.
    #[inline(always)]
    fn read(&mut self, lexer: &mut Lexer, ordinal: usize) -> Result<Option<usize>, Invalid> {
        match self.recent.get(ordinal) {
            Some((spelling, place)) if lexer.eat_name(spelling) => Ok(*place),
            _ => self.look_up(lexer, ordinal),
        }
    }

    fn look_up(&mut self, lexer: &mut Lexer, ordinal: usize) -> Result<Option<usize>, Invalid> {
        let name = lexer.name()?;
        let place = self.places.get(&*name.to_text()).copied();
        if self.recent.len() == ordinal {
            self.recent.push(Default::default());
        }
        let recent = &mut self.recent[ordinal];
        recent.0.clear();
        // A name in single quotes may hold a double one.
        if !name.raw.contains('"') {
            recent.0.extend(["\"", name.raw, "\":"]);
        }
        recent.1 = place;
        Ok(place)
    }
}

/// How a value fared. The lexer has passed it in every case.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Converted,
    /// It was added, with nulls for some parts.
    Partial,
    /// Nothing was added.
    Failed,
}

/// Why a record was given up.
pub enum Stop {
    Invalid,
    Error(Error),
}

impl From<Invalid> for Stop {
    fn from(_: Invalid) -> Self {
        Self::Invalid
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub struct Converter {
    scalars: Scalars,
    non_numeric_numbers: bool,
    pub is_bytes: bool,
    pub keeps_source_text: bool,
    pub keeps_nested_parts: bool,
    /// Whether a field has replaced an earlier one of its name, which would have stayed had it failed.
    has_replaced: bool,
    /// Whether the values of malformed records are seen.
    is_permissive: bool,
    allows_empty_strings: bool,
    allows_duplicate_keys: bool,
    scratch: String,
    variant: Builder,
    /// Why the record's first value failed. It is only noted where it will be raised.
    cause: Option<(Condition, String)>,
    notes_causes: bool,
}

impl Parser {
    pub fn of_fields(fields: &[Field], source: Source, options: &Options) -> Result<Self> {
        Self::new(Table::of_fields(fields, options), source, options)
    }

    /// The rows have a column for each field of a struct, or one of any other type.
    pub fn of_type(data_type: &T, options: &Options) -> Result<Self> {
        Self::new(Table::of_type(data_type, options), Source::Function, options)
    }

    fn new(table: Table, source: Source, options: &Options) -> Result<Self> {
        let syntax = Syntax::of(options)?;
        let is_bytes = source == Source::File && options.get("encoding").or(options.get("charset")).is_none();
        let converter = Converter {
            scalars: Scalars::new(options, "session.jsonFallback")?,
            non_numeric_numbers: syntax.non_numeric_numbers,
            is_bytes,
            has_replaced: false,
            is_permissive: options.mode() == crate::Mode::Permissive,
            keeps_source_text: is_bytes && options.flag("session.exactStrings", true)?,
            keeps_nested_parts: options.flag("session.partialResults", true)?,
            allows_empty_strings: options.flag("session.allowEmptyString", false)?,
            allows_duplicate_keys: options.flag("session.allowDuplicateKeys", false)?,
            scratch: String::new(),
            variant: Builder::default(),
            cause: None,
            notes_causes: options.mode() == crate::Mode::FailFast,
        };
        Ok(Self { names: Names::new(&table.root), table, syntax, source, converter })
    }
}

impl RowParser for Parser {
    fn push(&mut self, record: &str) -> Result<usize> {
        let Self { table: Table { root, faults }, names, converter, source, .. } = self;
        let text = if *source == Source::File { record.strip_prefix('\u{FEFF}').unwrap_or(record) } else { record };
        let (mut lexer, first) = (Lexer::new(text, &self.syntax), root.len());
        let (mut outcome, is_irregular) = match converter.record(&mut lexer, root, names, *source) {
            Ok(Outcome::Converted) => return Ok(root.len() - first),
            Ok(outcome) => (outcome, std::mem::take(&mut converter.has_replaced) || !converter.keeps_nested_parts),
            Err(Stop::Invalid) => {
                converter.cause = None;
                (converter.fail(MALFORMED_RECORD, || lexer.to_string()), true)
            }
            Err(Stop::Error(error)) => return Err(error),
        };
        if is_irregular && converter.is_permissive {
            root.truncate(first);
            let kept = Salvage::new(text, &self.syntax, converter).record(root, names, *source)?;
            outcome =
                match kept.map(|kept| converter.record(&mut Lexer::new(&kept, &self.syntax), root, names, *source)) {
                    Some(Ok(outcome)) if root.len() > first => outcome,
                    Some(Err(Stop::Error(error))) => return Err(error),
                    _ => Outcome::Failed,
                };
        }
        if outcome == Outcome::Failed {
            root.truncate(first);
            root.push_null();
        }
        faults.mark(first..root.len(), record, || {
            let (condition, cause) = converter.cause.take().unwrap_or((MALFORMED_RECORD, "it does not fit".to_owned()));
            malformed(condition, record, cause)
        })?;
        Ok(root.len() - first)
    }

    fn push_null(&mut self) {
        self.table.root.push_null();
    }

    fn finish(&mut self) -> Result<Rows> {
        self.table.finish()
    }
}

impl Converter {
    #[cold]
    fn fail(&mut self, condition: Condition, cause: impl FnOnce() -> String) -> Outcome {
        if self.notes_causes {
            self.cause.get_or_insert_with(|| (condition, cause()));
        }
        Outcome::Failed
    }

    /// Fails unless the text of one value that is not nested fits the column, to which nothing is added.
    pub fn check(&mut self, text: &str, syntax: &Syntax, column: &mut Column) -> Result<(), Stop> {
        let (mut lexer, row) = (Lexer::new(text, syntax), column.len());
        let token = lexer.value()?;
        let outcome = self.value(&mut lexer, token, column, &mut Names::default());
        column.truncate(row);
        if outcome? == Outcome::Converted { Ok(()) } else { Err(Stop::Invalid) }
    }

    fn record(
        &mut self,
        lexer: &mut Lexer,
        root: &mut Column,
        names: &mut Names,
        source: Source,
    ) -> Result<Outcome, Stop> {
        let Some(token) = lexer.root()? else { return Ok(Outcome::Converted) };
        match (token, &root.data_type) {
            (Token::Object, T::Struct(_)) => self.object(lexer, root, names),
            (Token::Array, T::Struct(_)) if source == Source::Function => {
                Ok(self.fail(ARRAY_AS_STRUCT, || "it is an array, where the schema is a struct".to_owned()))
            }
            (Token::Array, T::Struct(_)) => {
                let mut outcome = Outcome::Converted;
                while outcome != Outcome::Failed && lexer.has_element()? {
                    outcome = outcome.max(match lexer.value()? {
                        Token::Object => self.object(lexer, root, names)?,
                        _ => self.fail(MALFORMED_RECORD, || "an element of its array is not an object".to_owned()),
                    });
                }
                Ok(outcome)
            }
            (Token::Object, T::Array { element, .. }) if matches!(**element, T::Struct(_)) => {
                let outcome = self.object(lexer, &mut root.children[0], &mut names.children[0])?;
                root.close_list();
                Ok(outcome)
            }
            (Token::Null, data_type) if *data_type != T::Variant => {
                Ok(self.fail(MALFORMED_RECORD, || "it is null".to_owned()))
            }
            _ => self.value(lexer, token, root, names),
        }
    }

    #[inline(always)]
    fn object(&mut self, lexer: &mut Lexer, column: &mut Column, names: &mut Names) -> Result<Outcome, Stop> {
        let (row, mut ordinal, mut outcome) = (column.len(), 0, Outcome::Converted);
        while lexer.has_field()? {
            match names.read(lexer, ordinal)? {
                Some(place) => {
                    let (token, field) = (lexer.value()?, &mut column.children[place]);
                    // Of two fields with one name, the last counts.
                    if field.len() > row {
                        field.truncate(row);
                        self.has_replaced = true;
                    }
                    if self.value(lexer, token, field, &mut names.children[place])? != Outcome::Converted {
                        outcome = Outcome::Partial;
                    }
                }
                None => lexer.skip_value()?,
            }
            ordinal += 1;
        }
        column.close_struct();
        Ok(outcome)
    }

    #[inline(always)]
    fn value(
        &mut self,
        lexer: &mut Lexer,
        token: Token,
        column: &mut Column,
        names: &mut Names,
    ) -> Result<Outcome, Stop> {
        match (token, &column.data_type) {
            (Token::String(text), T::String) => column.push_str(text.decode(&mut self.scratch)),
            (Token::Integer(text), T::Long) if let Ok(value) = text.parse() => column.push_word(value),
            (Token::Integer("-0"), T::Float | T::Double) => column.push_float(0.0),
            (Token::Integer(text) | Token::Float(text), T::Double) if let Ok(value) = text.parse() => {
                column.push_float(value);
            }
            (Token::Boolean(value), T::Boolean) => column.push_word(value.into()),
            (Token::Object, T::Struct(_) | T::Map { .. }) | (Token::Array, T::Array { .. }) => {
                return self.container(lexer, token, column, names);
            }
            _ => return self.other(lexer, token, column),
        }
        Ok(Outcome::Converted)
    }

    /// One bad element spoils an array or a map, but a struct keeps its other fields.
    #[recursive::recursive]
    fn container(
        &mut self,
        lexer: &mut Lexer,
        token: Token,
        column: &mut Column,
        names: &mut Names,
    ) -> Result<Outcome, Stop> {
        let (row, is_array, mut outcome) = (column.len(), matches!(token, Token::Array), Outcome::Converted);
        if matches!(column.data_type, T::Struct(_)) {
            outcome = self.object(lexer, column, names)?;
        } else {
            while if is_array { lexer.has_element()? } else { lexer.has_field()? } {
                let place = usize::from(!is_array);
                if !is_array {
                    column.children[0].push_str(lexer.name()?.decode(&mut self.scratch));
                }
                let member = lexer.value()?;
                outcome =
                    outcome.max(self.value(lexer, member, &mut column.children[place], &mut names.children[place])?);
            }
            column.close_list();
        }
        if outcome == Outcome::Failed || (outcome == Outcome::Partial && !self.keeps_nested_parts) {
            column.truncate(row);
            return Ok(Outcome::Failed);
        }
        Ok(outcome)
    }

    fn other(&mut self, lexer: &mut Lexer, token: Token, column: &mut Column) -> Result<Outcome, Stop> {
        let mut condition = MALFORMED_RECORD;
        let is_converted = match (token, &column.data_type) {
            (_, T::Variant) => return self.variant(lexer, token, column),
            (Token::Null, _) | (_, T::Null) => {
                column.push_null();
                lexer.skip(token).map(|()| true)?
            }
            (Token::String(text), T::Binary) => {
                from_base64(text.decode(&mut self.scratch)).map(|bytes| column.push_bytes(&bytes)).is_some()
            }
            (Token::String(text), data_type) if data_type.is_string() => {
                self.scalars.push(column, text.decode(&mut self.scratch))?
            }
            (_, data_type) if data_type.is_string() => {
                if self.keeps_source_text {
                    column.push_str(lexer.source_of(token)?);
                } else {
                    self.scratch.clear();
                    copy(lexer, token, &mut self.scratch, Target::Bytes)?;
                    column.push_str(&self.scratch);
                }
                true
            }
            (Token::String(text), data_type) if text.raw.is_empty() => {
                let is_null =
                    self.allows_empty_strings && !matches!(data_type, T::Float | T::Double | T::Date | T::Timestamp);
                is_null.then(|| column.push_null()).is_some()
            }
            (Token::String(text), T::Float | T::Double) => {
                condition = STRING_AS_NUMBER;
                let is_word = matches!(text.raw, "NaN" | "Infinity" | "+Infinity" | "-Infinity" | "+INF" | "-INF");
                let value = text.raw.parse().ok().filter(|_| is_word && self.non_numeric_numbers);
                value.map(|value| column.push_float(value)).is_some()
            }
            (Token::String(_), T::Boolean | T::Byte | T::Short | T::Int | T::Long) => false,
            (Token::String(text), data_type) => {
                let (is_date, text) = (*data_type == T::Date, text.decode(&mut self.scratch));
                self.scalars.push(column, text)?
                    || (is_date
                        && self.scalars.date_from_days(text).map(|days| column.push_word(days.into())).is_some())
            }
            // Jackson takes 128 to 255 for the bytes with those bits.
            (Token::Integer(text), T::Byte) => {
                text.parse().ok().filter(|value| (-128..256).contains(value)).map(|it| column.push_word(it)).is_some()
            }
            (Token::Integer(text), T::Short | T::Int) => self.scalars.push(column, text)?,
            (Token::Integer(text), T::Timestamp) => {
                text.parse::<i64>().map(|seconds| column.push_word(seconds.wrapping_mul(MICROS_PER_SECOND))).is_ok()
            }
            (Token::Integer(text) | Token::Float(text), T::Float) => {
                text.parse::<f32>().map(|value| column.push_float(value.into())).is_ok()
            }
            (Token::Integer(text) | Token::Float(text), &T::Decimal(precision, scale)) => {
                plain_decimal(text, precision, scale).map(|value| column.push_decimal(value)).is_some()
            }
            _ => false,
        };
        if is_converted {
            return Ok(Outcome::Converted);
        }
        let text = lexer.source_of(token)?;
        Ok(self.fail(condition, || format!("{} is not a \"{}\"", excerpt(text), column.data_type.sql())))
    }

    fn variant(&mut self, lexer: &mut Lexer, token: Token, column: &mut Column) -> Result<Outcome, Stop> {
        let start = lexer.clone();
        self.variant.clear();
        let built = build(lexer, token, &mut self.variant, self.allows_duplicate_keys);
        let error = match built.and_then(|()| self.variant.finish().map_err(Refusal::Unfit)) {
            Ok(variant) => {
                column.push_variant(variant);
                return Ok(Outcome::Converted);
            }
            Err(Refusal::Invalid) => return Err(Stop::Invalid),
            Err(Refusal::Unfit(error)) => error,
        };
        *lexer = start;
        lexer.skip(token)?;
        Ok(self.fail(MALFORMED_RECORD, || error.message().trim_end_matches('.').to_owned()))
    }
}
