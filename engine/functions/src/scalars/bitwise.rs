//! Operators on the bits of integers.

use fulmen_common::ErrorKind::IllegalArgument;
use fulmen_common::{Condition, DataType as T};

use super::arithmetic::align;
use super::with_integer;
use crate::call::Behaviour::{Failing, Total};
use crate::coercion::{INT, INTEGRAL, Param, family};
use crate::registry::Registry;

const BIT_POSITION: Condition = Condition::new("INVALID_PARAMETER_VALUE.BIT_POSITION_RANGE", "22023", IllegalArgument);

pub fn register(registry: &mut Registry) {
    for (operator, kernel) in [("&", "bitwise_and"), ("|", "bitwise_or"), ("^", "bitwise_xor")] {
        registry.rule(operator, 2..=2, move |mut call| {
            align(&mut call, T::is_integral, T::Int)?;
            let result = call.data_type(0).clone();
            Ok(call.finish(kernel, result, Total))
        });
    }
    registry.kernel("bitwise_and", |call| with_integer!(call.result, N => call.zip_all(|a: N, b: N| a & b)));
    registry.kernel("bitwise_or", |call| with_integer!(call.result, N => call.zip_all(|a: N, b: N| a | b)));
    registry.kernel("bitwise_xor", |call| with_integer!(call.result, N => call.zip_all(|a: N, b: N| a ^ b)));

    registry.rule("~", 1..=1, |call| {
        let call = call.expecting(&[INTEGRAL])?;
        let result = call.data_type(0).clone();
        Ok(call.finish("bitwise_not", result, Total))
    });
    registry.kernel("bitwise_not", |call| with_integer!(call.result, N => call.map_all(|value: N| !value)));

    let shifts = [
        ("shiftleft <<", "shiftleft"),
        ("shiftright >>", "shiftright"),
        ("shiftrightunsigned >>>", "shiftrightunsigned"),
    ];
    for (names, kernel) in shifts {
        registry.rule(names, 2..=2, move |call| {
            let call = call.expecting(&[Param::OneOf(&[T::Int, T::Long]), INT])?;
            let result = call.data_type(0).clone();
            Ok(call.finish(kernel, result, Total))
        });
    }
    registry.kernel(
        "shiftleft",
        |call| with_integer!(call.result, N => call.zip_all(|value: N, bits: i32| value.wrapping_shl(bits as u32))),
    );
    registry.kernel(
        "shiftright",
        |call| with_integer!(call.result, N => call.zip_all(|value: N, bits: i32| value.wrapping_shr(bits as u32))),
    );
    registry.kernel("shiftrightunsigned", |call| {
        with_integer!(call.result, N => call.zip_all(|value: N, bits: i32| {
            value.cast_unsigned().wrapping_shr(bits as u32).cast_signed()
        }))
    });

    let countable =
        family("an integer or a boolean", |given| given.is_integral() || *given == T::Boolean, Some(T::Int));
    registry.function("bit_count", (&[countable], T::Int), Total, |call| match &call.types[0] {
        T::Boolean => call.map(|value: bool| i32::from(value)),
        // Spark counts the bits of the value as a long.
        integral => {
            with_integer!(integral, N => call.map_all(|value: N| (i128::from(value) as u64).count_ones() as i32))
        }
    });
    registry.function("bit_get getbit", (&[INTEGRAL, INT], T::Byte), Failing, |call| {
        with_integer!(&call.types[0], N => call.try_map(|(value, position): (N, i32)| {
            let outside = || BIT_POSITION.error(format!("The position {position} is not from 0 to {}.", N::BITS - 1));
            value.checked_shr(position as u32).map(|shifted| Some(i8::from(shifted & 1 == 1))).ok_or_else(outside)
        }))
    });
}
