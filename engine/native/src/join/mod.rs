//! Joins of every kind, built on either side.
//!
//! ```text
//! build side ─► columns + KeyIndex ─► runtime filters ─► scans
//!                    ▲
//! probe side ─► find keys ─► pairs ─► condition ─► output, and flags on the rows that matched
//! ```
//! Output columns are codes into the build columns and the probe batch, so a join copies no values.

mod bounds;
mod filter;
mod index;
mod key_set;
mod keys;
mod probe;
mod spilled;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

pub use filter::{KeyFilter, filter_of_keys};
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::{Column, ColumnId, Expr, FilterId, GroupKey, Join, JoinKey, JoinKind, Side};
pub use probe::Prober;
pub use spilled::SpilledJoin;

use self::bounds::{Bounds, BoundsIndex};
use self::index::{KeyIndex, Rows};
use self::keys::{KeyEncoding, equal_keys};
use crate::expr::positions_in;
use crate::pipeline::{Flow, Footprint, Workers};
use crate::simd::{collect, gather, keep};
use crate::vector::{BATCH_ROWS, Batch, Codes, Flat, Vector, ranges};

/// A column that any join can output last: the number of each row's build row.
pub const BUILD_ROW: ColumnId = ColumnId(u64::MAX);

/// The encoded key, its slot in a hash table at its emptiest, and its place among the rows.
pub const FOOTPRINT: Footprint = Footprint { per_row: 56 };

/// From this many rows to a key on, comparing them with each other saves more comparisons than it takes.
const LONG_RUN: usize = 3;

/// Which of one side's rows are output on their own, apart from pairs.
#[derive(Clone, Copy, PartialEq)]
enum Alone {
    None,
    Matched,
    Unmatched,
    /// All, with whether they matched.
    Marked,
}

pub struct JoinTable {
    join_keys: Vec<JoinKey>,
    condition: Option<Expr>,
    build: Side,
    /// The build columns. If probe rows can be output without a match, one more row is all nulls.
    columns: Batch,
    layout: Vec<ColumnId>,
    pub rows: usize,
    keys: Vec<Vector>,
    encoding: KeyEncoding,
    encoded: Arc<Flat>,
    index: KeyIndex,
    /// Keys are hashed, but the rows that hash alike are known to have equal keys, so a probe compares only one.
    has_pure_runs: bool,
    bounds: Option<Bounds>,
    /// Made when a probe first meets many pairs.
    bounds_index: OnceLock<Option<BoundsIndex>>,
    outputs_pairs: bool,
    /// Equal encoded keys settle a match, and no pairs are output: none need to be made.
    by_key: bool,
    probe_alone: Alone,
    build_alone: Alone,
    /// Per key number if `by_key`, otherwise per build row.
    matched: Vec<AtomicBool>,
}

