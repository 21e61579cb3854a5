//! Finds what Spark keeps of a malformed record, and writes that as valid JSON.
//!
//! When a field fails, Spark reads on from wherever the failure left it, so the rest of a nested value can be taken
//! for fields of the objects around it.

use std::collections::BTreeMap;

use fulmen_common::{DataType as T, Error, Result};
use fulmen_plan::kernels::variant::write_json_string;
use itertools::Itertools;

use super::lexer::{Invalid, Syntax};
use super::read::{Converter, Names, Source, Stop};
use super::stream::{Bracket, Event, Stream};
use crate::column::Column;

/// The text of a value, and whether none of it failed.
type Kept = std::result::Result<(String, bool), Stop>;

pub struct Salvage<'a> {
    stream: Stream<'a>,
    syntax: &'a Syntax,
    converter: &'a mut Converter,
}

impl<'a> Salvage<'a> {
    pub fn new(text: &'a str, syntax: &'a Syntax, converter: &'a mut Converter) -> Self {
        Self { stream: Stream::new(text, syntax, converter.is_bytes), syntax, converter }
    }

    /// Leaves `root` as it was.
    pub fn record(mut self, root: &mut Column, names: &Names, source: Source) -> Result<Option<String>, Error> {
        let kept = match (self.stream.advance(), &root.data_type) {
            (Ok(Event::Open(Bracket::Object)), T::Struct(_)) => self.object(root, names, true),
            (Ok(Event::Open(Bracket::Array)), T::Struct(_)) if source != Source::Function => self.array(root, names),
            (Ok(Event::Open(Bracket::Object)), T::Array { element, .. }) if matches!(**element, T::Struct(_)) => {
                self.object(&mut root.children[0], &names.children[0], false)
            }
            (Ok(Event::Open(_)), T::Array { .. } | T::Map { .. }) => self.value(root, names),
            _ => return Ok(None),
        };
        match kept {
            Ok((text, _)) => Ok(Some(text)),
            Err(Stop::Invalid) => Ok(None),
            Err(Stop::Error(error)) => Err(error),
        }
    }

    fn has_member(&mut self, bracket: Bracket) -> Result<bool, Invalid> {
        Ok(![Event::Nothing, Event::Close(bracket)].contains(&self.stream.advance()?))
    }

    #[recursive::recursive]
    fn value(&mut self, column: &mut Column, names: &Names) -> Kept {
        if self.stream.current == Event::Name {
            self.stream.advance()?;
        }
        let text = match (self.stream.current, &column.data_type) {
            (Event::Open(Bracket::Object), T::Struct(_)) => return self.object(column, names, false),
            (Event::Open(Bracket::Object), T::Map { .. }) => return self.map(column, names),
            (Event::Open(Bracket::Array), T::Array { .. }) => {
                return self.array(&mut column.children[0], &names.children[0]);
            }
            (Event::Nothing, _) | (_, T::Null) => "null",
            (Event::Close(bracket), data_type) if data_type.is_string() && self.converter.keeps_source_text => {
                if bracket == Bracket::Array {
                    r#""]""#
                } else {
                    r#""}""#
                }
            }
            (Event::Scalar, _) | (Event::Open(_), T::Variant) => self.stream.source()?,
            (Event::Open(_), data_type) if data_type.is_string() => self.stream.source()?,
            _ => return Err(Stop::Invalid),
        };
        self.converter.check(text, self.syntax, column).map(|()| (text.to_owned(), true))
    }

    /// A value within another.
    fn member(&mut self, column: &mut Column, names: &Names) -> Kept {
        match self.value(column, names)? {
            (_, false) if !self.converter.keeps_nested_parts => Err(Stop::Invalid),
            kept => Ok(kept),
        }
    }

    /// A field's value, unless it fails and reading goes on.
    fn field(&mut self, column: &mut Column, names: &Names, is_root: bool) -> Result<Option<(String, bool)>, Stop> {
        match self.member(column, names) {
            Err(Stop::Invalid) if is_root || self.converter.keeps_nested_parts => {
                self.stream.skip_container()?;
                Ok(None)
            }
            kept => kept.map(Some),
        }
    }

    fn object(&mut self, column: &mut Column, names: &Names, is_root: bool) -> Kept {
        let (mut fields, mut is_whole) = (BTreeMap::new(), true);
        while self.has_member(Bracket::Object)? {
            let name = self.stream.name().map(|name| name.to_text());
            let Some((name, &place)) = name.and_then(|name| names.places.get_key_value(&*name)) else {
                self.stream.skip_container()?;
                continue;
            };
            let kept = self.field(&mut column.children[place], &names.children[place], is_root)?;
            is_whole &= matches!(kept, Some((_, true)));
            fields.extend(kept.map(|(text, _)| (place, entry(name, &text))));
        }
        Ok((format!("{{{}}}", fields.values().join(",")), is_whole))
    }

    fn map(&mut self, column: &mut Column, names: &Names) -> Kept {
        let (mut entries, mut is_whole) = (Vec::new(), true);
        while self.has_member(Bracket::Object)? {
            let (name, kept) = (self.stream.name(), self.field(&mut column.children[1], &names.children[1], false)?);
            is_whole &= matches!(kept, Some((_, true)));
            entries.push(name.zip(kept).map(|(name, (text, _))| entry(&name.to_text(), &text)));
        }
        let entries: Vec<_> = entries.into_iter().collect::<Option<_>>().ok_or(Invalid)?;
        Ok((format!("{{{}}}", entries.join(",")), is_whole))
    }

    fn array(&mut self, elements: &mut Column, names: &Names) -> Kept {
        let (mut texts, mut is_whole) = (Vec::new(), true);
        while self.has_member(Bracket::Array)? {
            let (text, is_element_whole) = self.member(elements, names)?;
            texts.push(text);
            is_whole &= is_element_whole;
        }
        Ok((format!("[{}]", texts.join(",")), is_whole))
    }
}

fn entry(name: &str, value: &str) -> String {
    let mut entry = String::new();
    write_json_string(&mut entry, name);
    entry + ":" + value
}
