//! The frequent-items sketch of DataSketches, with Java's hash codes and table layout. Those decide the order of equally
//! frequent items, and the Rust library hashes differently.

use datasketches::codec::BytesReader;
use datasketches::error::{Error as SketchError, ErrorKind};
use fulmen_common::DataType as T;
use fulmen_plan::arrow_types::to_arrow;
use serde::{Deserialize, Serialize};

use crate::aggregates::set_order::of_decimal;

const LEAST_SLOTS: usize = 8;
const PURGE_SAMPLE: usize = 1024;
const FAMILY: u8 = 10;
const EMPTY_FLAGS: u8 = 5;
const GOLDEN_RATIO_RECIPROCAL: f64 = 0.618_033_988_749_894_9;

/// The bytes of a string, of a boolean as 0 or 1, or of any other value as Arrow holds it.
type Item = Vec<u8>;

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    item: Item,
    hash: u64,
    count: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Frequent {
    /// Probed linearly, and at most three quarters full.
    slots: Vec<Option<Entry>>,
    pub max_slots: usize,
    held: usize,
    total: i64,
    /// How much has been taken off all counts.
    error: i64,
    pub nulls: i64,
}

/// The slots that a sketch needs to track so many items.
pub fn slots_for(items: i64) -> usize {
    (items as usize * 4).div_ceil(3).next_power_of_two().max(LEAST_SLOTS)
}

fn integer(item: &[u8]) -> i128 {
    let mut bytes = [if item.last().is_some_and(|&top| top > 127) { u8::MAX } else { 0 }; 16];
    bytes[..item.len()].copy_from_slice(item);
    i128::from_le_bytes(bytes)
}

fn hash(item: &[u8], data_type: &T) -> u64 {
    let code = match data_type {
        T::Boolean => 1237 - 6 * i32::from(item == [1]),
        T::Decimal(_, scale) => of_decimal(integer(item), *scale),
        _ if data_type.is_string() => String::from_utf8_lossy(item)
            .encode_utf16()
            .fold(0_i32, |code, unit| code.wrapping_mul(31).wrapping_add(unit.into())),
        _ if item.len() == 8 => (integer(item) ^ (integer(item) >> 32)) as i32,
        _ => integer(item) as i32,
    };
    let mix = |hash: u64, factor: u64| (hash ^ (hash >> 33)).wrapping_mul(factor);
    mix(mix(mix(i64::from(code) as u64, 0xff51_afd7_ed55_8ccd), 0xc4ce_b9fe_1a85_ec53), 1)
}

impl Frequent {
    pub fn add(&mut self, item: &[u8], count: i64, data_type: &T) {
        if self.slots.is_empty() {
            self.slots.resize(LEAST_SLOTS, None);
        }
        self.total = self.total.saturating_add(count);
        let hash = hash(item, data_type);
        let slot = self.slot(hash, item);
        if let Some(entry) = &mut self.slots[slot] {
            entry.count = entry.count.saturating_add(count);
            return;
        }
        self.slots[slot] = Some(Entry { item: item.to_vec(), hash, count });
        self.held += 1;
        if self.held > self.slots.len() * 3 / 4 {
            if self.slots.len() < self.max_slots { self.refill(2 * self.slots.len(), 0, 0) } else { self.purge() }
        }
    }

    fn slot(&self, hash: u64, item: &[u8]) -> usize {
        let mask = self.slots.len() - 1;
        let mut slot = hash as usize & mask;
        while self.slots[slot].as_ref().is_some_and(|entry| entry.hash != hash || entry.item != item) {
            slot = (slot + 1) & mask;
        }
        slot
    }

    /// Moves the entries, from the slot `first` on, to a new table, taking `less` off their counts.
    fn refill(&mut self, slots: usize, first: usize, less: i64) {
        let mut old = std::mem::replace(&mut self.slots, vec![None; slots]);
        old.rotate_left(first);
        self.held = 0;
        for entry in old.into_iter().flatten().filter(|entry| entry.count > less) {
            let slot = self.slot(entry.hash, &entry.item);
            self.slots[slot] = Some(Entry { count: entry.count - less, ..entry });
            self.held += 1;
        }
    }

    /// Takes the median of a sample off all counts, which drops about half the items.
    fn purge(&mut self) {
        let sampled = PURGE_SAMPLE.min(self.slots.len() * 3 / 4);
        let mut sample: Vec<_> = self.slots.iter().flatten().map(|entry| entry.count).take(sampled).collect();
        let median = *sample.select_nth_unstable(sampled / 2).1;
        self.refill(self.slots.len(), self.slots.iter().position(Option::is_none).unwrap_or(0), median);
        self.error = self.error.saturating_add(median);
    }

