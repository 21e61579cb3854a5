//! Does without huge pages while many queries run.
//!
//! Each query has a thread, and each thread leaves dozens of the allocator's pages partly used. A huge page is resident
//! as a whole, so 32 clients would take three times the memory that they use.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The threads at work from which huge pages are off, and for how long they then stay off.
const CROWDED: usize = 8;
const CALM: Duration = Duration::from_secs(60);

struct Crowd {
    threads: usize,
    /// When it was last crowded, if huge pages are off for that reason.
    disabled: Option<Instant>,
}

static CROWD: Mutex<Crowd> = Mutex::new(Crowd { threads: 0, disabled: None });

struct Leave;

/// Counts this thread for as long as `work` takes.
pub(crate) fn counted<T>(work: impl FnOnce() -> T) -> T {
    let mut crowd = CROWD.lock();
    crowd.threads += 1;
    if crowd.threads >= CROWDED && (crowd.disabled.is_some() || change_huge_pages(false)) {
        crowd.disabled = Some(Instant::now());
    } else if crowd.disabled.take_if(|since| since.elapsed() > CALM).is_some() {
        change_huge_pages(true);
    }
    drop(crowd);
    let _leave = Leave;
    work()
}

impl Drop for Leave {
    fn drop(&mut self) {
        CROWD.lock().threads -= 1;
        fulmen_native::Allocator::tidy_thread();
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
