//! Writes rows as XML.

use std::borrow::Cow;
use std::fmt::Write;

use fulmen_common::ErrorKind::IllegalArgument;
use fulmen_common::{Condition, DataType, Error, Result};
use fulmen_plan::kernels::cursor::{Cell, Cursor};
use fulmen_plan::kernels::variant::{Item, Variant};

use super::Naming;
use super::tree::is_name;
use crate::Options;
use crate::render::Renderer;

const UNWRITABLE: Condition = Condition::new("INVALID_PARAMETER_VALUE.STRING", "22023", IllegalArgument);

pub struct Writer {
    naming: Naming,
    renderer: Renderer,
    row_tag: String,
    root_tag: String,
    declaration: String,
    /// The name of the elements of an array within an array.
    item_tag: String,
    indent: String,
    validates_names: bool,
}

/// A value of a column or of a variant.
#[derive(Clone, Copy)]
enum Source<'a> {
    Column(&'a Cursor<'a>, usize),
    Variant(Variant<'a>),
}

enum Content<'a> {
    Null,
    Text(Cow<'a, str>),
    List(Vec<Source<'a>>),
    Members(Vec<(Cow<'a, str>, Source<'a>)>),
}

impl Writer {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            naming: Naming::new(options)?,
            renderer: Renderer::new(options)?,
            row_tag: options.text("rowTag", "ROW").trim().to_owned(),
            root_tag: options.text("rootTag", "ROWS"),
            declaration: options.text("declaration", r#"version="1.0" encoding="UTF-8" standalone="yes""#),
            item_tag: options.text("arrayElementName", "item"),
            indent: options.text("indent", "    "),
            validates_names: options.flag("validateName", true)?,
        })
    }

    /// What precedes a file's rows.
    pub fn header(&self) -> String {
        let declaration =
            if self.declaration.is_empty() { String::new() } else { format!("<?xml {}?>\n", self.declaration) };
        format!("{declaration}<{}>{}", self.root_tag, if self.indent.is_empty() { "\n" } else { "" })
    }

    pub fn trailer(&self) -> String {
        let name = self.root_tag.split(' ').next().unwrap_or_default();
        format!("{}</{name}>", if self.indent.is_empty() { "" } else { "\n" })
    }

    /// Appends a struct or a variant as one row, which is within the root element of a file if `is_in_file`.
    pub fn write(&self, out: &mut String, cursor: &Cursor, row: usize, is_in_file: bool) -> Result<()> {
        self.element(out, &self.row_tag, self.content(Source::Column(cursor, row))?, is_in_file.into())?;
        out.push_str(if self.indent.is_empty() { "\n" } else { "" });
        Ok(())
    }

    fn content<'a>(&self, source: Source<'a>) -> Result<Content<'a>> {
        let (cursor, row) = match source {
            Source::Column(cursor, row) => (cursor, row),
            Source::Variant(variant) => return self.variant_content(variant),
        };
        Ok(match cursor.get(row) {
            Cell::Null => Content::Null,
            Cell::String(text) => Content::Text(text.into()),
            Cell::Variant(variant) => self.variant_content(variant)?,
            Cell::List(rows, elements) => Content::List(rows.map(|row| Source::Column(elements, row)).collect()),
            Cell::Struct(fields, cursors) => Content::Members(
                fields
                    .iter()
                    .zip(cursors)
                    .map(|(field, cursor)| ((*field.name).into(), Source::Column(cursor, row)))
                    .collect(),
            ),
            Cell::Map(rows, [keys, values]) => {
                let entry = |row| Ok((self.text(&keys.get(row), keys.data_type)?.into(), Source::Column(values, row)));
                Content::Members(rows.map(entry).collect::<Result<_>>()?)
            }
            cell => Content::Text(self.text(&cell, cursor.data_type)?.into()),
        })
    }

    fn variant_content<'a>(&self, variant: Variant<'a>) -> Result<Content<'a>> {
        let cell = match variant.normal_item()? {
            Item::Null => return Ok(Content::Null),
            Item::Array(members) => {
                let elements = (0..members.count).map(|index| members.value(index).map(Source::Variant));
                return elements.collect::<Result<_>>().map(Content::List);
            }
            Item::Object(members) => {
                let field = |index| Ok((members.key(index)?.into(), Source::Variant(members.value(index)?)));
                return (0..members.count).map(field).collect::<Result<_>>().map(Content::Members);
            }
            Item::Date(days) => Cell::Date(days),
            Item::Timestamp(micros) => Cell::Timestamp(micros),
            Item::TimestampNtz(micros) => Cell::TimestampNtz(micros),
            item => {
                let mut text = String::new();
                item.write_scalar(&mut text, self.renderer.zone).map_err(Error::internal)?;
                return Ok(Content::Text(text.into()));
            }
        };
        Ok(Content::Text(self.text(&cell, &DataType::Variant)?.into()))
    }

    fn text(&self, cell: &Cell, data_type: &DataType) -> Result<String> {
        let mut text = String::new();
        self.renderer.write(&mut text, cell, data_type).map(|()| text)
    }

    fn new_line(&self, out: &mut String, depth: usize) {
        if !self.indent.is_empty() {
            out.push('\n');
            out.extend(std::iter::repeat_n(self.indent.as_str(), depth));
        }
    }

    fn name<'a>(&self, name: &'a str) -> Result<&'a str> {
        if self.validates_names && !is_name(name) {
            return Err(
                UNWRITABLE.error(format!("`{name}` cannot be a name in XML. Rename it, or turn off validateName."))
            );
        }
        Ok(name)
    }

    /// The text of a value that is not nested. A null has some only with the option `nullValue`.
    fn plain<'a>(&'a self, content: &'a Content) -> Option<&'a str> {
        match content {
            Content::Null => self.naming.null_value.as_deref(),
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Writes what a field holds: nothing, an element, or one for each value of an array. Gives whether it wrote any.
    fn field(&self, out: &mut String, name: &str, content: Content, depth: usize) -> Result<bool> {
        let mut wrote = false;
        let mut write = |content: Content| {
            if !matches!(content, Content::Null) || self.naming.null_value.is_some() {
                wrote = true;
                self.element(out, name, content, depth)?;
            }
            Ok::<_, Error>(())
        };
        match content {
            Content::List(elements) => elements.into_iter().try_for_each(|element| write(self.content(element)?))?,
            single => write(single)?,
        }
        Ok(wrote)
    }

    #[recursive::recursive]
    fn element(&self, out: &mut String, name: &str, content: Content, depth: usize) -> Result<()> {
        if depth > 0 {
            self.new_line(out, depth);
        }
        out.extend(["<", self.name(name)?]);
        let mut children: Vec<(Cow<str>, Content)> = Vec::new();
        match content {
            Content::Members(members) => {
                for (name, source) in members {
                    let (content, prefix) = (self.content(source)?, &self.naming.attribute_prefix);
                    match name.strip_prefix(prefix).filter(|_| name != self.naming.value_tag) {
                        Some(attribute) => self.attribute(out, attribute, &content)?,
                        None => children.push((name, content)),
                    }
                }
            }
            Content::List(_) => children.push((self.item_tag.as_str().into(), content)),
            _ => children.push((self.naming.value_tag.as_str().into(), content)),
        }
        out.push('>');
        // Whether the last thing written inside is an element, or `None` while there is nothing.
        let mut ends_in_element = None;
        for (child, content) in children {
            if child != self.naming.value_tag {
                ends_in_element = self.field(out, &child, content, depth + 1)?.then_some(true).or(ends_in_element);
                continue;
            }
            let texts = match content {
                Content::List(elements) => elements.into_iter().map(|it| self.content(it)).collect::<Result<_>>()?,
                single => vec![single],
            };
            for text in texts.iter().filter_map(|content| self.plain(content)) {
                escape(out, text, false)?;
                ends_in_element = Some(false);
            }
        }
        match ends_in_element {
            None => out.insert(out.len() - 1, '/'),
            Some(is_element) => {
                if is_element {
                    self.new_line(out, depth);
                }
                out.extend(["</", name, ">"]);
            }
        }
        Ok(())
    }

    fn attribute(&self, out: &mut String, name: &str, content: &Content) -> Result<()> {
        if matches!(content, Content::List(_) | Content::Members(_)) {
            return Err(Error::unsupported(format_args!("a nested value in the XML attribute {name}")));
        }
        if let Some(text) = self.plain(content) {
            out.extend([" ", self.name(name)?, "=\""]);
            escape(out, text, true)?;
            out.push('"');
        }
        Ok(())
    }
}

fn escape(out: &mut String, text: &str, is_attribute: bool) -> Result<()> {
    for character in text.chars() {
        match character {
            '&' => out.push_str("&amp;"),
            '<' => out.push_str("&lt;"),
            '>' if !is_attribute && out.ends_with(']') => out.push_str("&gt;"),
            '"' if is_attribute => out.push_str("&quot;"),
            '\n' | '\t' if !is_attribute => out.push(character),
            '\n' | '\t' | '\r' => write!(out, "&#x{:x};", u32::from(character)).map_err(Error::internal)?,
            ..' ' => return Err(UNWRITABLE.error(format!("XML cannot hold the character {character:?}."))),
            _ => out.push(character),
        }
    }
    Ok(())
}
