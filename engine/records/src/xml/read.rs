//! Converts XML elements to the columns of a schema.

use std::borrow::Cow;

use fulmen_common::{DataType as T, Field, Result};

use super::Naming;
use super::tree::{Kind, Reader, TOP, Tree};
use super::variant::Variants;
use crate::column::Column;
use crate::faults::{MALFORMED_RECORD, Table, excerpt, malformed};
use crate::render::BinaryStyle;
use crate::scalars::{Scalars, float};
use crate::{Mode, Options, RowParser, Rows};

pub struct Parser {
    table: Table,
    places: Places,
    converter: Converter,
    mode: Mode,
}

/// Finds the fields of a type's structs by name.
struct Places {
    by_key: foldhash::HashMap<String, usize>,
    /// The field that takes the elements which have none of their own.
    wildcard: Option<usize>,
    children: Vec<Places>,
}

impl Places {
    #[recursive::recursive]
    fn new(column: &Column, naming: &Naming, wildcard: &str) -> Self {
        let fields: &[Field] = if let T::Struct(fields) = &column.data_type { fields } else { &[] };
        Self {
            by_key: fields
                .iter()
                .enumerate()
                .map(|(place, field)| (naming.key(&field.name).into_owned(), place))
                .collect(),
            wildcard: fields.iter().position(|field| *field.name == *wildcard),
            children: column.children.iter().map(|child| Self::new(child, naming, wildcard)).collect(),
        }
    }
}

struct Converter {
    naming: Naming,
    scalars: Scalars,
    binary: BinaryStyle,
    variants: Variants,
    /// Why the last value failed.
    cause: String,
}

impl Parser {
    pub fn of_fields(fields: &[Field], options: &Options) -> Result<Self> {
        Self::new(Table::of_fields(fields, options), options)
    }

    /// The rows have a column for each field of a struct, or one of variants.
    pub fn of_type(data_type: &T, options: &Options) -> Result<Self> {
        Self::new(Table::of_type(data_type, options), options)
    }

    fn new(table: Table, options: &Options) -> Result<Self> {
        let naming = Naming::new(options)?;
        let places = Places::new(&table.root, &naming, options.get("wildcardColName").unwrap_or("xs_any"));
        let (scalars, binary, variants) =
            (Scalars::strict(options)?, BinaryStyle::of(options), Variants::new(options)?);
        let converter = Converter { naming, scalars, binary, variants, cause: String::new() };
        Ok(Self { table, places, converter, mode: options.mode() })
    }

    /// Parses a file into batches. As in Spark, a corrupt record is the whole file, and bad syntax ends it.
    pub fn parse_file(&mut self, text: &str, row_tag: &str, batch_rows: usize) -> Result<Vec<Rows>> {
        let (mut reader, mut tree, mut batches) = (Reader::new(text), Tree::default(), Vec::new());
        let mut first_malformed = None;
        loop {
            let row = self.table.root.len();
            let found = reader.next(&mut tree, |name| self.converter.naming.local(name) == row_tag);
            if matches!(found, Ok(false)) {
                break;
            }
            if !self.convert(found.map(|_| &tree))? {
                match first_malformed.filter(|_| self.mode != Mode::FailFast) {
                    Some(first) => self.table.faults.mark_again(row, first),
                    None => self.mark(row, text)?,
                }
                first_malformed.get_or_insert(row);
            }
            if found.is_err() {
                break;
            }
            // Each batch would hold its own copy of the file.
            if row + 1 >= batch_rows && first_malformed.is_none() {
                batches.push(self.table.finish()?);
            }
        }
        batches.push(self.table.finish()?);
        Ok(batches)
    }

    /// Adds a row, and gives whether it is well-formed.
    fn convert(&mut self, tree: Result<&Tree, super::tree::Invalid>) -> Result<bool> {
        let (root, converter) = (&mut self.table.root, &mut self.converter);
        let row = root.len();
        let is_whole = match tree {
            Ok(tree) if root.data_type == T::Variant => converter.node(tree, TOP, root, &self.places)?,
            Ok(tree) => converter.object(tree, TOP, root, &self.places)?,
            Err(invalid) => converter.fail(invalid.to_string()),
        };
        if root.len() == row {
            root.push_null();
        }
        Ok(is_whole)
    }

    fn mark(&mut self, row: usize, text: &str) -> Result<()> {
        self.table.faults.mark(row..row + 1, text, || malformed(MALFORMED_RECORD, text, &self.converter.cause))
    }
}

impl RowParser for Parser {
    fn push(&mut self, record: &str) -> Result<usize> {
        let (mut tree, row) = (Tree::default(), self.table.root.len());
        let found = Reader::new(record).next(&mut tree, |_| true);
        if !self.convert(found.map(|_| &tree))? {
            self.mark(row, record)?;
        }
        Ok(1)
    }

    fn push_null(&mut self) {
        self.table.root.push_null();
    }

    fn finish(&mut self) -> Result<Rows> {
        self.table.finish()
    }
}

impl Converter {
    fn fail(&mut self, cause: String) -> bool {
        self.cause = cause;
        false
    }

