//! Reading a batch's arrays or maps as ranges of their flat elements, and making new ones from positions there.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, NullBufferBuilder, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::ArrowNativeType;
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType, Error, Result};
use fulmen_plan::OrFulmen;
use fulmen_plan::kernels::primitive_array;
use fulmen_plan::scalar::list_array;

const TOO_LONG: Condition = Condition::new("COLLECTION_SIZE_LIMIT_EXCEEDED.PARAMETER", "54000", Runtime);
/// The length of Java's longest array, and so of Spark's.
const MAX_LENGTH: u128 = 2_147_483_632;
const MAX_BATCH_ELEMENTS: usize = 1 << 28;

/// The position that stands for a null element.
pub const NULL: u32 = u32::MAX;

/// An argument that is an array or a map.
pub struct Lists {
    /// The elements, or a map's entries as structs.
    pub values: ArrayRef,
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
    /// Zero for an argument with one value.
    mask: usize,
}

impl Lists {
    pub fn of(array: &ArrayRef) -> Result<Self> {
        let (offsets, values): (_, &dyn Array) = match (array.as_list_opt::<i32>(), array.as_map_opt()) {
            (Some(lists), _) => (lists.offsets(), lists.values()),
            (_, Some(maps)) => (maps.offsets(), maps.entries()),
            _ => return Err(Error::internal(format_args!("{} is no array or map", array.data_type()))),
        };
        let (first, end) = (offsets[0], offsets[array.len()]);
        Ok(Self {
            values: values.slice(first as usize, (end - first) as usize),
            offsets: match first {
                0 => offsets.clone(),
                _ => OffsetBuffer::new(offsets.iter().map(|offset| offset - first).collect()),
            },
            nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(),
            mask: if array.len() == 1 { 0 } else { usize::MAX },
        })
    }

    /// The positions of a row's elements; `None` for a null.
    #[inline]
    pub fn range(&self, row: usize) -> Option<Range<usize>> {
        let row = row & self.mask;
        let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_valid.then(|| self.offsets[row] as usize..self.offsets[row + 1] as usize)
    }

    pub fn is_constant(&self) -> bool {
        self.mask == 0
    }

    /// A field of the elements, such as a map's keys.
    pub fn field(&self, index: usize) -> &ArrayRef {
        self.values.as_struct().column(index)
    }

    /// All elements of each row.
    pub fn all(&self, rows: usize) -> Result<Picks> {
        Picks::of(rows, |row, picks| Ok(self.range(row).map(|range| extend(picks, range))))
    }
}

#[inline]
pub fn extend(picks: &mut Vec<u32>, range: Range<usize>) {
    picks.extend(range.start as u32..range.end as u32);
}

/// Call this before making an array whose length an argument decides, with the elements made so far.
#[inline]
pub fn check_length(made: usize, length: u128) -> Result<()> {
    if length > MAX_LENGTH {
        return Err(TOO_LONG.error(format!("An array cannot have {length} elements: the limit is {MAX_LENGTH}.")));
    }
    if made + length as usize > MAX_BATCH_ELEMENTS {
        return Err(Error::unsupported(format_args!("over {MAX_BATCH_ELEMENTS} array elements in one batch")));
    }
    Ok(())
}

/// For each row, null or a list of positions.
pub struct Picks<P = u32> {
    pub positions: Vec<P>,
    pub offsets: OffsetBuffer<i32>,
    pub nulls: Option<NullBuffer>,
}

impl<P> Picks<P> {
    /// `pick` adds a row's positions, or gives `None` for a null.
    pub fn of(rows: usize, mut pick: impl FnMut(usize, &mut Vec<P>) -> Result<Option<()>>) -> Result<Self> {
        let (mut positions, mut nulls) = (Vec::new(), NullBufferBuilder::new(rows));
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        for row in 0..rows {
            let start = positions.len();
            let is_valid = pick(row, &mut positions)?.is_some();
            if !is_valid {
                positions.truncate(start);
            }
            check_length(positions.len(), 0)?;
            nulls.append(is_valid);
            offsets.push(positions.len() as i32);
        }
        Ok(Self { positions, offsets: OffsetBuffer::new(offsets.into()), nulls: nulls.finish() })
    }

    /// Where a row lies among the positions.
    #[inline]
    pub fn range(&self, row: usize) -> Option<Range<usize>> {
        let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_valid.then(|| self.offsets[row] as usize..self.offsets[row + 1] as usize)
    }

    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The row of each position.
    pub fn owners(&self) -> Vec<u32> {
        let mut owners = Vec::with_capacity(self.positions.len());
        self.offsets[1..].iter().enumerate().for_each(|(row, &end)| owners.resize(end as usize, row as u32));
        owners
    }

    /// Arrays of `elements`, which has a value for each position.
    pub fn arrays(&self, elements: ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
        list_array(data_type, self.offsets.clone(), elements, self.nulls.clone())
    }
}

impl<P: ArrowNativeType> Picks<P> {
    /// Arrays of what was picked, where that is the elements themselves.
    pub fn into_arrays(self, data_type: &DataType) -> Result<ArrayRef> {
        let elements = primitive_array(self.positions, None, super::element_type(data_type))?;
        list_array(data_type, self.offsets, elements, self.nulls)
    }
}

impl Picks {
    /// Arrays of the values at the positions.
    pub fn arrays_from(&self, values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
        self.arrays(gather(values, &self.positions)?, data_type)
    }
}

/// The values at these positions, which may be [`NULL`].
pub fn gather(values: &ArrayRef, positions: &[u32]) -> Result<ArrayRef> {
    if values.is_empty() {
        return Ok(new_null_array(values.data_type(), positions.len()));
    }
    if positions.len() == values.len() && positions.iter().zip(0..).all(|(&position, index)| position == index) {
        return Ok(values.clone());
    }
    let indices = match positions.contains(&NULL) {
        true => UInt32Array::new(
            positions.iter().map(|&position| if position == NULL { 0 } else { position }).collect(),
            Some(BooleanBuffer::collect_bool(positions.len(), |index| positions[index] != NULL).into()),
        ),
        false => UInt32Array::from(positions.to_vec()),
    };
    take(values, &indices, None).or_fulmen()
}

/// An argument's value in each of these rows.
pub fn spread(arg: &ArrayRef, rows: &[u32]) -> Result<ArrayRef> {
    if arg.len() == 1 { gather(arg, &vec![0; rows.len()]) } else { gather(arg, rows) }
}

/// Arrays of one type, one after another, and where each starts.
pub fn chain<'a>(arrays: impl IntoIterator<Item = &'a ArrayRef>) -> Result<(ArrayRef, Vec<usize>)> {
    let arrays: Vec<&dyn Array> = arrays.into_iter().map(|array| &**array).collect();
    let starts = arrays.iter().scan(0, |end, array| Some(std::mem::replace(end, *end + array.len()))).collect();
    Ok((concat(&arrays).or_fulmen()?, starts))
}

/// The position of a row's value in an argument.
#[inline]
pub fn at(length: usize, row: usize) -> usize {
    if length == 1 { 0 } else { row }
}
