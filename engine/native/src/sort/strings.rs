//! Ranks strings. They are sorted by eight bytes at a time, so that no comparison follows a pointer or reads a shared
//! beginning again.

use parking_lot::Mutex;

use super::shares::{SMALLEST_SHARE, for_shares, sort};
use crate::interner::{Interner, Translations};
use crate::pipeline::{Flow, Halt, Workers};
use crate::simd::collect;
use crate::vector::{BATCH_ROWS, Text, Vector, ranges};

const WORD: usize = size_of::<u64>();

/// Strings that agree before `depth`. An entry has a string's next word, the bytes that it has left or one more than a
/// word's, and its position.
struct Ties<'a> {
    entries: &'a mut [u128],
    depth: usize,
}

/// The first eight bytes, as a number that sorts as they do.
pub fn prefix(value: &[u8]) -> u64 {
    match value.first_chunk() {
        Some(&first) => u64::from_be_bytes(first),
        None => value.iter().zip((0..8).rev()).fold(0, |all, (&byte, at)| all | u64::from(byte) << (8 * at)),
    }
}

/// For each row, a number that sorts as its string does.
pub fn ranks(column: &Vector, workers: Option<&Workers>) -> Flow<Vec<i64>> {
    let (interner, idle) = (Interner::new(workers.map_or(1, Workers::threads)), Mutex::new(Vec::<Translations>::new()));
    let mut numbers = vec![0; column.len()];
    for_shares(&mut numbers, workers, |first, share| {
        let mut translations = idle.lock().pop().unwrap_or_default();
        for rows in ranges(share.len(), 16 * BATCH_ROWS) {
            let strings = column.slice(first + rows.start..first + rows.end);
            share[rows].copy_from_slice(&translations.numbers(&strings, &interner)?);
        }
        idle.lock().push(translations);
        Ok(())
    })?;
    let distinct = interner.take();
    let mut ranks = vec![0_u32; distinct.len()];
    order(distinct.text()?, workers)?.zip(0..).for_each(|(number, rank)| ranks[number as usize] = rank);
    for_shares(&mut numbers, workers, |_, share| {
        share.iter_mut().for_each(|number| *number = ranks[*number as usize].into());
        Ok(())
    })?;
    Ok(numbers)
}

/// The positions of the strings from the least up.
fn order(strings: &Text, workers: Option<&Workers>) -> Flow<impl Iterator<Item = u32>> {
    let mut entries = collect((0..strings.spans.len()).map(|position| position as u128));
    // Threads share the work on each large group of ties, and then the small groups.
    let (mut large, mut small) = (vec![Ties { entries: &mut entries, depth: 0 }], Vec::new());
    while let Some(ties) = large.pop() {
        match ties.entries.len() > SMALLEST_SHARE {
            true => ties.refine(strings, workers, &mut large)?,
            false => small.push(ties),
        }
    }
    let settle = |share: &mut [Ties]| {
        let mut unsorted: Vec<_> =
            share.iter_mut().map(|ties| Ties { entries: ties.entries, depth: ties.depth }).collect();
        while let Some(ties) = unsorted.pop() {
            ties.refine(strings, None, &mut unsorted)?;
        }
        Ok(())
    };
    match workers.filter(|_| small.len() > 1) {
        Some(workers) => {
            let step = small.len().div_ceil(8 * workers.threads());
            workers
                .map(small.chunks_mut(step), strings.spans.len(), |share| settle(share).map_err(Halt::into_error))?;
        }
        None => settle(&mut small)?,
    }
    Ok(entries.into_iter().map(|entry| entry as u32))
}

impl<'a> Ties<'a> {
    /// Sorts them by their next word, and adds those that still tie to `unsorted`.
    fn refine(self, strings: &Text, workers: Option<&Workers>, unsorted: &mut Vec<Ties<'a>>) -> Flow {
        let Self { entries, depth } = self;
        for_shares(entries, workers, |_, share| {
            for entry in share {
                let position = *entry as u32;
                let rest = &strings.get(position as usize)[depth..];
                *entry =
                    u128::from(prefix(rest)) << 64 | (rest.len().min(WORD + 1) as u128) << 32 | u128::from(position);
            }
            Ok(())
        })?;
        sort(entries, workers)?;
        let runs = entries.chunk_by_mut(|a, b| a >> 32 == b >> 32);
        let undecided = runs.filter(|run| run.len() > 1 && (run[0] >> 32) as u32 as usize > WORD);
        unsorted.extend(undecided.map(|entries| Ties { entries, depth: depth + WORD }));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn strings_sort_by_their_bytes() {
        let mut random = StdRng::seed_from_u64(3);
        // Mostly zeros, so that strings share long beginnings, and some differ only in length.
        let mut string = |_| {
            let length = random.random_range(0..40);
            (0..length).map(|_| if random.random_ratio(1, 12) { random.random() } else { 0 }).collect()
        };
        let mut strings: Vec<Vec<u8>> = (0..5000).map(&mut string).collect();
        let text: Text = strings.iter().map(Vec::as_slice).collect();
        let ordered: Vec<_> =
            order(&text, None).ok().unwrap().map(|position| strings[position as usize].clone()).collect();
        strings.sort();
        assert_eq!(ordered, strings);
    }
}