impl JoinTable {
    /// `batches` hold `columns`, then the keys.
    pub fn new(join: &Join, columns: &[Column], mut batches: Vec<Batch>, workers: &Workers) -> Flow<Self> {
        let (left, right) = match join.kind {
            JoinKind::Inner => (Alone::None, Alone::None),
            JoinKind::Left | JoinKind::Anti => (Alone::Unmatched, Alone::None),
            JoinKind::Right => (Alone::None, Alone::Unmatched),
            JoinKind::Full => (Alone::Unmatched, Alone::Unmatched),
            JoinKind::Semi => (Alone::Matched, Alone::None),
            JoinKind::Mark(_) => (Alone::Marked, Alone::None),
        };
        let (build_alone, probe_alone) = if join.build == Side::Left { (left, right) } else { (right, left) };
        let outputs_pairs = matches!(join.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Right | JoinKind::Full);
        let rows = batches.iter().map(|batch| batch.rows).sum();
        let padded = outputs_pairs && probe_alone == Alone::Unmatched;
        let keys_of = |batch: &Batch| Batch::new(batch.columns[columns.len()..].to_vec(), batch.rows);
        let keys: Vec<_> = batches.iter().map(keys_of).collect();
        let encoding = KeyEncoding::new(&join.keys, &keys, workers)?;
        let is_plain = matches!(encoding, KeyEncoding::Plain);
        let to_encode = keys.into_iter().filter(|_| !is_plain);
        let encoded = workers.map(to_encode, rows, |keys| encoding.encode(&keys.columns, keys.rows))?;
        batches.iter_mut().zip(encoded).for_each(|(batch, keys)| batch.columns.push(keys.into()));
        if padded || batches.is_empty() {
            let keys = join.keys.iter().map(|key| &key.left.data_type).chain((!is_plain).then_some(&DataType::Long));
            let nulls = columns.iter().map(|column| Vector::nulls(&column.data_type, 1));
            batches.push(Batch::new(nulls.chain(keys.map(|key| Vector::nulls(key, 0))).collect::<Result<_>>()?, 1));
        }
        let mut all = workers.concat(batches)?;
        let mut keys = all.columns.split_off(columns.len());
        let encoded = if is_plain { keys[0].flat() } else { keys.remove(join.keys.len()).flat() };
        for column in all.columns.iter_mut().filter(|column| column.codes.is_none()) {
            Arc::make_mut(&mut column.base).shared = true;
        }
        let by_key = !outputs_pairs && join.condition.is_none() && encoding.is_exact();
        let index = KeyIndex::new(&encoded, !by_key, workers)?;
        let has_pure_runs = !encoding.is_exact() && has_long_pure_runs(&index.rows, &keys, workers)?;
        let flags = match build_alone {
            Alone::None => 0,
            _ if by_key => index.numbers,
            _ => rows,
        };
        let layout: Vec<_> = columns.iter().map(|column| column.id).collect();
        Ok(Self {
            bounds: join.condition.as_ref().and_then(|condition| Bounds::of(condition, &layout)),
            bounds_index: OnceLock::new(),
            join_keys: join.keys.clone(),
            condition: join.condition.clone(),
            build: join.build,
            columns: all,
            layout,
            rows,
            keys,
            encoding,
            encoded,
            index,
            has_pure_runs,
            outputs_pairs,
            by_key,
            probe_alone,
            build_alone,
            matched: (0..flags).map(|_| AtomicBool::new(false)).collect(),
        })
    }

    pub fn size(&self) -> usize {
        let keys = Batch::new(self.keys.clone(), self.rows).size_with_dictionaries();
        let bounds = self.bounds.as_ref().map_or(0, |_| self.rows * (2 * size_of::<i64>() + size_of::<u32>()));
        let encoded = if matches!(self.encoding, KeyEncoding::Plain) { 0 } else { self.encoded.size() };
        self.columns.size_with_dictionaries() + keys + encoded + self.index.size() + bounds + self.matched.len()
    }

    pub fn build_keys(join: &Join) -> impl Iterator<Item = &Expr> {
        join.keys.iter().map(|key| key.sides(join.build).0)
    }

    /// Whether the probe side can make any difference to the output.
    pub fn needs_probe(&self) -> bool {
        self.index.numbers > 0 || matches!(self.probe_alone, Alone::Unmatched | Alone::Marked)
    }

    pub fn filter(&self, id: FilterId, workers: &Workers) -> Flow<KeyFilter> {
        let found = self.join_keys.iter().zip(&self.keys).find(|(key, _)| key.filter == Some(id));
        let (key, values) = found.ok_or_else(|| Error::internal("A join does not have a runtime filter."))?;
        match self.encoding {
            KeyEncoding::Plain => Ok(KeyFilter { encoding: KeyEncoding::Plain, set: self.index.set.clone() }),
            _ => KeyFilter::new(KeyEncoding::for_filter(&key.left.data_type), values, workers),
        }
    }

    /// Whether no two of the build rows that can be output have equal keys.
    pub fn has_unique_keys(&self) -> bool {
        let outputs_null_keys = self.build_alone != Alone::None && self.encoded.valid.is_some();
        matches!(self.index.rows, Rows::Same | Rows::One(_)) && !outputs_null_keys
    }

