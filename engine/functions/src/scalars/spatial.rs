//! Shapes from and to well-known binary (WKB), and their reference systems.

use arrow::array::ArrayRef;
use fulmen_common::ErrorKind::IllegalArgument;
use fulmen_common::{Condition, DataType as T, Error, Result, Spatial};
use fulmen_plan::kernels::{Batch, wkb};
use fulmen_plan::nested::struct_field;
use fulmen_plan::{Expr, Value};

use crate::call::Behaviour::{Failing, Total};
use crate::call::{Call, int, string};
use crate::coercion::{BINARY, INT, Param, family};
use crate::kernel::Invocation;
use crate::registry::Registry;

const INVALID_ENDIANNESS: Condition = Condition::new("ST_INVALID_ENDIANNESS_VALUE", "22023", IllegalArgument);

const WGS84: i32 = 4326;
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
        Batch { args: &[struct_field(call.arg(0)?, 0)?], ..**call }.map(|srid: i32| srid)
    });
    registry.function("st_asbinary", (&[SHAPE, Param::Optional(string("NDR"))], T::Binary), Failing, |call| {
        Batch { args: &[struct_field(call.arg(0)?, 1)?, call.arg(1)?.clone()], ..**call }.try_write(
            |(shape, order): (&[u8], &str), output| {
                let little_endian = order.eq_ignore_ascii_case("NDR");
                if !little_endian && !order.eq_ignore_ascii_case("XDR") {
                    return Err(
                        INVALID_ENDIANNESS.error(format!("The byte order '{order}' is neither 'NDR' nor 'XDR'."))
                    );
                }
                wkb::copy(shape, output, little_endian, false).map(Some)
            },
        )
    });
}

/// The type names the reference system only if that is a literal.
fn with_srid(call: Call, is_geography: bool) -> Result<Expr> {
    let srid = if let Some(&Value::Integer(srid)) = call.args[1].as_literal() { Some(srid as i32) } else { None };
    Ok(call.finish("st_setsrid", T::Spatial(Spatial::new(is_geography, srid)?), Failing))
}

/// Of a shape or of WKB.
fn set_srid(call: &Invocation) -> Result<ArrayRef> {
    let &T::Spatial(kind) = call.result else { return Err(Error::internal("The result is not a shape")) };
    let shapes = if call.types[0] == T::Binary { call.arg(0)?.clone() } else { struct_field(call.arg(0)?, 1)? };
    wkb::shapes(shapes, call.arg(1)?.clone(), call.rows, kind)
}
