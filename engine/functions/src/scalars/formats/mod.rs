//! Numbers and other values as text by a format, and back.

mod decimal_format;
mod picture;
mod printf;

use fulmen_plan::kernels::{Bytes, Digits};

use crate::registry::Registry;

pub fn register(registry: &mut Registry) {
    decimal_format::register(registry);
    picture::register(registry);
    printf::register(registry);
}

/// Appends the last `count` digits before the point, with commas between groups of `group` unless that is zero.
fn write_whole_digits(digits: &Digits, count: i32, group: i32, output: &mut Bytes) {
    let mut until_comma = if group > 0 { (count - 1) % group + 1 } else { i32::MAX };
    for index in digits.point - count..digits.point {
        if until_comma == 0 {
            output.push(b',');
            until_comma = group;
        }
        output.push(digits.at(index));
        until_comma -= 1;
    }
}

fn write_fraction_digits(digits: &Digits, count: i32, output: &mut Bytes) {
    output.extend((0..count).map(|place| digits.at(digits.point.saturating_add(place))));
}
