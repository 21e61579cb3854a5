//! Infers the schema of XML elements.

use fulmen_common::{DataType as T, Field, Result};
use indexmap::map::Entry;

use super::Naming;
use super::tree::{Invalid, Kind, Reader, TOP, Tree};
use crate::faults::{MALFORMED_RECORD, malformed};
use crate::scalars::{Scalars, boolean, decimal_type, float};
use crate::shape::{Fields, Rules, Sampler, Shape, ddl};
use crate::{Mode, Options};

#[derive(Clone)]
pub struct Inference {
    shape: Shape,
    naming: Naming,
    /// The key of the value tag.
    value_key: String,
    scalars: Scalars,
    sampler: Sampler,
    mode: Mode,
    corrupt_column: String,
    infers_types: bool,
    prefers_decimal: bool,
    timestamp_type: T,
}

/// `schema_of_xml`
pub fn schema_of(text: &str, options: &Options) -> Result<String> {
    let mut inference = Inference::new(options)?;
    inference.push(text)?;
    Ok(ddl(&T::Struct(inference.fields().into()), "STRUCT"))
}

impl Inference {
    pub fn new(options: &Options) -> Result<Self> {
        let naming = Naming::new(options)?;
        Ok(Self {
            shape: Shape::Unknown,
            value_key: naming.key(&naming.value_tag).into_owned(),
            naming,
            scalars: Scalars::strict(options)?,
            sampler: Sampler::new(options.sampling_ratio()?),
            mode: options.mode(),
            corrupt_column: options.corrupt_column().to_owned(),
            infers_types: options.flag("inferSchema", true)?,
            prefers_decimal: options.flag("prefersDecimal", false)?,
            timestamp_type: options.timestamp_type(),
        })
    }

    /// Takes in a record that is one element.
    pub fn push(&mut self, record: &str) -> Result<()> {
        let mut tree = Tree::default();
        let found = Reader::new(record).next(&mut tree, |_| true);
        self.observe(found.map(|_| &tree), record)
    }

    pub fn push_file(&mut self, text: &str, row_tag: &str) -> Result<()> {
        let (mut reader, mut tree) = (Reader::new(text), Tree::default());
        loop {
            match reader.next(&mut tree, |name| self.naming.local(name) == row_tag) {
                Ok(true) => self.observe(Ok(&tree), text)?,
                Ok(false) => return Ok(()),
                Err(invalid) if reader.can_go_on(invalid) => self.observe(Err(invalid), text)?,
                Err(invalid) => return self.observe(Err(invalid), text),
            }
        }
    }

    fn observe(&mut self, tree: Result<&Tree, Invalid>, text: &str) -> Result<()> {
        let shape = match (tree, self.mode) {
            (Ok(tree), _) if self.sampler.takes_next() => Shape::Struct(self.fields_of(tree, TOP)?),
            (Ok(_), _) | (_, Mode::DropMalformed) => return Ok(()),
            (_, Mode::Permissive) => Shape::corrupt(&self.corrupt_column),
            (Err(invalid), Mode::FailFast) => return Err(malformed(MALFORMED_RECORD, text, invalid)),
        };
        self.shape.merge(shape, Rules::Xml(&self.value_key));
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.shape.merge(other.shape, Rules::Xml(&self.value_key));
    }

    pub fn fields(&self) -> Vec<Field> {
        self.shape.to_fields(Some(&T::String))
    }

    #[recursive::recursive]
    fn fields_of(&self, tree: &Tree, element: usize) -> Result<Fields> {
        let mut fields = Fields::default();
        for (name, index) in self.naming.members(tree, element) {
            let shape = match tree.nodes[index].kind {
                Kind::Element => {
                    let mut fields = self.fields_of(tree, index)?;
                    match fields.get(self.value_key.as_str()).map(|field| &field.1) {
                        Some(Shape::Array(_) | Shape::Struct(_)) => Shape::Struct(fields),
                        _ if fields.keys().any(|key| **key != *self.value_key) => Shape::Struct(fields),
                        _ => fields.pop().map(|(_, (_, shape))| shape).unwrap_or_default(),
                    }
                }
                _ => self.type_of(&tree.nodes[index].text)?.map_or(Shape::Unknown, Shape::Atom),
            };
            match fields.entry(self.naming.key(&name).into()) {
                Entry::Occupied(known) => {
                    known.into_mut().1.merge(Shape::Array(shape.into()), Rules::Xml(&self.value_key))
                }
                Entry::Vacant(new) => _ = new.insert((name.into(), shape)),
            }
        }
        Ok(fields)
    }

    fn type_of(&self, text: &str) -> Result<Option<T>> {
        if !self.infers_types {
            return Ok(Some(T::String));
        }
        let Some(text) = self.naming.value(text).filter(|text| !text.is_empty()) else { return Ok(None) };
        let is_numeric =
            text.trim_start_matches(['+', '-']).starts_with(|first: char| first.is_ascii_digit() || first == '.')
                && !text.ends_with(['d', 'D', 'f', 'F']);
        let decimal =
            if is_numeric && self.prefers_decimal { self.scalars.localised(text, decimal_type)? } else { None };
        Ok(Some(match decimal {
            _ if crate::scalars::integer::<i64>(text).is_some() => T::Long,
            Some(decimal) => decimal,
            None if is_numeric && float::<f64>(text).is_some() => T::Double,
            None if boolean(text).is_some() => T::Boolean,
            None if let Some(time) = self.scalars.time_type(text)? => time,
            None if self.scalars.is_formatted_date(text)? => T::Date,
            None => self.scalars.timestamp_type(text, &self.timestamp_type)?.unwrap_or(T::String),
        }))
    }
}