    /// In the order of Java's iterator.
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        let stride = (self.slots.len() as f64 * GOLDEN_RATIO_RECIPROCAL) as usize | 1;
        (0..self.slots.len()).filter_map(move |step| self.slots[step * stride % self.slots.len()].as_ref())
    }

    pub fn merge(&mut self, other: &Self, data_type: &T) {
        let total = self.total.saturating_add(other.total);
        other.entries().for_each(|entry| self.add(&entry.item, entry.count, data_type));
        (self.total, self.error, self.nulls) =
            (total, self.error.saturating_add(other.error), self.nulls.saturating_add(other.nulls));
    }

    /// The items that are surely frequent, with their estimated counts, the most frequent first. `None` is null.
    pub fn ranking(&self) -> Vec<(Option<&[u8]>, i64)> {
        let sure = self.entries().filter(|entry| entry.count >= self.error);
        let mut ranking: Vec<_> =
            sure.map(|entry| (Some(&entry.item[..]), entry.count.saturating_add(self.error))).collect();
        ranking.extend((self.nulls > 0).then_some((None, self.nulls)));
        ranking.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        ranking
    }

    pub fn heap_bytes(&self) -> usize {
        const SMALL_ALLOCATION: usize = 16;
        size_of_val(&self.slots[..]) + self.held * SMALL_ALLOCATION
    }

    /// The sketch's binary form, followed by Spark's count of nulls.
    pub fn image(&self, data_type: &T) -> Vec<u8> {
        let [most, now] = [self.max_slots, self.slots.len()].map(|slots| slots.max(LEAST_SLOTS).ilog2() as u8);
        let mut image = vec![1, 1, FAMILY, most, now, EMPTY_FLAGS, 0, 0];
        if self.total > 0 {
            (image[0], image[5]) = (4, 0);
            let counts = self.slots.iter().flatten().map(|entry| entry.count);
            image.extend(
                [self.held as i64, self.total, self.error].into_iter().chain(counts).flat_map(i64::to_le_bytes),
            );
            for (index, entry) in self.slots.iter().flatten().enumerate() {
                write_item(&mut image, index, &entry.item, data_type);
            }
        }
        image.extend(self.nulls.to_be_bytes());
        image
    }

    pub fn read(image: &[u8], data_type: &T) -> Result<Self, SketchError> {
        let reader = &mut BytesReader::new(image);
        let &[_, 1, FAMILY, most @ 3..=21, now @ 3..=21, flags, _, _] = reader.read_slice(8)? else {
            return Err(malformed());
        };
        let mut sketch = Self { slots: vec![None; 1 << now.min(most)], max_slots: 1 << most, ..Self::default() };
        if flags & EMPTY_FLAGS == 0 {
            let (held, total, error) = (reader.read_u64_le()? as u32, reader.read_i64_le()?, reader.read_i64_le()?);
            let counts =
                reader.read_slice(8 * held as usize)?.as_chunks().0.iter().map(|&count| i64::from_le_bytes(count));
            let mut bits = 0;
            for (index, count) in counts.enumerate() {
                let item = if *data_type == T::Boolean {
                    bits = if index % 8 == 0 { reader.read_u8()? } else { bits >> 1 };
                    vec![bits & 1]
                } else {
                    read_item(reader, data_type)?
                };
                sketch.add(&item, Some(count).filter(|&count| count > 0).ok_or_else(malformed)?, data_type);
            }
            (sketch.total, sketch.error) = (total, error);
        }
        sketch.nulls = reader.read_i64_be()?;
        if reader.is_empty() { Ok(sketch) } else { Err(malformed()) }
    }
}

fn malformed() -> SketchError {
    SketchError::new(ErrorKind::InvalidData, "its layout is wrong")
}

/// For a type that Java writes as a tagged number: the tag, and the number of bytes that follow.
fn tagged(data_type: &T) -> Option<(u8, usize)> {
    match data_type {
        T::Byte => Some((2, 1)),
        T::Short => Some((3, 2)),
        T::Float => Some((6, 4)),
        T::Int | T::Date | T::Decimal(..=9, _) => Some((9, 4)),
        _ => None,
    }
}

fn write_item(image: &mut Vec<u8>, index: usize, item: &[u8], data_type: &T) {
    let mut with_length = |bytes: &[u8]| image.extend((bytes.len() as u32).to_le_bytes().iter().chain(bytes));
    match (data_type, tagged(data_type)) {
        (_, Some((tag, width))) => image.extend([tag].iter().chain(&item[..width])),
        (T::Decimal(..=18, _), _) => image.extend(&item[..8]),
        (T::Decimal(..), _) => {
            let value = integer(item);
            let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
            with_length(&value.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
        }
        // There are only two, so they share a byte.
        (T::Boolean, _) if index > 0 => image.last_mut().into_iter().for_each(|bits| *bits |= item[0] << index),
        _ if data_type.is_string() => with_length(item),
        _ => image.extend(item),
    }
}

fn read_item(reader: &mut BytesReader, data_type: &T) -> Result<Item, SketchError> {
    let width = to_arrow(data_type).primitive_width().unwrap_or(0);
    let widened = |bytes: &[u8]| integer(bytes).to_le_bytes()[..width].to_vec();
    if let Some((tag, stored)) = tagged(data_type) {
        return if reader.read_u8()? == tag { reader.read_slice(stored).map(widened) } else { Err(malformed()) };
    }
    if let T::Decimal(..=18, _) = data_type {
        return reader.read_slice(8).map(widened);
    }
    let length = if data_type.is_string() || data_type.is_decimal() { reader.read_u32_le()? as usize } else { width };
    let bytes = reader.read_slice(length)?;
    match data_type {
        T::Decimal(..) if length > 16 => Err(malformed()),
        T::Decimal(..) => Ok(widened(&bytes.iter().rev().copied().collect::<Vec<_>>())),
        _ if data_type.is_string() && str::from_utf8(bytes).is_err() => Err(malformed()),
        _ => Ok(bytes.to_vec()),
    }
}
