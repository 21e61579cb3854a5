//! Encodes a variant, with the choices of width and order that Spark makes.

use std::hash::BuildHasher;

use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, Result};
use hashbrown::{DefaultHashBuilder, HashTable};

use super::{Item, MAX_BYTES, Variant, basic, primitive};
use crate::kernels::decimal;

pub const DUPLICATE_KEY: Condition = Condition::new("VARIANT_DUPLICATE_KEY", "22023", Runtime);
const SIZE_LIMIT: Condition = Condition::new("VARIANT_SIZE_LIMIT", "22023", Runtime);

/// Builds one variant after another in the same buffers.
#[derive(Default)]
pub struct Builder {
    value: Vec<u8>,
    metadata: Vec<u8>,
    header: Vec<u8>,
    keys: Keys,
    ids: HashTable<usize>,
    hasher: DefaultHashBuilder,
    /// The key's id and the value's position, for each member of the containers that are open.
    members: Vec<(usize, usize)>,
}

#[derive(Default)]
struct Keys {
    text: String,
    ends: Vec<usize>,
}

impl Keys {
    fn get(&self, id: usize) -> &str {
        &self.text[id.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[id]]
    }
}

/// An array or an object whose members are being added.
pub struct Open {
    start: usize,
    first_member: usize,
}

fn width(largest: usize) -> usize {
    (usize::BITS - (largest | 1).leading_zeros()).div_ceil(8) as usize
}

fn write_number(bytes: &mut Vec<u8>, number: usize, width: usize) {
    bytes.extend_from_slice(&number.to_le_bytes()[..width]);
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_BYTES { Err(SIZE_LIMIT.error("A variant cannot be larger than 128 MiB.")) } else { Ok(()) }
}

impl Builder {
    pub fn clear(&mut self) {
        self.value.clear();
        self.keys.text.clear();
        self.keys.ends.clear();
        self.ids.clear();
        self.members.clear();
    }

