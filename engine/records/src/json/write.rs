//! Writes values as JSON.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::Value;
use fulmen_plan::kernels::cursor::{Cell, Cursor};
use fulmen_plan::kernels::text::any_byte;
use fulmen_plan::kernels::variant::{is_escaped_in_json, write_json_string};

use super::copy::escape;
use crate::Options;
use crate::render::Renderer;

pub struct Writer {
    renderer: Renderer,
    omits_null_fields: bool,
    is_pretty: bool,
    sorts_keys: bool,
    escapes_non_ascii: bool,
}

impl Writer {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            renderer: Renderer::new(options)?,
            omits_null_fields: options.flag("ignoreNullFields", true)?,
            is_pretty: options.flag("pretty", false)?,
            sorts_keys: options.flag("sortKeys", false)?,
            escapes_non_ascii: options.flag("writeNonAsciiCharacterAsCodePoint", false)?,
        })
    }

    /// Appends one row's value.
    pub fn write(&self, out: &mut String, cursor: &Cursor, row: usize) -> Result<()> {
        let start = out.len();
        self.value(out, cursor, row, 0)?;
        if self.escapes_non_ascii {
            escape(out, start, |character| !character.is_ascii());
        }
        Ok(())
    }

    /// `depth` counts the objects around the value.
    #[inline]
    fn value(&self, out: &mut String, cursor: &Cursor, row: usize, depth: usize) -> Result<()> {
        let cell = cursor.get(row);
        match cell {
            Cell::Null => out.push_str("null"),
            Cell::String(text) => write_json_string(out, text),
            Cell::Binary(bytes) => write_json_string(out, &STANDARD.encode(bytes)),
            Cell::List(..) | Cell::Map(..) | Cell::Struct(..) => self.container(out, cell, row, depth)?,
            Cell::Boolean(_) | Cell::Integer(_) | Cell::Decimal(..) | Cell::Variant(_) => {
                self.renderer.write(out, &cell, cursor.data_type)?;
            }
            Cell::Float(value) if value.is_finite() => self.renderer.write(out, &cell, cursor.data_type)?,
            Cell::Double(value) if value.is_finite() => self.renderer.write(out, &cell, cursor.data_type)?,
            _ => {
                out.push('"');
                let start = out.len();
                self.renderer.write(out, &cell, cursor.data_type)?;
                // A pattern may hold any character.
                if any_byte(&out[start..], is_escaped_in_json) {
                    let text = out.split_off(start - 1);
                    write_json_string(out, &text[1..]);
                } else {
                    out.push('"');
                }
            }
        }
        Ok(())
    }

    #[recursive::recursive]
    fn container(&self, out: &mut String, cell: Cell, row: usize, depth: usize) -> Result<()> {
        match cell {
            Cell::Struct(fields, cursors) => {
                // A field that is left out would be read as its default.
                let has_default =
                    |field: &Field| field.metadata.0.as_ref().is_some_and(|text| text.contains("EXISTS_DEFAULT"));
                let present = fields
                    .iter()
                    .zip(cursors)
                    .filter(|(field, cursor)| !self.omits_null_fields || !cursor.is_null(row) || has_default(field));
                self.object(out, present.map(|(Field { name, .. }, cursor)| Ok((&**name, cursor, row))), depth)
            }
            Cell::Map(rows, [keys, values]) => {
                let entry = |row| match keys.get(row) {
                    Cell::String(key) => Ok((std::borrow::Cow::Borrowed(key), values, row)),
                    _ => {
                        let mut key = String::new();
                        self.key_text(&mut key, keys, row).map(|()| (key.into(), values, row))
                    }
                };
                self.object(out, rows.map(entry), depth)
            }
            Cell::List(rows, elements) => {
                let space = if self.is_pretty { " " } else { "" };
                out.push('[');
                for row in rows.clone() {
                    out.extend([if row > rows.start { "," } else { "" }, space]);
                    self.value(out, elements, row, depth)?;
                }
                out.extend([space, "]"]);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn object<'a, K: AsRef<str>>(
        &self,
        out: &mut String,
        mut members: impl Iterator<Item = Result<(K, &'a Cursor<'a>, usize)>>,
        depth: usize,
    ) -> Result<()> {
        let new_line = |out: &mut String, depth: usize| {
            if self.is_pretty {
                out.push('\n');
                out.extend(std::iter::repeat_n("  ", depth));
            }
        };
        out.push('{');
        let start = out.len();
        let mut write = |(key, cursor, row): (K, &Cursor, usize)| {
            if out.len() > start {
                out.push(',');
            }
            new_line(out, depth + 1);
            write_json_string(out, key.as_ref());
            out.push_str(if self.is_pretty { " : " } else { ":" });
            self.value(out, cursor, row, depth + 1)
        };
        if self.sorts_keys {
            let mut sorted = members.collect::<Result<Vec<_>>>()?;
            sorted.sort_by(|left, right| left.0.as_ref().encode_utf16().cmp(right.0.as_ref().encode_utf16()));
            sorted.into_iter().try_for_each(write)?;
        } else {
            members.try_for_each(|member| write(member?))?;
        }
        if out.len() > start {
            new_line(out, depth);
        } else if self.is_pretty {
            out.push(' ');
        }
        out.push('}');
        Ok(())
    }

    /// Spark prints a key that is not a string as it holds it: a date, for one, as its number of days.
    #[recursive::recursive]
    fn key_text(&self, out: &mut String, cursor: &Cursor, row: usize) -> Result<()> {
        let mut list = |parts: &mut dyn Iterator<Item = (&Cursor, usize)>| {
            out.push('[');
            for (index, (cursor, row)) in parts.enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                self.key_text(out, cursor, row)?;
            }
            out.write_char(']').map_err(Error::internal)
        };
        let cell = match cursor.get(row) {
            Cell::List(rows, elements) => return list(&mut rows.map(|row| (elements, row))),
            Cell::Struct(_, cursors) => return list(&mut cursors.iter().map(|cursor| (cursor, row))),
            Cell::Binary(_) | Cell::Map(..) | Cell::Other(Value::Decimal(_) | Value::List(_)) => {
                return Err(Error::unsupported(format_args!("{} keys in JSON", cursor.data_type.sql())));
            }
            Cell::Null => Cell::String("null"),
            Cell::Date(days) => Cell::Integer(days.into()),
            Cell::Timestamp(count) | Cell::TimestampNtz(count) | Cell::Other(&Value::Integer(count)) => {
                Cell::Integer(count)
            }
            cell => cell,
        };
        self.renderer.write(out, &cell, &DataType::CalendarInterval)
    }
}
