//! Shapes from and to well-known binary (WKB), and their reference systems.

use arrow::array::{ArrayRef, AsArray};
use fulmen_common::ErrorKind::IllegalArgument;
use fulmen_common::{Condition, DataType as T, Error, Result, Spatial};
use fulmen_plan::kernels::{Batch, Bytes};
use fulmen_plan::scalar::struct_array;
use fulmen_plan::{Expr, Value};

use crate::call::Behaviour::{Failing, Total};
use crate::call::{Call, int, string};
use crate::coercion::{BINARY, INT, Param, family};
use crate::kernel::Invocation;
use crate::registry::Registry;

const INVALID_WKB: Condition = Condition::new("WKB_PARSE_ERROR", "22023", IllegalArgument);
const INVALID_ENDIANNESS: Condition = Condition::new("ST_INVALID_ENDIANNESS_VALUE", "22023", IllegalArgument);

const WGS84: i32 = 4326;
const MAX_NESTING: usize = 100;
const SHAPE: Param = family(
    "a GEOMETRY or a GEOGRAPHY",
    |given| matches!(given, T::Spatial(_)),
    Some(T::Spatial(Spatial { is_geography: true, srid: None })),
);

pub fn register(registry: &mut Registry) {
    registry
        .rule("st_geomfromwkb", 1..=2, |call| with_srid(call.expecting(&[BINARY, Param::Optional(int(0))])?, false));
    registry
        .rule("st_geogfromwkb", 1..=1, |call| with_srid(call.expecting(&[BINARY, Param::Optional(int(WGS84))])?, true));
    registry.rule("st_setsrid", 2..=2, |call| {
        let call = call.expecting(&[SHAPE, INT])?;
        let is_geography = matches!(call.data_type(0), T::Spatial(Spatial { is_geography: true, .. }));
        with_srid(call, is_geography)
    });
    registry.kernel("st_setsrid", set_srid);
    registry.function("st_srid", (&[SHAPE], T::Int), Total, |call| {
        Batch { args: &[part(call, 0)?], ..**call }.map(|srid: i32| srid)
    });
    registry.function("st_asbinary", (&[SHAPE, Param::Optional(string("NDR"))], T::Binary), Failing, |call| {
        Batch { args: &[part(call, 1)?, call.arg(1)?.clone()], ..**call }.try_write(
            |(wkb, order): (&[u8], &str), output| {
                let little_endian = order.eq_ignore_ascii_case("NDR");
                if !little_endian && !order.eq_ignore_ascii_case("XDR") {
                    return Err(
                        INVALID_ENDIANNESS.error(format!("The byte order '{order}' is neither 'NDR' nor 'XDR'."))
                    );
                }
                Copier { rest: wkb, output, little_endian, is_geography: false }.shape(None, 0).map(Some)
            },
        )
    });
}

/// The type names the reference system only if that is a literal.
fn with_srid(call: Call, is_geography: bool) -> Result<Expr> {
    let srid = if let Some(&Value::Integer(srid)) = call.args[1].as_literal() { Some(srid as i32) } else { None };
    Ok(call.finish("st_setsrid", T::Spatial(Spatial::new(is_geography, srid)?), Failing))
}

/// A field of the first argument, which is null where the shape is.
fn part(call: &Invocation, index: usize) -> Result<ArrayRef> {
    let shapes = call.arg(0)?;
    let is_null = arrow::compute::is_null(shapes).map_err(Error::internal)?;
    arrow::compute::nullif(shapes.as_struct().column(index), &is_null).map_err(Error::internal)
}

/// Of a shape or of WKB.
fn set_srid(call: &Invocation) -> Result<ArrayRef> {
    let is_geography = matches!(call.result, T::Spatial(Spatial { is_geography: true, .. }));
    let args = [if call.types[0] == T::Binary { call.arg(0)?.clone() } else { part(call, 1)? }, call.arg(1)?.clone()];
    let giving = |result| Batch { args: &args, rows: call.rows, result };
    let srids = giving(&T::Int)
        .try_map(|(_, srid): (&[u8], i32)| Spatial::new(is_geography, Some(srid)).map(|_| Some(srid)))?;
    let shapes = giving(&T::Binary).try_write(|(wkb, _): (&[u8], i32), output| {
        Copier { rest: wkb, output, little_endian: true, is_geography }.shape(None, 0).map(Some)
    })?;
    struct_array(call.result, vec![srids, shapes], call.nulls(), call.rows)
}

/// Checks WKB, and writes it in one byte order.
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
