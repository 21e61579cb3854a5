//! Sorting rows that do not fit in memory.
//!
//! ```text
//! run 1  [a..d][d..k][k..z]        the pieces, in the order of their first rows, are cut into rounds
//! run 2  [b..c][c..m][n..y]        a round sorts its own pieces with the one that each run was in the middle of,
//!                                  and outputs from its first piece's first row up to the next round's
//! ```
//! Rounds are independent, so threads take them as morsels, and they sort with the same kernel as rows in memory.

use std::mem::take;
use std::ops::Range;

use fulmen_common::Result;
use fulmen_plan::SortKey;
use itertools::Itertools;
use parking_lot::Mutex;

use super::{Direction, sorted_rows};
use crate::pipeline::{Emit, Flow, Footprint, Halt, Reservation, Sequenced, Sink, Workers};
use crate::radix::BLOCK_ROWS;
use crate::simd::collect;
use crate::spill::{Disk, Piece, read_all};
use crate::vector::{BATCH_ROWS, Batch, Flat, Layout, Vector, ranges};

/// About half as many runs can be merged at once.
const PIECES_PER_RUN: usize = 1024;
const FEWEST_PIECE_ROWS: usize = 32;

pub struct Runs<'a> {
    disk: Disk<'a>,
    keys: Range<usize>,
    directions: Vec<Direction>,
    footprint: Footprint,
    /// No more of each run's rows are needed.
    limit: usize,
    runs: Mutex<Vec<Run>>,
    /// The morsel of each segment: the rows of one morsel in one run. A last column holds each row's segment, so that
    /// equal rows can keep their order.
    segments: Mutex<Vec<u64>>,
}

#[derive(Default)]
struct Run {
    pieces: Vec<Piece>,
    /// The keys and segment of each piece's first row.
    heads: Vec<Batch>,
}

/// Pieces by their place among those of all runs.
struct Round {
    pieces: Vec<usize>,
    first: usize,
    next: Option<usize>,
}

struct Merge<'a> {
    runs: &'a Runs<'a>,
    /// Each segment's place in the input.
    places: &'a [i64],
    pieces: Vec<Piece>,
    run_of: Vec<usize>,
    heads: Batch,
}

/// What sorting by these types of keys needs.
fn footprint(keys: impl Iterator<Item = Layout>) -> Footprint {
    const ENTRY: usize = size_of::<u128>() + size_of::<u32>();
    Footprint { per_row: ENTRY + keys.map(|layout| if layout == Layout::Text { 64 } else { 8 }).sum::<usize>() }
}

impl<'a> Runs<'a> {
    /// The batches have the values of `keys` from `first_key` on.
    pub fn new(disk: Disk<'a>, first_key: usize, keys: &[SortKey], limit: Option<u64>) -> Self {
        Self {
            disk,
            keys: first_key..first_key + keys.len(),
            directions: keys.iter().map(Direction::of).collect(),
            footprint: footprint(keys.iter().map(|key| Layout::of(&key.expr.data_type))),
            limit: limit.unwrap_or(u64::MAX) as usize,
            runs: Mutex::default(),
            segments: Mutex::default(),
        }
    }

    pub fn footprint(&self) -> Footprint {
        self.footprint
    }

    pub fn is_empty(&self) -> bool {
        self.runs.lock().is_empty()
    }

    pub fn add(&self, mut batches: Sequenced, alone: &Workers) -> Result<()> {
        let mut segments = self.segments.lock();
        for morsel in batches.chunk_by_mut(|(a, _), (b, _)| a == b) {
            for (_, batch) in morsel.iter_mut() {
                batch.columns.push(Vector::repeated(Flat::from_ints(vec![segments.len() as i64]).into(), batch.rows));
            }
            segments.push(morsel[0].0);
        }
        drop(segments);
        let all = alone.concat(batches.into_iter().map(|(_, batch)| batch).collect()).map_err(Halt::into_error)?;
        let keys = all.columns[self.keys.clone()].iter().zip(self.directions.iter().copied());
        let sorted = all.take(sorted_rows(keys, all.rows, self.limit)?);
        let run = self.write(&sorted, (all.rows / PIECES_PER_RUN).clamp(FEWEST_PIECE_ROWS, BATCH_ROWS))?;
        self.runs.lock().push(run);
        Ok(())
    }

    fn write(&self, sorted: &Batch, piece_rows: usize) -> Result<Run> {
        let pieces = ranges(sorted.rows, piece_rows).map(|rows| self.disk.write(&sorted.slice(rows)));
        let heads = self.keys_of(sorted).take((0..sorted.rows as u32).step_by(piece_rows).collect::<Vec<_>>());
        let heads = Batch::new(heads.columns.iter().map(Vector::detached).collect(), heads.rows);
        Ok(Run { pieces: pieces.collect::<Result<_>>()?, heads: vec![heads] })
    }

