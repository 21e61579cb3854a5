//! Converts XML elements to the columns of a schema.
//!
//! When a field fails, Spark reads on from wherever the failure left it. What follows within the field is then taken
//! for members of the struct around it, and the next end tag for that struct's end.

use std::borrow::Cow;

use fulmen_common::{DataType as T, Field, Result};
use indexmap::IndexMap;

use super::Naming;
use super::tree::{Kind, Tree};
use super::variant::Variants;
use crate::Options;
use crate::column::Column;
use crate::faults::excerpt;
use crate::render::BinaryStyle;
use crate::scalars::{Scalars, float, integer};

/// Finds the fields of a type's structs by name.
pub struct Places {
    by_key: foldhash::HashMap<String, usize>,
    /// The field that takes the elements which have none of their own.
    wildcard: Option<usize>,
    children: Vec<Places>,
}

impl Places {
    #[recursive::recursive]
    pub fn new(column: &Column, naming: &Naming, wildcard: &str) -> Self {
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

/// A place between the tags and texts of a tree.
#[derive(Clone, Copy)]
pub struct Walk<'a> {
    tree: &'a Tree<'a>,
    /// The first node that has not been passed.
    pub next: usize,
    /// The innermost element that has begun and not ended.
    open: usize,
}

impl<'a> Walk<'a> {
    /// Just after an element's start tag.
    pub fn within(tree: &'a Tree<'a>, element: usize) -> Self {
        Self { tree, next: element + 1, open: element }
    }

    /// Whether it has come to the bad syntax of a tree that is cut short.
    pub fn has_passed_cut(&self) -> bool {
        self.next == self.tree.nodes.len() && self.open < self.tree.cut
    }

    /// The next element or text that is not blank, or `None` before an end tag.
    fn peek(&self) -> Option<usize> {
        (self.next..self.tree.nodes[self.open].end).find(|&index| {
            let node = &self.tree.nodes[index];
            node.kind == Kind::Element || (node.kind == Kind::Text && !node.is_blank())
        })
    }

    /// Passes a start tag, a text or an end tag.
    fn step(&mut self) -> Option<usize> {
        let found = self.peek();
        match found {
            Some(index) if self.is_element(index) => *self = Self::within(self.tree, index),
            Some(index) => self.next = index + 1,
            None => self.close(),
        }
        found
    }

    /// Passes the rest of the open element.
    fn close(&mut self) {
        let node = &self.tree.nodes[self.open];
        (self.next, self.open) = (node.end, node.parent);
    }

    fn is_element(&self, index: usize) -> bool {
        self.tree.nodes[index].kind == Kind::Element
    }

    fn attributes(&self) -> impl Iterator<Item = usize> + use<'a> {
        let tree = self.tree;
        tree.children(self.open).take_while(move |&index| tree.nodes[index].kind == Kind::Attribute)
    }
}

/// How a struct fared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Converted,
    /// It was added, but one of its elements failed.
    Partial,
    /// Its own text or attribute failed, and nothing was added.
    Failed,
}

pub struct Converter {
    pub naming: Naming,
    scalars: Scalars,
    binary: BinaryStyle,
    variants: Variants,
    /// Why the last value failed.
    pub cause: String,
}

