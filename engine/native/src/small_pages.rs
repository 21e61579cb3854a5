//! Starts the heap on small pages in a virtual machine that hands its free huge pages back to the host.
//!
//! There the host faults in each fresh huge page bit by bit, which takes several times as long as using the smaller
//! free blocks, which the guest keeps. Once those run out, huge pages are the faster kind again.

use std::fs::read_to_string;

/// The order from which Linux reports free blocks to the host. It is beyond any block's if no host listens.
const REPORTED_ORDER: &str = "/sys/module/page_reporting/parameters/page_reporting_order";
const FREE_BLOCKS: &str = "/proc/buddyinfo";
const PAGE_BYTES: usize = 4 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// What is surely left of mimalloc's first arena, which has 1 GB and is filled from its start.
const MOST_BYTES: usize = 900 << 20;

/// To be called before the heap grows.
pub fn prefer_where_faster() -> Option<()> {
    let order = read_to_string(REPORTED_ORDER).ok()?.trim().parse().ok()?;
    // The rest is for other processes, and for the kernel, which keeps some blocks to itself.
    let bytes = (kept_bytes(&read_to_string(FREE_BLOCKS).ok()?, order)? / 2).min(MOST_BYTES);
    let mut block = Box::new(0_u8);
    let start = std::ptr::from_mut(&mut *block).map_addr(|address| address - address % HUGE_PAGE_BYTES);
    // SAFETY: this advice changes no memory's contents.
    (unsafe { libc::madvise(start.cast(), bytes - bytes % HUGE_PAGE_BYTES, libc::MADV_NOHUGEPAGE) } == 0).then_some(())
}

/// The free memory in blocks below the `reported` order, if blocks can have that order at all.
fn kept_bytes(zones: &str, reported: usize) -> Option<usize> {
    let of_zone = |line: &str| {
        let counts: Vec<usize> = line.split_whitespace().skip(4).map_while(|count| count.parse().ok()).collect();
        counts.get(reported)?;
        Some(counts[..reported].iter().enumerate().map(|(order, count)| (count * PAGE_BYTES) << order).sum::<usize>())
    };
    zones.lines().map(of_zone).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_blocks_below_a_reported_order_count() {
        let zones = "Node 0, zone  DMA32  1  0  7\nNode 0, zone  Normal  2  3  9\n";
        assert_eq!(kept_bytes(zones, 2), Some((1 + 2 + 3 * 2) * PAGE_BYTES));
        assert_eq!(kept_bytes(zones, u32::MAX as usize), None);
    }
}
