//! A batch as bytes. Integers take as few bytes as their range needs, and a small dictionary stays one.

use arrow::array::RecordBatch;
use fulmen_common::{Error, Result};
use fulmen_plan::OrFulmen;

use crate::simd::{collect, min_max, vectorized};
use crate::vector::{Batch, Flat, Span, Text, Values, Vector};

const INT: u8 = 0;
const WIDE: u8 = 1;
const FLOAT: u8 = 2;
const TEXT: u8 = 3;
const OPAQUE: u8 = 4;
const DICTIONARY: u8 = 5;

#[derive(Default)]
pub struct Encoded {
    pub bytes: Vec<u8>,
    /// One column each.
    pub opaque: Vec<RecordBatch>,
    /// Of the batch that decoding gives.
    pub size: usize,
}

pub fn encode(batch: &Batch) -> Result<Encoded> {
    let mut encoded = Encoded::default();
    for column in &batch.columns {
        match (column.dictionary(), &column.codes) {
            (Some(dictionary), Some(codes)) if dictionary.len() * 2 <= batch.rows => {
                encoded.bytes.push(DICTIONARY);
                encoded.put_ints(&[dictionary.len() as i64]);
                encoded.put_ints(&collect(codes.iter().map(|&code| i64::from(code))));
                encoded.size += size_of_val(&codes[..]);
                encoded.put_flat(dictionary)?;
            }
            _ => encoded.put_flat(&column.flat())?,
        }
    }
    Ok(encoded)
}

impl Encoded {
    fn put_flat(&mut self, flat: &Flat) -> Result<()> {
        self.size += match &flat.values {
            Values::Int(values) => {
                self.bytes.push(INT);
                self.put_ints(values);
                size_of_val(&values[..])
            }
            Values::Wide(values) => self.put_raw(WIDE, bytemuck::cast_slice(values)),
            Values::Float(values) => self.put_raw(FLOAT, bytemuck::cast_slice(values)),
            Values::Text(text) => {
                self.bytes.push(TEXT);
                self.put_ints(&collect(text.spans.iter().map(|span| span.len() as i64)));
                self.bytes.reserve(text.used_bytes());
                text.iter().for_each(|value| self.bytes.extend_from_slice(value));
                size_of_val(&text.spans[..]) + text.used_bytes()
            }
            Values::Opaque(array) => {
                self.bytes.push(OPAQUE);
                self.opaque.push(RecordBatch::try_from_iter_with_nullable([("", array.clone(), true)]).or_fulmen()?);
                fulmen_plan::compact::shown_bytes(array)
            }
        };
        let valid = flat.valid.as_deref().unwrap_or_default();
        self.size += self.put_raw(flat.valid.is_some().into(), bytemuck::cast_slice(valid));
        Ok(())
    }

    fn put_raw(&mut self, tag: u8, bytes: &[u8]) -> usize {
        self.bytes.push(tag);
        self.bytes.extend_from_slice(bytes);
        bytes.len()
    }

    fn put_ints(&mut self, values: &[i64]) {
        fn narrowed<T: bytemuck::Pod>(bytes: &mut Vec<u8>, values: &[i64], narrow: impl Fn(i64) -> T) {
            bytes.push(size_of::<T>() as u8);
            bytes.extend_from_slice(bytemuck::cast_slice(&vectorized!(collect(values.iter().map(|&v| narrow(v))))));
        }
        let (min, max) = min_max(values, None).unwrap_or_default();
        self.bytes.extend(min.to_le_bytes());
        match max.abs_diff(min) {
            0 => self.bytes.push(0),
            1..=0xFF => narrowed(&mut self.bytes, values, |value| value.wrapping_sub(min) as u8),
            0x100..=0xFFFF => narrowed(&mut self.bytes, values, |value| value.wrapping_sub(min) as u16),
            0x1_0000..=0xFFFF_FFFF => narrowed(&mut self.bytes, values, |value| value.wrapping_sub(min) as u32),
            _ => narrowed(&mut self.bytes, values, |value| value.wrapping_sub(min)),
        }
    }
}

