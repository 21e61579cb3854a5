//! Work on a slice, which threads share if there are any and it is long.

use fulmen_common::Result;

use crate::pipeline::{Flow, Workers};

pub const SMALLEST_SHARE: usize = 1 << 15;

/// `work` gets each share with the position at which it starts.
pub fn for_shares<T: Send>(
    items: &mut [T],
    workers: Option<&Workers>,
    work: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
) -> Flow {
    let count = items.len();
    let Some(workers) = workers.filter(|_| count > SMALLEST_SHARE) else { return Ok(work(0, items)?) };
    let shares = (0..).step_by(SMALLEST_SHARE).zip(items.chunks_mut(SMALLEST_SHARE));
    workers.map(shares, count, |(first, share)| work(first, share)).map(drop)
}

pub fn sort<T: Ord + Send>(items: &mut [T], workers: Option<&Workers>) -> Flow {
    let count = items.len();
    let Some(workers) = workers else {
        items.sort_unstable();
        return Ok(());
    };
    let mut shares = vec![items];
    while shares.len() < workers.threads() && shares[0].len() >= 2 * SMALLEST_SHARE {
        let halves = workers.map(shares, count, |share| {
            let (lower, _, upper) = share.select_nth_unstable(share.len() / 2);
            Ok([lower, upper])
        })?;
        shares = halves.into_iter().flatten().collect();
    }
    let sort_share = |share: &mut [T]| {
        share.sort_unstable();
        Ok(())
    };
    workers.map(shares, count, sort_share).map(drop)
}
