//! Keeps a helper from waking on the core of the thread that it is to help.
//!
//! In a virtual machine, Linux often takes an idle core for one that the host has preempted, and queues the helper
//! behind its waker. Both then share a core until the next balancing, which is longer than many pipelines take.

#[cfg(not(target_os = "linux"))]
pub use elsewhere::{Cores, Task};
#[cfg(target_os = "linux")]
pub use linux::{Cores, Task};

#[cfg(target_os = "linux")]
mod linux {
    use libc::{CPU_CLR, CPU_SETSIZE, cpu_set_t, pid_t};

    /// Nothing if there are too many to tell.
    #[derive(Clone, Copy)]
    pub struct Cores(Option<cpu_set_t>);

    #[derive(Clone, Copy)]
    pub struct Task(pid_t);

    impl Cores {
        /// Those that this thread may run on.
        pub fn allowed() -> Self {
            // SAFETY: a set is plain bits, and the call writes no more of them than it is told.
            unsafe {
                let mut set = std::mem::zeroed();
                Self((libc::sched_getaffinity(0, size_of::<cpu_set_t>(), &mut set) == 0).then_some(set))
            }
        }
    }

    impl Task {
        pub fn current() -> Self {
            // SAFETY: this only reads the thread's number.
            Self(unsafe { libc::gettid() })
        }

        /// A refusal, as of an empty set, only leaves the thread where it was.
        pub fn run_on(self, cores: &Cores) {
            if let Some(set) = &cores.0 {
                // SAFETY: the call reads no more of the set than it is told.
                unsafe { libc::sched_setaffinity(self.0, size_of::<cpu_set_t>(), set) };
            }
        }

        /// Bars the caller's core, until the thread is told to [`Self::run_on`] it again.
        pub fn wake_elsewhere(self, cores: &Cores) {
            // SAFETY: this only reads the core's number.
            if let (Some(mut set), own @ 0..CPU_SETSIZE) = (cores.0, unsafe { libc::sched_getcpu() }) {
                // SAFETY: the core is within the set.
                unsafe { CPU_CLR(own as usize, &mut set) };
                self.run_on(&Cores(Some(set)));
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    #[derive(Clone, Copy)]
    pub struct Cores;

    #[derive(Clone, Copy)]
    pub struct Task;

    impl Cores {
        pub fn allowed() -> Self {
            Self
        }
    }

    impl Task {
        pub fn current() -> Self {
            Self
        }

        pub fn run_on(self, _: &Cores) {}

        pub fn wake_elsewhere(self, _: &Cores) {}
    }
}