pub fn decode(bytes: &[u8], opaque: Vec<RecordBatch>, rows: usize) -> Result<Batch> {
    let (mut reader, mut columns) = (Reader { bytes, opaque: opaque.into_iter() }, Vec::new());
    while let Some(&tag) = reader.bytes.first() {
        columns.push(if tag == DICTIONARY {
            reader.take(1)?;
            let (entries, codes) = (reader.ints(1)?[0] as usize, reader.ints(rows)?);
            Vector::coded(reader.flat(entries)?.into_shared(), collect(codes.iter().map(|&code| code as u32)))
        } else {
            reader.flat(rows)?.into()
        });
    }
    Ok(Batch::new(columns, rows))
}

struct Reader<'a> {
    bytes: &'a [u8],
    opaque: std::vec::IntoIter<RecordBatch>,
}

fn truncated() -> Error {
    Error::internal("A spilled batch ends too soon.")
}

impl<'a> Reader<'a> {
    fn take(&mut self, bytes: usize) -> Result<&'a [u8]> {
        self.bytes.split_off(..bytes).ok_or_else(truncated)
    }

    fn values<const WIDTH: usize, T>(&mut self, count: usize, read: impl Fn([u8; WIDTH]) -> T) -> Result<Vec<T>> {
        let words = self.take(count * WIDTH)?.as_chunks::<WIDTH>().0;
        Ok(vectorized!(collect(words.iter().map(|&word| read(word)))))
    }

    fn ints(&mut self, count: usize) -> Result<Vec<i64>> {
        let min = self.values(1, i64::from_le_bytes)?[0];
        match self.take(1)?[0] {
            0 => Ok(vec![min; count]),
            1 => self.values(count, |word| min.wrapping_add(u8::from_ne_bytes(word).into())),
            2 => self.values(count, |word| min.wrapping_add(u16::from_ne_bytes(word).into())),
            4 => self.values(count, |word| min.wrapping_add(u32::from_ne_bytes(word).into())),
            _ => self.values(count, |word| min.wrapping_add(i64::from_ne_bytes(word))),
        }
    }

    fn flat(&mut self, rows: usize) -> Result<Flat> {
        let values = match self.take(1)?[0] {
            INT => Values::Int(self.ints(rows)?),
            WIDE => Values::Wide(self.values(rows, i128::from_ne_bytes)?),
            FLOAT => Values::Float(self.values(rows, f64::from_ne_bytes)?),
            TEXT => {
                let mut end = 0;
                let spans = collect(self.ints(rows)?.into_iter().map(|length| {
                    end += length as usize;
                    Span { start: end - length as usize, end }
                }));
                Values::Text(Text { spans, bytes: self.take(end)?.to_vec().into() })
            }
            _ => Values::Opaque(self.opaque.next().ok_or_else(truncated)?.column(0).clone()),
        };
        let valid = (self.take(1)?[0] != 0).then(|| self.values(rows, |[flag]| flag != 0)).transpose()?;
        Ok(Flat::new(values, valid))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn integers_of_any_range_and_their_nulls_come_back() {
        let mut random = StdRng::seed_from_u64(7);
        for bits in 0..64 {
            let start: i64 = random.random();
            let values: Vec<_> = (0..100).map(|_| start.wrapping_add(random.random::<i64>() >> bits)).collect();
            let valid: Vec<_> = (0..100).map(|_| random.random_bool(0.9)).collect();
            let flat = Flat::new(Values::Int(values.clone()), Some(valid));
            let encoded = encode(&Batch::new(vec![flat.clone().into()], 100)).unwrap();
            let decoded = decode(&encoded.bytes, encoded.opaque, 100).unwrap();
            assert_eq!(
                (decoded.columns[0].base.ints().unwrap(), decoded.columns[0].valid()),
                (&values[..], flat.valid)
            );
            assert_eq!(decoded.size(), encoded.size);
        }
    }

    #[test]
    fn only_a_small_dictionary_is_written_whole() {
        let words = Flat::new(Values::Text([&b"a"[..], b"", b"ccc"].into_iter().collect()), None).into_shared();
        for (codes, stays) in [(vec![2, 0], false), (vec![2, 0, 1, 1, 2, 2], true)] {
            let batch = Batch::new(vec![Vector::coded(words.clone(), codes.clone())], codes.len());
            let column = decode(&encode(&batch).unwrap().bytes, Vec::new(), batch.rows).unwrap().columns.remove(0);
            assert_eq!(column.dictionary().is_some(), stays);
            assert!(column.flat().text().unwrap().iter().eq(batch.columns[0].flat().text().unwrap().iter()));
        }
    }
}
