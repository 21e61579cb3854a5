//! Infers the schema of JSON records.

use fulmen_common::ErrorKind::Execution;
use fulmen_common::{Condition, DataType as T, Error, Field, Result};

use super::lexer::{Lexed, Lexer, Syntax, Token};
use crate::faults::{MALFORMED_RECORD, excerpt, malformed};
use crate::scalars::{Scalars, decimal_type};
use crate::shape::{Fields, Rules, Sampler, Shape, ddl, wider};
use crate::{Mode, Options};

const NOT_AN_OBJECT: Condition = Condition::new("INVALID_JSON_RECORD_TYPE", "22023", Execution);

#[derive(Clone)]
pub struct Inference {
    /// A struct, or unknown.
    shape: Shape,
    syntax: Syntax,
    sampler: Sampler,
    mode: Mode,
    corrupt_column: String,
    drops_unknown: bool,
    atoms: Atoms,
}

/// Gives single values their types.
#[derive(Clone)]
struct Atoms {
    scalars: Scalars,
    all_strings: bool,
    prefers_decimal: bool,
    /// The session's kind of timestamp, if timestamps are inferred.
    timestamps: Option<T>,
    /// The first error of a pattern or a locale.
    error: Option<Error>,
}

/// `schema_of_json`
pub fn schema_of(text: &str, options: &Options) -> Result<String> {
    let mut inference = Inference::new(options)?;
    let mut lexer = Lexer::new(text, &inference.syntax);
    let shape = lexer.root().and_then(|token| inference.atoms.shape(&mut lexer, token.unwrap_or(Token::Null)));
    let shape = shape.map_err(|_| MALFORMED_RECORD.error(format!("`{}` has no schema: {lexer}.", excerpt(text))))?;
    inference.atoms.error.take().map_or(Ok(()), Err)?;
    let empty = T::Struct([].into());
    let data_type = shape.to_type(inference.unknown()).unwrap_or_else(|| match &shape {
        Shape::Struct(_) => empty,
        Shape::Array(element) if matches!(**element, Shape::Struct(_)) => {
            T::Array { element: empty.into(), contains_null: true }
        }
        _ => T::String,
    });
    Ok(ddl(&data_type, "STRUCT"))
}

impl Inference {
    pub fn new(options: &Options) -> Result<Self> {
        let atoms = Atoms {
            scalars: Scalars::strict(options)?,
            all_strings: options.flag("primitivesAsString", false)?,
            prefers_decimal: options.flag("prefersDecimal", false)?,
            timestamps: options.flag("inferTimestamp", false)?.then(|| options.timestamp_type()),
            error: None,
        };
        Ok(Self {
            shape: Shape::Unknown,
            syntax: Syntax::of(options)?,
            sampler: Sampler::new(options.sampling_ratio()?),
            mode: options.mode(),
            corrupt_column: options.corrupt_column().to_owned(),
            drops_unknown: options.flag("dropFieldIfAllNull", false)?,
            atoms,
        })
    }

    pub fn push(&mut self, record: &str) -> Result<()> {
        if !self.sampler.takes_next() {
            return Ok(());
        }
        let start = Lexer::new(record.strip_prefix('\u{FEFF}').unwrap_or(record), &self.syntax);
        // Most records add nothing, which can be seen without building their shape.
        let mut lexer = start.clone();
        if matches!(lexer.root(), Ok(Some(Token::Object))) && self.atoms.fits(&mut lexer, Token::Object, &self.shape) {
            return Ok(());
        }
        let mut lexer = start;
        let mut shape = lexer.root().and_then(|token| self.atoms.shape(&mut lexer, token.unwrap_or(Token::Null)));
        self.atoms.error.take().map_or(Ok(()), Err)?;
        while let Ok(Shape::Array(element)) = shape {
            shape = Ok(*element);
        }
        let shape = match (shape, self.mode) {
            (Ok(shape @ (Shape::Unknown | Shape::Struct(_))), _) => shape,
            (_, Mode::Permissive) => Shape::corrupt(&self.corrupt_column),
            (_, Mode::DropMalformed) => Shape::Unknown,
            (Ok(_), Mode::FailFast) => return Err(malformed(NOT_AN_OBJECT, record, "it is not an object")),
            (Err(_), Mode::FailFast) => return Err(malformed(MALFORMED_RECORD, record, lexer)),
        };
        self.shape.merge(shape, Rules::Json);
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.shape.merge(other.shape, Rules::Json);
    }

