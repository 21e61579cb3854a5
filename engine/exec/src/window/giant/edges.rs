//! The frames of a giant partition's rows, a chunk at a time.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use fulmen_common::Result;
use fulmen_plan::{Frame, FrameBound, FrameUnits};

use super::lanes::{Reader, joined};
use crate::window::frames::{against_bound, row_offset};

pub(super) struct Frames {
    start: Edge,
    end: Edge,
    total: usize,
}

/// How to find the first row of a frame, or the one after the last.
enum Edge {
    /// At a distance from the row itself.
    Shifted(i128),
    Searched(Box<Search>),
}

impl Frames {
    /// `order` reads each row's dense rank, and its order key.
    pub fn new(frame: &Frame, order: &Reader, descending: bool) -> Result<Self> {
        let total = order.lane.total();
        let edge = |bound: &FrameBound, is_end: bool| match (frame.units, bound) {
            (_, FrameBound::Unbounded) => Ok(Edge::Shifted(if is_end { total as i128 } else { -(total as i128) })),
            (FrameUnits::Rows, _) => row_offset(bound).map(|offset| Edge::Shifted(offset + i128::from(is_end))),
            _ => Ok(Edge::Searched(Box::new(Search {
                bound: bound.clone(),
                is_end,
                descending,
                order: order.clone(),
                edge: 0,
            }))),
        };
        Ok(Self { start: edge(&frame.start, false)?, end: edge(&frame.end, true)?, total })
    }

    /// For the next chunk, which has these `rows` and this `order`.
    pub fn of(&mut self, rows: Range<usize>, order: &[ArrayRef]) -> Result<Vec<Range<usize>>> {
        let total = self.total as i128;
        let edges = |edge: &mut Edge| match edge {
            Edge::Shifted(offset) => {
                Ok(rows.clone().map(|row| (row as i128 + *offset).clamp(0, total) as usize).collect())
            }
            Edge::Searched(search) => search.edges(order),
        };
        let (starts, ends) = (edges(&mut self.start)?, edges(&mut self.end)?);
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect())
    }
}

struct Search {
    bound: FrameBound,
    is_end: bool,
    descending: bool,
    order: Reader,
    /// That of the row before.
    edge: usize,
}

impl Search {
    fn edges(&mut self, own: &[ArrayRef]) -> Result<Vec<usize>> {
        let (own_ranks, lane) = (own[0].as_primitive::<Int64Type>().values(), self.order.lane.clone());
        let mut edges = Vec::with_capacity(own_ranks.len());
        while edges.len() < own_ranks.len() && self.edge < lane.total() {
            let chunk = lane.chunk_of(self.edge);
            let (rows, others) = (lane.rows(chunk), self.order.chunk(chunk)?);
            let ranks = others[0].as_primitive::<Int64Type>().values();
            // The keys of the chunk that is searched, and then those of the rows whose frames are sought.
            let by_key = match self.bound {
                FrameBound::CurrentRow => None,
                _ => {
                    let keys = joined(&[others[1].clone(), own[1].clone()])?;
                    Some((against_bound(&keys, &self.bound, self.descending)?, keys))
                }
            };
            let is_before = |other: usize, row: usize| {
                let order = match &by_key {
                    Some((compare, keys)) if keys.is_valid(other) && keys.is_valid(rows.len() + row) => {
                        compare(other, rows.len() + row)
                    }
                    _ => ranks[other].cmp(&own_ranks[row]),
                };
                if self.is_end { order.is_le() } else { order.is_lt() }
            };
            while edges.len() < own_ranks.len() && self.edge < rows.end {
                match is_before(self.edge - rows.start, edges.len()) {
                    true => self.edge += 1,
                    false => edges.push(self.edge),
                }
            }
        }
        edges.resize(own_ranks.len(), lane.total());
        Ok(edges)
    }
}