    /// The values of `keys` in each build row.
    pub fn group_keys(&self, keys: &[GroupKey]) -> Result<Batch> {
        let column = |key: &GroupKey| match *key {
            GroupKey::JoinKey(position) => Ok(self.keys[position].clone()),
            GroupKey::Column(id) => Ok(self.columns.columns[positions_in(&self.layout, &[id])?[0]].clone()),
        };
        Ok(Batch::new(keys.iter().map(column).collect::<Result<_>>()?, self.rows))
    }

    fn mark(&self, matches: &[u32]) {
        for flag in matches.iter().map(|&index| &self.matched[index as usize]) {
            // A store would take the cache line from the other threads.
            if !flag.load(Ordering::Relaxed) {
                flag.store(true, Ordering::Relaxed);
            }
        }
    }

    /// After the probe: gives those of a range of build rows that the join's kind keeps on their own, if it keeps any.
    pub fn unpaired(&self, output: &[Column]) -> Option<impl Fn(std::ops::Range<usize>) -> Result<Batch> + Sync> {
        if self.build_alone == Alone::None {
            return None;
        }
        let flags = collect(self.matched.iter().map(|flag| flag.load(Ordering::Relaxed)));
        Some(move |rows: std::ops::Range<usize>| {
            let matched = if self.by_key {
                let (hits, numbers) = self.index.find(&self.encoded.slice(rows.clone()))?;
                let mut matched = vec![false; rows.len()];
                hits.iter().zip(gather(&flags, &numbers)).for_each(|(&row, flag)| matched[row as usize] = flag);
                matched
            } else {
                flags[rows.clone()].to_vec()
            };
            let kept: Codes = self.build_alone.choose(rows.start as u32..rows.end as u32, &matched).into();
            let column = |column: &Column| match self.layout.iter().position(|&id| id == column.id) {
                Some(position) => Ok(self.columns.columns[position].take(&kept)),
                None if column.id == BUILD_ROW => Ok(row_numbers(&kept)),
                None if self.build_alone == Alone::Marked => Ok(Flat::from_flags(&matched, None).into()),
                None => Vector::nulls(&column.data_type, kept.len()),
            };
            Ok(Batch::new(output.iter().map(column).collect::<Result<_>>()?, kept.len()))
        })
    }
}

/// Whether rows share their hashes with several others on average, and only with those that have equal `keys`.
fn has_long_pure_runs(index: &Rows, keys: &[Vector], workers: &Workers) -> Flow<bool> {
    let Rows::Many { starts, rows } = index else { return Ok(false) };
    if starts.windows(2).filter(|run| run[0] < run[1]).count() * LONG_RUN > rows.len() {
        return Ok(false);
    }
    let are_pure = workers.map(ranges(starts.len() - 1, BATCH_ROWS), rows.len(), |numbers| {
        let (mut firsts, mut others) = (Vec::new(), Vec::new());
        for run in starts[numbers.start..=numbers.end].windows(2) {
            if let [first, rest @ ..] = &rows[run[0] as usize..run[1] as usize] {
                others.extend_from_slice(rest);
                firsts.resize(others.len(), *first);
            }
        }
        ranges(others.len(), BATCH_ROWS).try_fold(true, |are_pure, pairs| {
            let (firsts, others) = (firsts[pairs.clone()].to_vec().into(), others[pairs.clone()].to_vec().into());
            Ok(are_pure && equal_keys(keys, &firsts, keys, &others)?.len() == pairs.len())
        })
    })?;
    Ok(!are_pure.contains(&false))
}

fn row_numbers(rows: &[u32]) -> Vector {
    Flat::from_ints(collect(rows.iter().map(|&row| i64::from(row)))).into()
}

impl Alone {
    fn choose(self, rows: std::ops::Range<u32>, matched: &[bool]) -> Vec<u32> {
        let is_kept = |&matched: &bool| self == Self::Marked || matched == (self == Self::Matched);
        keep(rows.zip(matched.iter().map(is_kept)))
    }
}
