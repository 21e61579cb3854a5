//! Aggregates that keep rows. Batches are held as they arrive, and put in order of their groups only when needed.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Field, Fields};
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::OrFulmen;
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::compact::compact;
use fulmen_plan::scalar::list_array;
use fulmen_plan::scratch::memory_limit;

use super::accumulator::{Groups, Recipe, Setup};
use super::owners::Owners;
use super::parked::Parked;
use crate::scalars::collections::lists::{Lists, Picks, gather};

/// Fewer new rows than this are not worth condensing.
const CONDENSED_ROWS: usize = 1 << 15;
/// A lone group is parked on disk once it takes this part of the process's memory. Finishing it would take thrice that.
const PARKED_GROUPS_PER_LIMIT: usize = 8;

pub trait Summary: Send + Sync + 'static {
    /// The columns to keep for a batch of arguments. It may change `groups`, the group of each row, to match.
    fn admit(&self, args: &[ArrayRef], _groups: &mut Vec<u32>) -> Result<Vec<ArrayRef>> {
        Ok(args.to_vec())
    }

    /// Whether [`Self::condense`] does anything.
    fn condenses(&self) -> bool {
        false
    }

    /// Fewer rows that stand for these, whatever rows may follow.
    fn condense(&self, rows: Gathered) -> Result<Gathered> {
        Ok(rows)
    }

    /// The rows have been condensed.
    fn finish(&self, rows: &Gathered, result: &DataType) -> Result<ArrayRef>;

    /// Whether it has [`Self::finish_parked`], and does not depend on the order of rows.
    fn parks(&self) -> bool {
        false
    }

    /// The result of one group.
    fn finish_parked(&self, _rows: &Parked, _result: &DataType) -> Result<ArrayRef> {
        Err(Error::internal("An aggregate cannot read rows from disk"))
    }
}

/// The rows of each group in turn, in the order of the input.
#[derive(Clone)]
pub struct Gathered {
    offsets: OffsetBuffer<i32>,
    pub columns: Vec<ArrayRef>,
}

impl Gathered {
    pub fn groups(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn range(&self, group: usize) -> Range<usize> {
        self.offsets[group] as usize..self.offsets[group + 1] as usize
    }

    /// `pick` adds the positions that are kept of a group's.
    pub fn select(&self, mut pick: impl FnMut(Range<usize>, &mut Vec<u32>)) -> Result<Self> {
        let picks = Picks::of(self.groups(), |group, picks| {
            pick(self.range(group), picks);
            Ok(Some(()))
        })?;
        let columns = self.columns.iter().map(|column| gather(column, &picks.positions)).collect::<Result<_>>()?;
        Ok(Self { offsets: picks.offsets, columns })
    }

    /// Each group's values in the first column, as an array. A group without any gets null if `or_null` holds.
    pub fn arrays(&self, data_type: &DataType, or_null: bool) -> Result<ArrayRef> {
        let nulls = or_null.then(|| self.offsets.lengths().map(|length| length > 0).collect());
        list_array(data_type, self.offsets.clone(), self.columns[0].clone(), nulls)
    }
}

impl Setup<'_> {
    pub fn gather(&self, summary: impl Summary) -> Result<Recipe> {
        let no_args: Vec<_> = self.types.iter().map(|data_type| new_empty_array(&to_arrow(data_type))).collect();
        let no_rows = summary.admit(&no_args, &mut Vec::new())?;
        let (summary, result): (Arc<dyn Summary>, _) = (Arc::new(summary), self.result.clone());
        Ok(Recipe::new(move || {
            let (summary, result, chunks) = (summary.clone(), result.clone(), vec![no_rows.clone()]);
            Box::new(Gathering {
                summary,
                result,
                chunks,
                owners: Owners::default(),
                total: 0,
                condensed: 0,
                bytes: 0,
                parked: None,
            })
        }))
    }
}

struct Gathering {
    summary: Arc<dyn Summary>,
    result: DataType,
    /// Never empty.
    chunks: Vec<Vec<ArrayRef>>,
    owners: Owners,
    total: usize,
    /// How many rows were left when they were last condensed.
    condensed: usize,
    bytes: usize,
    /// More rows of the first group.
    parked: Option<Parked>,
}

impl Gathering {
    /// Moves the rows of the only group to disk.
    fn park(&mut self) -> Result<()> {
        let parked = match &mut self.parked {
            Some(parked) => parked,
            none => none.insert(Parked::new()?),
        };
        self.chunks.drain(1..).try_for_each(|chunk| parked.push(&chunk))?;
        (self.owners, self.bytes) = (Owners::default(), 0);
        Ok(())
    }