    pub fn fields(&self) -> Vec<Field> {
        self.shape.to_fields(self.unknown())
    }

    fn unknown(&self) -> Option<&'static T> {
        if self.drops_unknown { None } else { Some(&T::String) }
    }
}

impl Atoms {
    /// `None` for a null, an empty string or a container.
    #[inline]
    fn of(&mut self, token: Token) -> Option<T> {
        Some(match token {
            Token::Null | Token::Object | Token::Array => return None,
            Token::String(text) if text.raw.is_empty() => return None,
            Token::String(text) if self.prefers_decimal || self.timestamps.is_some() => {
                let inferred = self.of_string(&text.to_text());
                inferred.unwrap_or_else(|error| self.error.replace(error).and(None)).unwrap_or(T::String)
            }
            Token::String(_) => T::String,
            _ if self.all_strings => T::String,
            Token::Boolean(_) => T::Boolean,
            Token::Integer(text) if text.len() < 19 || text.parse::<i64>().is_ok() => T::Long,
            Token::Float(_) if !self.prefers_decimal => T::Double,
            Token::Integer(text) | Token::Float(text) => decimal_type(text).unwrap_or(T::Double),
        })
    }

    fn of_string(&self, text: &str) -> Result<Option<T>> {
        let decimal = if self.prefers_decimal { self.scalars.localised(text, decimal_type)? } else { None };
        match &self.timestamps {
            Some(default) if decimal.is_none() => match self.scalars.time_type(text)? {
                None => self.scalars.timestamp_type(text, default),
                time => Ok(time),
            },
            _ => Ok(decimal),
        }
    }

    #[recursive::recursive]
    fn shape(&mut self, lexer: &mut Lexer, token: Token) -> Lexed<Shape> {
        Ok(match token {
            Token::Object => {
                let mut fields = Fields::default();
                while let Some(key) = lexer.key()? {
                    let (name, token): (Box<str>, _) = (key.to_text().into(), lexer.value()?);
                    let shape = self.shape(lexer, token)?;
                    fields.entry(name.clone()).or_insert((name, Shape::Unknown)).1.merge(shape, Rules::Json);
                }
                Shape::Struct(fields)
            }
            Token::Array => {
                let mut element = Shape::Unknown;
                while lexer.has_element()? {
                    let token = lexer.value()?;
                    element.merge(self.shape(lexer, token)?, Rules::Json);
                }
                Shape::Array(element.into())
            }
            _ => self.of(token).map_or(Shape::Unknown, Shape::Atom),
        })
    }

    /// Whether the value is valid, and merging its shape would leave `shape` as it is.
    #[inline]
    fn fits(&mut self, lexer: &mut Lexer, token: Token, shape: &Shape) -> bool {
        match (token, shape) {
            (_, Shape::Atom(T::String)) => lexer.skip(token).is_ok(),
            (Token::Object | Token::Array, _) => self.container_fits(lexer, token, shape).unwrap_or(false),
            _ => self.of(token).is_none_or(|found| match shape {
                Shape::Atom(known) => *known == found || wider(known, &found).as_ref() == Some(known),
                _ => false,
            }),
        }
    }

    #[recursive::recursive]
    fn container_fits(&mut self, lexer: &mut Lexer, token: Token, shape: &Shape) -> Lexed<bool> {
        let mut next = 0;
        loop {
            let member = match (token, shape) {
                (Token::Array, Shape::Array(element)) if lexer.has_element()? => element,
                (Token::Object, Shape::Struct(fields)) if let Some(key) = lexer.key()? => {
                    let is_next =
                        !key.has_escapes && fields.get_index(next).is_some_and(|(name, _)| **name == *key.raw);
                    let place = if is_next { Some(next) } else { fields.get_index_of(&*key.to_text()) };
                    let Some(place) = place else { return Ok(false) };
                    next = place + 1;
                    &fields[place].1
                }
                (Token::Array, Shape::Array(_)) | (Token::Object, Shape::Struct(_)) => return Ok(true),
                _ => return Ok(false),
            };
            let token = lexer.value()?;
            if !self.fits(lexer, token, member) {
                return Ok(false);
            }
        }
    }
}
