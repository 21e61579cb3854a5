//! For how long no client has used this process, so that its manager can end an idle session.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

struct Activity {
    waiting_clients: usize,
    last: Instant,
}

static ACTIVITY: LazyLock<Mutex<Activity>> =
    LazyLock::new(|| Mutex::new(Activity { waiting_clients: 0, last: Instant::now() }));

/// The process is not idle while one of these lives.
pub struct Busy(());

impl Busy {
    pub fn begin() -> Self {
        ACTIVITY.lock().waiting_clients += 1;
        Self(())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = ACTIVITY.lock();
        activity.waiting_clients -= 1;
        activity.last = Instant::now();
    }
}

/// Before the first request, this counts from the first time that it was asked for.
pub fn idle_time() -> Duration {
    let activity = ACTIVITY.lock();
    if activity.waiting_clients == 0 { activity.last.elapsed() } else { Duration::ZERO }
}
