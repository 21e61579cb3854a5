//! Integers as their distance from the least, in as few whole bytes as the greatest needs.

use fulmen_common::Result;

use super::bytes::{Input, malformed};

pub(super) fn put_all<T: Copy + Into<i64>>(values: &[T], out: &mut Vec<u8>) {
    put(values, Into::into, out);
}

pub(super) fn put<T: Copy>(values: &[T], integer: impl Fn(T) -> i64, out: &mut Vec<u8>) {
    let (least, greatest) = (values.iter().map(|&value| integer(value)))
        .fold((i64::MAX, i64::MIN), |(least, greatest), value| (least.min(value), greatest.max(value)));
    let width = (i64::BITS - greatest.wrapping_sub(least).leading_zeros()).div_ceil(8) as u8;
    out.push(width);
    out.extend(least.to_le_bytes());
    let distance = move |value| integer(value).wrapping_sub(least);
    match width {
        0 => {}
        1 => put_narrow::<T, 1>(values, distance, out),
        2 => put_narrow::<T, 2>(values, distance, out),
        3 => put_narrow::<T, 3>(values, distance, out),
        4 => put_narrow::<T, 4>(values, distance, out),
        5 => put_narrow::<T, 5>(values, distance, out),
        _ => put_narrow::<T, 8>(values, distance, out),
    }
}

fn put_narrow<T: Copy, const WIDTH: usize>(values: &[T], distance: impl Fn(T) -> i64, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + values.len() * WIDTH, 0);
    for (slot, &value) in out[start..].as_chunks_mut::<WIDTH>().0.iter_mut().zip(values) {
        slot.copy_from_slice(&distance(value).to_le_bytes()[..WIDTH]);
    }
}

pub(super) fn get<T: Clone>(input: &mut Input, rows: usize, convert: impl Fn(i64) -> T) -> Result<Vec<T>> {
    let ([width], least) = (input.array()?, i64::from_le_bytes(input.array()?));
    let value = move |distance: i64| convert(distance.wrapping_add(least));
    match width {
        0 => Ok(vec![value(0); rows]),
        1 => get_narrow::<T, 1>(input, rows, value),
        2 => get_narrow::<T, 2>(input, rows, value),
        3 => get_narrow::<T, 3>(input, rows, value),
        4 => get_narrow::<T, 4>(input, rows, value),
        5 => get_narrow::<T, 5>(input, rows, value),
        6..=8 => get_narrow::<T, 8>(input, rows, value),
        _ => Err(malformed()),
    }
}

fn get_narrow<T, const WIDTH: usize>(input: &mut Input, rows: usize, value: impl Fn(i64) -> T) -> Result<Vec<T>> {
    let widen = move |narrow: &[u8; WIDTH]| {
        let mut wide = [0; 8];
        wide[..WIDTH].copy_from_slice(narrow);
        value(i64::from_le_bytes(wide))
    };
    Ok(input.take(rows * WIDTH)?.as_chunks::<WIDTH>().0.iter().map(widen).collect())
}

/// The low halves, and the high halves only if some value needs its own.
pub(super) fn put_decimals(values: &[i128], out: &mut Vec<u8>) {
    let high = |value: i128| (value >> 64) as i64 ^ (value as i64 >> 63);
    let is_wide = values.iter().fold(0, |bits, &value| bits | high(value)) != 0;
    put(values, |value| value as i64, out);
    out.push(is_wide.into());
    if is_wide {
        put(values, high, out);
    }
}

pub(super) fn get_decimals(input: &mut Input, rows: usize) -> Result<Vec<i128>> {
    let mut values = get(input, rows, i128::from)?;
    if input.flag()? {
        values.iter_mut().zip(get(input, rows, i128::from)?).for_each(|(value, high)| *value ^= high << 64);
    }
    Ok(values)
}