    pub fn finish(&mut self) -> Result<Variant<'_>> {
        let Keys { text, ends } = &self.keys;
        check_size(self.value.len().max(text.len()))?;
        let width = width(text.len().max(ends.len()));
        self.metadata.clear();
        self.metadata.push(1 | (width as u8 - 1) << 6);
        for &number in [ends.len(), 0].iter().chain(ends) {
            write_number(&mut self.metadata, number, width);
        }
        self.metadata.extend_from_slice(text.as_bytes());
        Ok(Variant { value: &self.value, metadata: &self.metadata })
    }

    fn primitive(&mut self, kind: u8, bytes: &[u8]) {
        self.value.push(kind << 2 | basic::PRIMITIVE);
        self.value.extend_from_slice(bytes);
    }

    fn sized(&mut self, kind: u8, bytes: &[u8]) {
        self.primitive(kind, &(bytes.len() as u32).to_le_bytes());
        self.value.extend_from_slice(bytes);
    }

    /// Adds a value, with all that it contains.
    pub fn push(&mut self, item: Item) -> Result<()> {
        match item {
            Item::Null => self.primitive(primitive::NULL, &[]),
            Item::Boolean(value) => self.primitive(if value { primitive::TRUE } else { primitive::FALSE }, &[]),
            Item::Long(value) => {
                let code = [7, 15, 31].iter().filter(|&&bits| !matches!(value >> bits, 0 | -1)).count();
                self.primitive(primitive::INT8 + code as u8, &value.to_le_bytes()[..1 << code]);
            }
            Item::Float(value) => self.primitive(primitive::FLOAT, &value.to_le_bytes()),
            Item::Double(value) => self.primitive(primitive::DOUBLE, &value.to_le_bytes()),
            Item::Decimal(value, scale) => {
                let code = [9, 18].iter().filter(|&&digits| scale > digits || !decimal::fits(value, digits)).count();
                self.primitive(primitive::DECIMAL4 + code as u8, &[scale]);
                self.value.extend_from_slice(&value.to_le_bytes()[..4 << code]);
            }
            Item::Date(days) => self.primitive(primitive::DATE, &days.to_le_bytes()),
            Item::Timestamp(micros) => self.primitive(primitive::TIMESTAMP, &micros.to_le_bytes()),
            Item::TimestampNtz(micros) => self.primitive(primitive::TIMESTAMP_NTZ, &micros.to_le_bytes()),
            Item::String(text) if text.len() < 64 => {
                self.value.push((text.len() as u8) << 2 | basic::SHORT_STRING);
                self.value.extend_from_slice(text.as_bytes());
            }
            Item::String(text) => self.sized(primitive::STRING, text.as_bytes()),
            Item::Binary(bytes) => self.sized(primitive::BINARY, bytes),
            Item::Uuid(value) => self.primitive(primitive::UUID, &value.to_be_bytes()),
            Item::Array(_) | Item::Object(_) => return self.push_filtered(item, &|_, _| true),
        }
        Ok(())
    }

    /// Adds a value without the members, at any depth, that `keep` refuses. It is told whether they are in an object.
    #[recursive::recursive]
    pub fn push_filtered(&mut self, item: Item, keep: &dyn Fn(&Item, bool) -> bool) -> Result<()> {
        let (Item::Array(members) | Item::Object(members)) = item else { return self.push(item) };
        let (open, is_object) = (self.open(), matches!(item, Item::Object(_)));
        for index in 0..members.count {
            let member = members.value(index)?.item()?;
            if keep(&member, is_object) {
                if is_object {
                    self.key(members.key(index)?)
                } else {
                    self.element()
                }
                self.push_filtered(member, keep)?;
            }
        }
        if is_object { self.close_object(open, false) } else { self.close_array(open) }
    }

    pub fn open(&self) -> Open {
        Open { start: self.value.len(), first_member: self.members.len() }
    }

    /// Announces the next element of the open array.
    pub fn element(&mut self) {
        self.members.push((0, self.value.len()));
    }

    /// Announces the next field of the open object.
    pub fn key(&mut self, key: &str) {
        let Self { keys, ids, hasher, .. } = self;
        let entry = ids.entry(hasher.hash_one(key), |&id| keys.get(id) == key, |&id| hasher.hash_one(keys.get(id)));
        let id = *entry.or_insert(keys.ends.len()).get();
        if id == keys.ends.len() {
            keys.text.push_str(key);
            keys.ends.push(keys.text.len());
        }
        self.members.push((id, self.value.len()));
    }

    pub fn close_array(&mut self, open: Open) -> Result<()> {
        self.close(open, false)
    }

    /// With `allow_duplicates`, the last value of a repeated key stays.
    pub fn close_object(&mut self, open: Open, allow_duplicates: bool) -> Result<()> {
        let (keys, members) = (&self.keys, &mut self.members[open.first_member..]);
        members.sort_unstable_by_key(|&(id, position)| (keys.get(id), position));
        let mut kept = 0;
        for index in 0..members.len() {
            let (id, _) = members[index];
            if members.get(index + 1).is_none_or(|next| next.0 != id) {
                members[kept] = members[index];
                kept += 1;
            } else if !allow_duplicates {
                return Err(DUPLICATE_KEY.error(format!("An object cannot have the key `{}` twice.", keys.get(id))));
            }
        }
        self.members.truncate(open.first_member + kept);
        self.close(open, true)
    }

    /// Puts a container's header before the values of its members.
    fn close(&mut self, Open { start, first_member }: Open, is_object: bool) -> Result<()> {
        check_size(self.value.len())?;
        let (members, header, size) = (&self.members[first_member..], &mut self.header, self.value.len() - start);
        let (is_large, offset_width) = (members.len() > 255, width(size));
        let id_width = if is_object { width(members.iter().map(|member| member.0).max().unwrap_or(0)) } else { 0 };
        let kind = match is_object {
            true => u8::from(is_large) << 6 | (id_width as u8 - 1) << 4 | basic::OBJECT,
            false => u8::from(is_large) << 4 | basic::ARRAY,
        };
        header.clear();
        header.push(kind | (offset_width as u8 - 1) << 2);
        write_number(header, members.len(), if is_large { 4 } else { 1 });
        members.iter().for_each(|member| write_number(header, member.0, id_width));
        members.iter().for_each(|member| write_number(header, member.1 - start, offset_width));
        write_number(header, size, offset_width);
        self.value.splice(start..start, header.iter().copied());
        self.members.truncate(first_member);
        Ok(())
    }
}