    fn unpark(&mut self) -> Result<()> {
        self.parked.take().iter().flat_map(Parked::chunks).try_for_each(|chunk| {
            let chunk = chunk?;
            self.owners.push_run(0, chunk[0].len());
            self.add(chunk)
        })
    }

    fn hold(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let columns = columns.into_iter().map(compact).collect::<Result<Vec<_>, _>>().or_fulmen()?;
        self.bytes += columns.iter().map(held_bytes).sum::<usize>();
        self.chunks.push(columns);
        Ok(())
    }

    /// Takes rows whose owners have been noted.
    fn add(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        if self.owners.rows() > i32::MAX as usize {
            return Err(Error::unsupported("an aggregate that keeps over 2^31 values in one task"));
        }
        self.hold(columns)?;
        if self.summary.condenses() && self.owners.rows() >= 2 * self.condensed + self.total + CONDENSED_ROWS {
            self.settle()?;
        }
        Ok(())
    }

    /// Sorts the rows by group, and condenses them.
    fn gathered(&self) -> Result<Gathered> {
        let (offsets, order) = self.owners.sort(self.total);
        let column = |index| order.apply(&self.chunks.iter().map(|chunk| &chunk[index]).collect::<Vec<_>>());
        self.summary
            .condense(Gathered { offsets, columns: (0..self.chunks[0].len()).map(column).collect::<Result<_>>()? })
    }

    /// As [`Self::gathered`], and the result replaces the rows held if it may be smaller.
    fn settle(&mut self) -> Result<Gathered> {
        let rows = self.gathered()?;
        if self.summary.condenses() {
            self.owners = Owners::default();
            (0..rows.groups()).for_each(|group| self.owners.push_run(group, rows.range(group).len()));
            (self.chunks, self.condensed, self.bytes) = (Vec::new(), self.owners.rows(), 0);
            self.hold(rows.columns.clone())?;
        }
        Ok(rows)
    }
}

/// A slice is charged only for its own part of the buffers.
fn held_bytes(array: &ArrayRef) -> usize {
    array.data_type().primitive_width().map_or_else(|| array.get_array_memory_size(), |width| width * array.len())
}

impl Groups for Gathering {
    fn grow(&mut self, total: usize) {
        self.total = self.total.max(total);
    }

    fn update(&mut self, args: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let mut groups = groups.iter().map(|&group| group as u32).collect();
        let columns = self.summary.admit(args, &mut groups)?;
        self.owners.push_each(&groups);
        self.add(columns)
    }

    fn merge(&mut self, states: &ArrayRef, groups: &[usize]) -> Result<()> {
        let lists = Lists::of(states)?;
        let before = self.owners.rows();
        for (row, &group) in groups.iter().enumerate() {
            self.owners.push_run(group, lists.range(row).map_or(0, |rows| rows.len()));
        }
        let rows = match self.owners.rows() - before == lists.values.len() {
            true => lists.values,
            false => gather(&lists.values, &lists.all(groups.len())?.positions)?,
        };
        self.add(rows.as_struct().columns().to_vec())?;
        // Spilling divides groups until a giant one is alone, and then merges its states.
        let is_giant = self.total == 1 && self.size() > memory_limit() / PARKED_GROUPS_PER_LIMIT;
        if is_giant && self.summary.parks() { self.park() } else { Ok(()) }
    }

    fn state(&mut self) -> Result<ArrayRef> {
        self.unpark()?;
        let Gathered { offsets, columns } = self.gathered()?;
        let field =
            |(index, column): (usize, &ArrayRef)| Field::new(index.to_string(), column.data_type().clone(), true);
        let rows = StructArray::try_new(Fields::from_iter(columns.iter().enumerate().map(field)), columns, None)
            .or_fulmen()?;
        let row = Arc::new(Field::new("row", rows.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(row, offsets, Arc::new(rows), None).or_fulmen()?))
    }

    fn results(&mut self) -> Result<ArrayRef> {
        match self.total {
            1 if self.parked.is_some() => self.park()?,
            _ => self.unpark()?,
        }
        if let Some(parked) = &self.parked {
            return self.summary.finish_parked(parked, &self.result);
        }
        let rows = self.settle()?;
        self.summary.finish(&rows, &self.result)
    }

    fn size(&self) -> usize {
        self.bytes + self.owners.size()
    }
}