    /// Adds a struct, which ends before the first member that fails.
    fn object(&mut self, tree: &Tree, element: usize, column: &mut Column, places: &Places) -> Result<bool> {
        let (row, mut is_whole) = (column.len(), true);
        let place = |(name, index): (Cow<str>, usize)| {
            let wildcard = places.wildcard.filter(|_| tree.nodes[index].kind == Kind::Element);
            Some((places.by_key.get(&*self.naming.key(&name)).copied().or(wildcard)?, index))
        };
        let members: Vec<_> = self.naming.members(tree, element).filter_map(place).collect();
        for (place, index) in members {
            let (field, places) = (&mut column.children[place], &places.children[place]);
            is_whole = if matches!(field.data_type, T::Array { .. }) {
                self.node(tree, index, &mut field.children[0], &places.children[0])?
            } else if field.len() > row && !self.node(tree, index, &mut Column::new(&field.data_type), places)? {
                // An earlier member of this name keeps its value.
                false
            } else {
                field.truncate(row);
                self.node(tree, index, field, places)?
            };
            if !is_whole {
                break;
            }
        }
        let lists = column.children.iter_mut().filter(|field| matches!(field.data_type, T::Array { .. }));
        lists.filter(|list| list.has_open_entries()).for_each(Column::close_list);
        column.close_struct();
        Ok(is_whole)
    }

    /// Adds the value of an element, an attribute or a text, or adds nothing and gives false.
    #[recursive::recursive]
    fn node(&mut self, tree: &Tree, index: usize, column: &mut Column, places: &Places) -> Result<bool> {
        let (node, row) = (&tree.nodes[index], column.len());
        let mut solid =
            tree.content(index).map(|child| &tree.nodes[child]).filter(|it| it.kind != Kind::Text || !it.is_blank());
        let is_converted = match (&column.data_type, solid.next()) {
            (T::Variant, _) => {
                column.push_variant(self.variants.convert(tree, index, &self.naming, &self.scalars)?);
                true
            }
            _ if node.kind != Kind::Element => self.text(&node.text, column)?,
            (T::Struct(_), _) => self.object(tree, index, column, places)?,
            (data_type, _) if data_type.is_string() => self.text(&inner_text(tree, index), column)?,
            (_, None) => {
                column.push_null();
                true
            }
            (T::Map { .. }, Some(first)) if first.kind == Kind::Element => self.map(tree, index, column, places)?,
            (_, Some(only)) if only.kind == Kind::Text && solid.next().is_none() => self.text(&only.text, column)?,
            (data_type, _) => self.fail(format!("the element {} is not a \"{}\"", node.name, data_type.sql())),
        };
        if !is_converted {
            column.truncate(row);
        }
        Ok(is_converted)
    }

    /// Of members with one name, the last counts.
    fn map(&mut self, tree: &Tree, element: usize, column: &mut Column, places: &Places) -> Result<bool> {
        let members = self.naming.members(tree, element).map(|(name, index)| (name.into_owned(), index));
        for (name, index) in members.collect::<indexmap::IndexMap<_, _>>() {
            column.children[0].push_str(&name);
            if !self.node(tree, index, &mut column.children[1], &places.children[1])? {
                return Ok(false);
            }
        }
        column.close_list();
        Ok(true)
    }

    fn text(&mut self, text: &str, column: &mut Column) -> Result<bool> {
        let is_converted = match (self.naming.value(text), &column.data_type) {
            (None, _) | (_, T::Null) => {
                column.push_null();
                true
            }
            (Some(text @ ("0" | "1")), T::Boolean) => {
                column.push_word((text == "1").into());
                true
            }
            (Some(text), T::Date) if !self.scalars.is_formatted_date(text)? => false,
            (Some(text), T::Binary) => self.binary.parse(text).map(|bytes| column.push_bytes(&bytes)).is_some(),
            (Some(text), T::Float | T::Double) => {
                self.scalars.push(column, text)? || leading_number(text).map(|value| column.push_float(value)).is_some()
            }
            (Some(text), _) => self.scalars.push(column, text)?,
        };
        Ok(is_converted || self.fail(format!("'{}' is not a \"{}\"", excerpt(text), column.data_type.sql())))
    }
}

/// The number that a text begins with, as Java's `NumberFormat` reads `1,234.5 kg`.
fn leading_number(text: &str) -> Option<f64> {
    let start = usize::from(text.starts_with(['+', '-']));
    let length = |from: usize, allowed: &str| {
        text[from..].bytes().take_while(|it| it.is_ascii_digit() || allowed.contains(char::from(*it))).count()
    };
    let mut end = start + length(start, ",");
    if text[end..].starts_with('.') {
        end += 1 + length(end + 1, "");
    }
    float(&text[..end].replace(',', ""))
}

/// An element's content, with any tags in it and without escapes.
fn inner_text<'a>(tree: &'a Tree, element: usize) -> Cow<'a, str> {
    #[recursive::recursive]
    fn write(out: &mut String, tree: &Tree, index: usize) {
        let node = &tree.nodes[index];
        if node.kind == Kind::Text {
            return out.push_str(&node.text);
        }
        out.extend(["<", node.name]);
        for attribute in tree.children(index).map(|child| &tree.nodes[child]).filter(|it| it.kind == Kind::Attribute) {
            out.extend([" ", attribute.name, "=\"", &attribute.text, "\""]);
        }
        out.push('>');
        tree.content(index).for_each(|child| write(out, tree, child));
        out.extend(["</", node.name, ">"]);
    }
    let mut content = tree.content(element);
    match (content.next().map(|first| &tree.nodes[first]), content.next()) {
        (Some(only), None) if only.kind == Kind::Text => Cow::Borrowed(&only.text),
        _ => {
            let mut out = String::new();
            tree.content(element).for_each(|child| write(&mut out, tree, child));
            out.into()
        }
    }
}
