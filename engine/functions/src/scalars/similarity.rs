//! How alike two strings are, and the codes that check one: `levenshtein`, `jaro_winkler_similarity`, `soundex` and
//! `luhn_check`.

use fulmen_common::DataType as T;
use fulmen_plan::kernels::Bytes;
use fulmen_plan::kernels::parse::decimal_digit;

use crate::call::Behaviour::{Partial, Total};
use crate::call::int;
use crate::coercion::{ONLY_STRING, Param, STRING};
use crate::registry::Registry;

pub fn register(registry: &mut Registry) {
    registry.function("levenshtein", (&[STRING, STRING, Param::Optional(int(i32::MAX))], T::Int), Total, |call| {
        let (mut positions, mut costs) = ([0; 256], Vec::new());
        call.map(|(left, right, threshold): (&str, &str, i32)| {
            let (short, long) = if left.len() < right.len() { (left, right) } else { (right, left) };
            let distance = match short.len() {
                1..=64 if short.is_ascii() && long.is_ascii() => bit_parallel_distance(short, long, &mut positions),
                _ => edit_distance(short, long, &mut costs),
            };
            Some(distance as i32).filter(|&distance| distance <= threshold).unwrap_or(-1)
        })
    });
    registry.function("jaro_winkler_similarity", (&[STRING, STRING], T::Double), Partial, |call| {
        let mut matched = Vec::new();
        call.map(|(left, right): (&str, &str)| match left.is_ascii() && right.is_ascii() {
            true => jaro_winkler(left.as_bytes(), right.as_bytes(), &mut matched),
            false => jaro_winkler::<u16>(
                &Vec::from_iter(left.encode_utf16()),
                &Vec::from_iter(right.encode_utf16()),
                &mut matched,
            ),
        })
    });
    registry.function("soundex", (&[ONLY_STRING], T::String), Total, |call| call.write(soundex));
    registry.function("luhn_check", (&[STRING], T::Boolean), Partial, |call| {
        call.map(|number: &str| {
            let add = |sum: u32, (place, digit): (usize, char)| {
                let weighted = decimal_digit(digit)? << (place % 2);
                Some((sum + weighted % 10 + weighted / 10) % 10)
            };
            !number.is_empty() && number.chars().rev().enumerate().try_fold(0, add) == Some(0)
        })
    });
}

fn edit_distance(short: &str, long: &str, costs: &mut Vec<usize>) -> usize {
    costs.clear();
    costs.extend(0..=short.chars().count());
    for (row, wanted) in long.chars().enumerate() {
        let mut diagonal = std::mem::replace(&mut costs[0], row + 1);
        for (column, present) in short.chars().enumerate() {
            let best = (diagonal + usize::from(wanted != present)).min(costs[column].min(costs[column + 1]) + 1);
            diagonal = std::mem::replace(&mut costs[column + 1], best);
        }
    }
    costs[costs.len() - 1]
}

/// Myers' algorithm, which holds a column of the table's differences in two words. `positions` is zero between calls.
fn bit_parallel_distance(short: &str, long: &str, positions: &mut [u64; 256]) -> usize {
    short.bytes().enumerate().for_each(|(index, byte)| positions[usize::from(byte)] |= 1 << index);
    let (mut rises, mut falls, mut distance, last) = (u64::MAX, 0, short.len(), short.len() - 1);
    for byte in long.bytes() {
        let equal = positions[usize::from(byte)] | falls;
        let level = ((equal & rises).wrapping_add(rises) ^ rises) | equal;
        let (grows, shrinks) = (falls | !(level | rises), level & rises);
        distance = distance + (grows >> last & 1) as usize - (shrinks >> last & 1) as usize;
        let grows = grows << 1 | 1;
        (rises, falls) = (shrinks << 1 | !(level | grows), level & grows);
    }
    short.bytes().for_each(|byte| positions[usize::from(byte)] = 0);
    distance
}

fn jaro_winkler<Unit: PartialEq>(left: &[Unit], right: &[Unit], matched: &mut Vec<bool>) -> f64 {
    if left == right {
        return 1.0;
    }
    let reach = (left.len().max(right.len()) / 2).saturating_sub(1);
    matched.clear();
    matched.resize(left.len() + right.len(), false);
    let (in_left, in_right) = matched.split_at_mut(left.len());
    for (index, unit) in left.iter().enumerate() {
        let mut nearby = index.saturating_sub(reach)..right.len().min(index + reach + 1);
        if let Some(partner) = nearby.find(|&other| !in_right[other] && right[other] == *unit) {
            (in_left[index], in_right[partner]) = (true, true);
        }
    }
    let left_matches = left.iter().zip(&*in_left).filter(|(_, is_matched)| **is_matched);
    let pairs = left_matches.zip(right.iter().zip(&*in_right).filter(|(_, is_matched)| **is_matched));
    let (matches, crossed) =
        pairs.fold((0.0, 0.0), |(all, crossed), (a, b)| (all + 1.0, crossed + f64::from(a.0 != b.0)));
    if matches == 0.0 {
        return 0.0;
    }
    let jaro = (matches / left.len() as f64 + matches / right.len() as f64 + (matches - crossed / 2.0) / matches) / 3.0;
    let prefix = left.iter().zip(right).take(4).take_while(|(a, b)| a == b).count();
    jaro + 0.1 * prefix as f64 * (1.0 - jaro)
}

/// Text that does not start with an English letter stays as it is.
fn soundex(text: &[u8], output: &mut Bytes) {
    /// By letter. A 0 separates equal codes, and a 7 does not.
    const CODES: &[u8; 26] = b"01230127022455012623017202";
    let code = |byte: u8| CODES.get(usize::from(byte.to_ascii_uppercase().wrapping_sub(b'A'))).copied();
    let Some(mut previous) = text.first().and_then(|&first| code(first)) else { return output.extend_from_slice(text) };
    let (mut result, mut length) = ([text[0].to_ascii_uppercase(), b'0', b'0', b'0'], 1);
    for code in text[1..].iter().map(|&byte| code(byte).unwrap_or(b'0')).filter(|&code| code != b'7') {
        if std::mem::replace(&mut previous, code) != code && code != b'0' {
            result[length] = code;
            length += 1;
            if length == result.len() {
                break;
            }
        }
    }
    output.extend_from_slice(&result);
}
