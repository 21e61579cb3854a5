//! Does without huge pages while many queries run.
//!
//! Each query has a thread, and each thread leaves dozens of the allocator's pages partly used. A huge page is resident
//! as a whole, so 32 clients would take three times the memory that they use.

use parking_lot::Mutex;

/// The threads at work from which huge pages are off, and at which they are on again.
const CROWDED: usize = 12;
const CALM: usize = 1;

struct Crowd {
    threads: usize,
    has_disabled: bool,
}

static CROWD: Mutex<Crowd> = Mutex::new(Crowd { threads: 0, has_disabled: false });

struct Leave;

/// Counts this thread for as long as `work` takes.
pub(crate) fn counted<T>(work: impl FnOnce() -> T) -> T {
    let mut crowd = CROWD.lock();
    crowd.threads += 1;
    if crowd.threads == CROWDED {
        crowd.has_disabled |= change_huge_pages(false);
    }
    drop(crowd);
    let _leave = Leave;
    work()
}

impl Drop for Leave {
    fn drop(&mut self) {
        let mut crowd = CROWD.lock();
        crowd.threads -= 1;
        if crowd.threads <= CALM && std::mem::take(&mut crowd.has_disabled) {
            change_huge_pages(true);
        }
    }
}

/// Returns whether that changed anything, as they may be off for another reason.
#[cfg(target_os = "linux")]
fn change_huge_pages(on: bool) -> bool {
    use nix::sys::prctl::{get_thp_disable, set_thp_disable};
    get_thp_disable() == Ok(on) && set_thp_disable(!on).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn change_huge_pages(_: bool) -> bool {
    false
}