    fn keys_of(&self, batch: &Batch) -> Batch {
        batch.project(&self.keys.clone().chain([batch.columns.len() - 1]).collect::<Vec<_>>())
    }

    /// Pushes all rows in order, with the columns that they were added with.
    pub fn merge(&self, memory: &Reservation, workers: &Workers, sink: &dyn Sink) -> Flow {
        let (mut runs, segments) = (take(&mut *self.runs.lock()), take(&mut *self.segments.lock()));
        let mut places = vec![0; segments.len()];
        (0..segments.len()).sorted_by_key(|&id| segments[id]).zip(0..).for_each(|(id, place)| places[id] = place);
        let pieces = || runs.iter().flat_map(|run| &run.pieces);
        let piece_bytes =
            (pieces().map(|piece| piece.needs(self.footprint)).sum::<usize>() / pieces().count().max(1)).max(1);
        let piece_rows = pieces().map(|piece| piece.rows).max().unwrap_or(1);
        let room = (memory.allowance() / workers.threads() / piece_bytes).max(16);
        // Larger rounds would read fewer pieces twice, but leave the processor's cache.
        let room = room.min((5 * runs.len()).max(2 * BLOCK_ROWS / piece_rows));
        memory.resize(room * piece_bytes * workers.threads());
        while runs.len() > room / 2 {
            let merge = Merge::new(self, &places, runs.drain(..(runs.len() - room / 2 + 1).min(room / 2)).collect())?;
            let parts =
                workers.map(merge.rounds(room)?, usize::MAX, |round| self.write(&merge.sort(&round)?, piece_rows))?;
            let (pieces, heads): (Vec<_>, Vec<_>) = parts.into_iter().map(|part| (part.pieces, part.heads)).unzip();
            runs.push(Run { pieces: pieces.into_iter().flatten().collect(), heads: heads.concat() });
        }
        let merge = Merge::new(self, &places, runs)?;
        let read = |round: Round, emit: Emit| {
            let mut sorted = merge.sort(&round)?;
            sorted.columns.pop();
            sorted.pieces().try_for_each(emit)
        };
        workers.run(merge.rounds(room)?.into_iter(), || Ok(&read), sink)
    }
}

impl<'a> Merge<'a> {
    fn new(runs: &'a Runs<'a>, places: &'a [i64], merged: Vec<Run>) -> Result<Self> {
        let heads = Batch::concat(&merged.iter().flat_map(|run| run.heads.iter().cloned()).collect::<Vec<_>>())?;
        let run_of = merged.iter().enumerate().flat_map(|(index, run)| run.pieces.iter().map(move |_| index)).collect();
        Ok(Self { runs, places, pieces: merged.into_iter().flat_map(|run| run.pieces).collect(), run_of, heads })
    }

    /// `keyed` holds keys and segments. Rows that tie on both are of one run, and must be in its order.
    fn order(&self, mut keyed: Batch) -> Result<Vec<u32>> {
        if let Some(segments) = keyed.columns.last_mut() {
            *segments =
                Flat::from_ints(collect(segments.flat().ints()?.iter().map(|&id| self.places[id as usize]))).into();
        }
        let directions = self.runs.directions.iter().copied().chain([Direction::ASCENDING]);
        sorted_rows(keyed.columns.iter().zip(directions), keyed.rows, keyed.rows)
    }

    /// Each reads at most `room` pieces.
    fn rounds(&self, room: usize) -> Result<Vec<Round>> {
        let order: Vec<usize> = self.order(self.heads.clone())?.into_iter().map(|piece| piece as usize).collect();
        let mut begun = vec![None; self.run_of.last().map_or(0, |run| run + 1)];
        let rounds = ranges(order.len(), room - begun.len()).map(|own| {
            let pieces = begun.iter().flatten().chain(&order[own.clone()]).copied().sorted_unstable().collect();
            order[own.clone()].iter().for_each(|&piece| begun[self.run_of[piece]] = Some(piece));
            Round { pieces, first: order[own.start], next: order.get(own.end).copied() }
        });
        Ok(rounds.collect())
    }

    fn sort(&self, round: &Round) -> Result<Batch> {
        let all = Batch::concat(&read_all(round.pieces.iter().map(|&piece| &self.pieces[piece]))?)?;
        let end = round.next.map(|piece| self.heads.slice(piece..piece + 1));
        let mut order = self.order(Batch::concat(&[self.runs.keys_of(&all)].into_iter().chain(end).collect_vec())?)?;
        let before = round.pieces.iter().take_while(|&&piece| piece != round.first);
        let first = before.map(|&piece| self.pieces[piece].rows).sum::<usize>() as u32;
        order.truncate(order.iter().rposition(|&row| row as usize == all.rows).unwrap_or(all.rows));
        order.drain(..order.iter().position(|&row| row == first).unwrap_or(0));
        Ok(all.take(order))
    }
}
