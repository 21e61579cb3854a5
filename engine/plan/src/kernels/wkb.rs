//! Shapes in well-known binary (WKB).

use arrow::array::ArrayRef;
use fulmen_common::{Condition, DataType, ErrorKind, Result, Spatial};

use super::{Batch, Bytes};
use crate::scalar::struct_array;

const INVALID_WKB: Condition = Condition::new("WKB_PARSE_ERROR", "22023", ErrorKind::IllegalArgument);
const MAX_NESTING: usize = 100;

/// Checks a shape, and writes it in one byte order.
pub fn copy(wkb: &[u8], output: &mut Bytes, little_endian: bool, is_geography: bool) -> Result<()> {
    Copier { rest: wkb, output, little_endian, is_geography }.shape(None, 0)
}

/// Makes shapes from WKB and the codes of their reference systems.
pub fn shapes(wkb: ArrayRef, srids: ArrayRef, rows: usize, kind: Spatial) -> Result<ArrayRef> {
    let args = [wkb, srids];
    let giving = |result| Batch { args: &args, rows, result };
    let srids = giving(&DataType::Int)
        .try_map(|(_, srid): (&[u8], i32)| Spatial::new(kind.is_geography, Some(srid)).map(|_| Some(srid)))?;
    let checked = giving(&DataType::Binary)
        .try_write(|(wkb, _): (&[u8], i32), output| copy(wkb, output, true, kind.is_geography).map(Some))?;
    let nulls = srids.nulls().cloned();
    struct_array(&DataType::Spatial(kind), vec![srids, checked], nulls, rows)
}

struct Copier<'a> {
    rest: &'a [u8],
    output: &'a mut Bytes,
    little_endian: bool,
    is_geography: bool,
}

/// How a shape's numbers are written.
#[derive(Clone, Copy)]
struct Layout {
    little_endian: bool,
    dimensions: usize,
}

fn require(holds: bool, fault: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(INVALID_WKB.error(format!("The WKB is invalid: {fault}."))) }
}

impl Copier<'_> {
    /// Copies a number, and gives its bytes in little-endian order.
    fn number<const N: usize>(&mut self, little_endian: bool) -> Result<[u8; N]> {
        require(self.rest.len() >= N, "it ends early")?;
        let ordered = |bytes: &[u8], as_is: bool| {
            std::array::from_fn::<u8, N, _>(|at| bytes[if as_is { at } else { N - 1 - at }])
        };
        let bytes = ordered(self.rest, little_endian);
        self.rest = &self.rest[N..];
        self.output.extend(ordered(&bytes, self.little_endian));
        Ok(bytes)
    }

    fn count(&mut self, little_endian: bool) -> Result<u32> {
        self.number(little_endian).map(u32::from_le_bytes)
    }

    /// `parent` is the code of the collection that holds it.
    fn shape(&mut self, parent: Option<u32>, depth: usize) -> Result<()> {
        require(depth <= MAX_NESTING, "collections are nested too deep")?;
        require(matches!(self.rest, [0 | 1, ..]), "a byte order is missing")?;
        let little_endian = self.rest[0] == 1;
        self.rest = &self.rest[1..];
        self.output.push(self.little_endian.into());
        let code = self.count(little_endian)?;
        require((1..=7).contains(&(code % 1000)) && code < 4000, "a kind of shape is unknown")?;
        let is_member = |parent: u32| parent / 1000 == code / 1000 && (parent % 1000 == 7 || parent == code + 3);
        require(parent.is_none_or(is_member), "a collection holds a shape of another kind")?;
        let layout = Layout { little_endian, dimensions: [2, 3, 3, 4][code as usize / 1000] };
        match code % 1000 {
            1 => self.point(layout, true).map(drop),
            2 => self.line(layout, false),
            3 => (0..self.count(little_endian)?).try_for_each(|_| self.line(layout, true)),
            _ => (0..self.count(little_endian)?).try_for_each(|_| self.shape(Some(code), depth + 1)),
        }
    }

    /// NaN stands for an empty point.
    fn point(&mut self, layout: Layout, may_be_empty: bool) -> Result<[f64; 4]> {
        let mut coordinates = [0.0; 4];
        let limits = if self.is_geography { [180.0, 90.0, f64::MAX, f64::MAX] } else { [f64::MAX; 4] };
        for (coordinate, limit) in coordinates.iter_mut().zip(limits).take(layout.dimensions) {
            *coordinate = f64::from_le_bytes(self.number(layout.little_endian)?);
            require(
                coordinate.abs() <= limit || (may_be_empty && coordinate.is_nan()),
                "a coordinate is out of range",
            )?;
        }
        Ok(coordinates)
    }

    fn line(&mut self, layout: Layout, is_ring: bool) -> Result<()> {
        let count = self.count(layout.little_endian)?;
        if count == 0 && !is_ring {
            return Ok(());
        }
        require(count >= if is_ring { 4 } else { 2 }, "a line has too few points")?;
        let first = self.point(layout, false)?;
        let last = (1..count).try_fold(first, |_, _| self.point(layout, false))?;
        require(!is_ring || first[..2] == last[..2], "a ring is not closed")
    }
}
