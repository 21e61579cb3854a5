//! Sorts many rows by cutting them into ranges of keys, each of which is then sorted within the processor's cache.
//!
//! ```text
//! batches ─ sample ─► bounds
//!    └─► blocks, each in the order of its rows' ranges ─► a few ranges from all blocks ─► sort ─► output
//! ```
//! The input is freed as it is cut, so it is held only once.

use std::ops::Range;

use fulmen_common::{Error, Result};
use fulmen_plan::SortKey;
use itertools::Itertools;

use super::{Direction, prefix, sorted_rows};
use crate::pipeline::{Emit, Flow, Sink, Workers};
use crate::radix::{BLOCK_ROWS, Block, PARTITIONS};
use crate::simd::collect;
use crate::vector::{BATCH_ROWS, Batch, Layout, Values, Vector, float_order, mix, ranges};

const SAMPLE_ROWS: usize = 16 * PARTITIONS;
/// A word has this many of a string's bytes, and then whether more follow.
const STRING_STEP: usize = 7;
/// Rows that agree with a bound for this many bytes of a string go to its range, whatever follows.
const DEEPEST: usize = 32 * STRING_STEP;

/// Part of a key, as a number that sorts upwards.
#[derive(Clone, Copy)]
enum Word {
    IsNull,
    /// The halves of a wide decimal.
    High,
    Low,
    Value,
    /// From this byte of a string on.
    Bytes(usize),
}

struct Step {
    key: usize,
    word: Word,
    direction: Direction,
    /// That word of each bound.
    bounds: Vec<u64>,
}

/// The keys with which all ranges but the last end, word by word.
struct Bounds(Vec<Step>);

/// Pushes the rows of `batches` in order, without the keys that follow their first `columns`.
pub fn sort_by_ranges(
    batches: Vec<Batch>,
    columns: usize,
    keys: &[SortKey],
    workers: &Workers,
    sink: &dyn Sink,
) -> Flow {
    let rows = batches.iter().map(|batch| batch.rows).sum();
    let bounds = Bounds::new(&sample(&batches, columns, rows)?, keys)?;
    let shares = batches.into_iter().chunks(BLOCK_ROWS / BATCH_ROWS);
    let blocks = workers.map(shares.into_iter().map(Vec::from_iter), rows, |share| {
        let all = Batch::concat(&share)?;
        Block::of_partitions(&all, &bounds.ranges_of(&all.columns[columns..], all.rows)?, 0)
    })?;
    let read = |partitions: Range<usize>, emit: Emit| {
        let mut all = Block::gather(&blocks, partitions)?;
        let values = all.columns.split_off(columns);
        all.take(in_order(&values, keys, all.rows)?).pieces().try_for_each(emit)
    };
    workers.run(ranges(PARTITIONS, Block::partitions_per_morsel(rows, workers)), || Ok(&read), sink)
}

fn in_order(values: &[Vector], keys: &[SortKey], rows: usize) -> Result<Vec<u32>> {
    sorted_rows(values.iter().zip(keys.iter().map(Direction::of)), rows, rows)
}

/// The keys of rows from all over the input, which are spaced unevenly lest they follow a pattern in it.
fn sample(batches: &[Batch], columns: usize, rows: usize) -> Result<Batch> {
    let step = (rows / SAMPLE_ROWS).max(1);
    let mut chosen = (0..rows / step).map(|index| index * step + mix(index as u64) as usize % step).peekable();
    let mut start = 0;
    let pieces = batches.iter().map(|batch| {
        let own = chosen.peeking_take_while(|&row| row < start + batch.rows).map(|row| (row - start) as u32);
        let keys = Batch::new(batch.columns[columns..].to_vec(), batch.rows).take(own.collect_vec());
        start += batch.rows;
        keys
    });
    Batch::concat(&pieces.filter(|piece| piece.rows > 0).collect_vec())
}

impl Bounds {
    fn new(sample: &Batch, keys: &[SortKey]) -> Result<Self> {
        let order = in_order(&sample.columns, keys, sample.rows)?;
        let chosen = collect((1..PARTITIONS).map(|range| order[range * order.len() / PARTITIONS]));
        let mut steps = Vec::new();
        for (key, column) in sample.columns.iter().enumerate() {
            let direction = Direction::of(&keys[key]);
            let longest = column.flat().text().ok().map(|text| text.iter().map(<[u8]>::len).max().unwrap_or(0));
            let words = match longest {
                Some(longest) => (0..=longest.min(DEEPEST)).step_by(STRING_STEP).map(Word::Bytes).collect(),
                None if Layout::of(&keys[key].expr.data_type) == Layout::Wide => vec![Word::High, Word::Low],
                None => vec![Word::Value],
            };
            for word in [Word::IsNull].into_iter().chain(words) {
                steps.push(Step { key, word, direction, bounds: word.of(column, &chosen, direction)? });
            }
            if longest > Some(DEEPEST) {
                break;
            }
        }
        Ok(Self(steps))
    }

    /// For each row, how many bounds are less.
    fn ranges_of(&self, keys: &[Vector], rows: usize) -> Result<Vec<u8>> {
        // Each row's bounds from `less` up to `ends` agree with it so far.
        let (mut less, mut ends) = (vec![0_u8; rows], vec![(PARTITIONS - 1) as u8; rows]);
        let mut undecided = collect(0..rows as u32);
        for Step { key, word, direction, bounds } in &self.0 {
            let mut words = word.of(&keys[*key], &undecided, *direction)?.into_iter();
            undecided.retain(|&row| {
                let (less, end, word) = (&mut less[row as usize], &mut ends[row as usize], words.next().unwrap_or(0));
                let tied = &bounds[usize::from(*less)..usize::from(*end)];
                if tied.first() == Some(&word) && tied.last() == Some(&word) {
                    return true;
                }
                let before = tied.partition_point(|&bound| bound < word);
                let ties = tied.get(before) == Some(&word);
                if ties {
                    *end = *less + tied.partition_point(|&bound| bound <= word) as u8;
                }
                *less += before as u8;
                ties
            });
        }
        Ok(less)
    }
}

impl Word {
    /// For the given rows. All nulls have equal words.
    fn of(self, column: &Vector, rows: &[u32], direction: Direction) -> Result<Vec<u64>> {
        let flat = column.take(&rows.to_vec().into()).flat();
        let signed = |value: i64| value as u64 ^ 1 << 63;
        let mut words = match (self, &flat.values) {
            (Self::IsNull, _) => {
                return Ok(collect((0..rows.len()).map(|row| (flat.is_valid(row) == direction.nulls_first).into())));
            }
            (Self::High, _) => collect(flat.wides()?.iter().map(|value| signed((value >> 64) as i64))),
            (Self::Low, _) => collect(flat.wides()?.iter().map(|&value| value as u64)),
            (Self::Value, Values::Int(values)) => collect(values.iter().map(|&value| signed(value))),
            (Self::Value, Values::Float(values)) => collect(values.iter().map(|&value| signed(float_order(value)))),
            (Self::Bytes(depth), Values::Text(text)) => collect(text.iter().map(|value| {
                let rest = value.get(depth..).unwrap_or_default();
                prefix(rest) & !0xFF | rest.len().min(STRING_STEP + 1) as u64
            })),
            _ => return Err(Error::internal("The native runtime cannot sort nested values.")),
        };
        let flip = if direction.descending { u64::MAX } else { 0 };
        words.iter_mut().enumerate().for_each(|(row, word)| *word = if flat.is_valid(row) { *word ^ flip } else { 0 });
        Ok(words)
    }
}