impl Converter {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            naming: Naming::new(options)?,
            scalars: Scalars::strict(options)?,
            binary: BinaryStyle::of(options),
            variants: Variants::new(options)?,
            cause: String::new(),
        })
    }

    fn fail(&mut self, cause: String) -> bool {
        self.cause = cause;
        false
    }

    /// Adds the open element as a row.
    pub fn row(&mut self, walk: &mut Walk, root: &mut Column, places: &Places) -> Result<Outcome> {
        match root.data_type {
            T::Variant => self.node(walk, walk.open, root, places).map(|_| Outcome::Converted),
            _ => self.object(walk, root, places),
        }
    }

    fn object(&mut self, walk: &mut Walk, column: &mut Column, places: &Places) -> Result<Outcome> {
        let (row, mut outcome, mut attributes) = (column.len(), Outcome::Converted, walk.attributes());
        while let Some(index) = attributes.next().or_else(|| walk.step()) {
            let is_element = walk.is_element(index);
            let name = self.naming.name(&walk.tree.nodes[index]);
            let place = name.and_then(|name| places.by_key.get(&*self.naming.key(&name)).copied());
            let Some(place) = place.or(places.wildcard.filter(|_| is_element)) else {
                if is_element {
                    walk.close();
                }
                continue;
            };
            let (field, places) = (&mut column.children[place], &places.children[place]);
            let is_list = matches!(field.data_type, T::Array { .. }) && walk.tree.nodes[index].kind != Kind::Attribute;
            let mut trial = *walk;
            let is_converted = if is_list {
                self.node(walk, index, &mut field.children[0], &places.children[0])?
            } else if field.len() > row && !self.node(&mut trial, index, &mut Column::new(&field.data_type), places)? {
                // An earlier member of this name keeps its value.
                *walk = trial;
                false
            } else {
                field.truncate(row);
                self.node(walk, index, field, places)?
            };
            if !is_converted && !is_element {
                column.truncate(row);
                return Ok(Outcome::Failed);
            } else if !is_converted {
                outcome = Outcome::Partial;
            }
        }
        let lists = column.children.iter_mut().filter(|field| matches!(field.data_type, T::Array { .. }));
        lists.filter(|list| list.has_open_entries()).for_each(Column::close_list);
        column.close_struct();
        Ok(outcome)
    }

    /// Adds the value of the open element, an attribute or a text, or adds nothing and gives false.
    #[recursive::recursive]
    fn node(&mut self, walk: &mut Walk, index: usize, column: &mut Column, places: &Places) -> Result<bool> {
        let (tree, row, is_element) = (walk.tree, column.len(), walk.is_element(index));
        let is_converted = match &column.data_type {
            T::Variant => {
                column.push_variant(self.variants.convert(tree, index, &self.naming, &self.scalars)?);
                if is_element {
                    walk.close();
                }
                true
            }
            _ if !is_element => self.text(&tree.nodes[index].text, column)?,
            T::Struct(_) => self.object(walk, column, places)? == Outcome::Converted,
            data_type if data_type.is_string() => {
                walk.close();
                self.text(&inner_text(tree, index), column)?
            }
            data_type => match walk.peek() {
                None => {
                    walk.close();
                    column.push_null();
                    true
                }
                Some(first) if !walk.is_element(first) => {
                    self.text(&tree.nodes[first].text, column)? && {
                        walk.step();
                        walk.step().is_none()
                            || self.fail(format!("the element {} holds more than a value", tree.nodes[index].name))
                    }
                }
                Some(_) if matches!(data_type, T::Map { .. }) => self.map(walk, column, places)?,
                Some(_) => {
                    self.fail(format!("the element {} is not a \"{}\"", tree.nodes[index].name, data_type.sql()))
                }
            },
        };
        if !is_converted {
            column.truncate(row);
        }
        Ok(is_converted)
    }

    /// Of members with one name, the last counts.
    fn map(&mut self, walk: &mut Walk, column: &mut Column, places: &Places) -> Result<bool> {
        let (row, mut attributes, mut members, mut count) = (column.len(), walk.attributes(), IndexMap::new(), 0);
        while let Some(index) = attributes.next().or_else(|| walk.step()) {
            let Some(name) = self.naming.name(&walk.tree.nodes[index]).map(Cow::into_owned) else { continue };
            column.children[0].push_str(&name);
            members.insert(name, (index, *walk));
            count += 1;
            if !self.node(walk, index, &mut column.children[1], &places.children[1])? {
                return Ok(false);
            }
        }
        if members.len() < count {
            column.truncate(row);
            for (name, (index, mut walk)) in members {
                column.children[0].push_str(&name);
                self.node(&mut walk, index, &mut column.children[1], &places.children[1])?;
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
            // Spark reads the sign apart from the digits, so the smallest number does not fit.
            (Some(text), T::Int | T::Long) if let Some(digits) = text.strip_prefix(['+', '-']) => {
                let value = match column.data_type {
                    T::Int => integer::<i32>(digits).map(i64::from),
                    _ => integer::<i64>(digits),
                };
                let sign = if text.starts_with('-') { -1 } else { 1 };
                value.map(|value| column.push_word(value.wrapping_mul(sign))).is_some()
            }
            (Some(_), data_type) if data_type.is_nested() => false,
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
    let text = &*fulmen_plan::kernels::parse::with_ascii_digits(text);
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
