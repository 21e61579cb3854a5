//! Scalar functions and operators, a module per family.

pub mod arithmetic;
mod bitwise;
mod charsets;
mod ciphers;
pub mod collections;
mod comparison;
mod conditional;
pub mod datetime;
mod datetime_arithmetic;
mod datetime_fields;
mod datetime_makers;
pub mod datetime_naming;
mod datetime_patterns;
mod datetime_units;
mod encodings;
mod exponentials;
pub mod fields;
mod formats;
mod generators;
mod hashes;
mod interval;
pub mod java_regex;
mod letters;
pub(crate) mod map_order;
mod math;
pub mod misc;
pub mod nano_timestamps;
pub mod nested;
pub mod partitioned;
mod pattern;
pub mod records;
mod regexes;
mod rounding;
mod row_order;
mod sentences;
mod similarity;
mod span;
mod spatial;
mod strict_math;
mod string;
mod string_building;
mod string_search;
#[cfg(test)]
mod string_tests;
pub mod time_of_day;
mod time_windows;
mod url;

use crate::registry::Registry;

pub fn register(registry: &mut Registry) {
    let families = [
        arithmetic::register,
        bitwise::register,
        collections::register,
        comparison::register,
        conditional::register,
        datetime::register,
        datetime_arithmetic::register,
        datetime_fields::register,
        datetime_makers::register,
        datetime_patterns::register,
        datetime_units::register,
        interval::register,
        map_order::register,
        math::register,
        misc::register,
        nano_timestamps::register,
        nested::register,
        fields::register,
        partitioned::register,
        pattern::register,
        records::register,
        rounding::register,
        spatial::register,
        string::register,
        charsets::register,
        ciphers::register,
        encodings::register,
        formats::register,
        hashes::register,
        letters::register,
        regexes::register,
        sentences::register,
        similarity::register,
        string_building::register,
        url::register,
        string_search::register,
        time_of_day::register,
        time_windows::register,
    ];
    families.into_iter().for_each(|register| register(registry));
}

/// Evaluates `$body` with `$native` standing for the Rust type of an integral type's values.
macro_rules! with_integer {
    ($data_type:expr, $native:ident => $body:expr) => {
        match $data_type {
            fulmen_common::DataType::Byte => {
                type $native = i8;
                $body
            }
            fulmen_common::DataType::Short => {
                type $native = i16;
                $body
            }
            fulmen_common::DataType::Int | fulmen_common::DataType::YearMonthInterval(..) => {
                type $native = i32;
                $body
            }
            _ => {
                type $native = i64;
                $body
            }
        }
    };
}
pub(crate) use with_integer;
