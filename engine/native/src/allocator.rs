//! The process's allocator: mimalloc, behind small per-thread stacks of freed blocks, up to the size of a vector.
//!
//! mimalloc walks through a whole page before it reuses a block, so each batch's vectors would land in
//! memory that has left the processor's cache. Handing out the block that was freed last keeps a pipeline in cache.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::LocalKey;
use std::time::Duration;

use mimalloc::MiMalloc;

/// Sizes up to half of `SMALLEST` are rounded up to a multiple of this, which is also their alignment.
const GRAIN: usize = 16;
const TINY_CLASSES: usize = SMALLEST / 2 / GRAIN;
/// From here on, sizes are rounded up to 1 or 1.5 times a power of two.
const SMALLEST: usize = 1 << 10;
const LARGEST: usize = 1 << 18;
const ALIGNMENT: usize = 64;
const CLASSES: usize = TINY_CLASSES + 2 * (LARGEST / SMALLEST).ilog2() as usize + 1;
/// The most that a thread keeps of each class.
const KEPT_BYTES: usize = 1 << 20;
const KEPT_TINY_BLOCKS: usize = 64;

/// mimalloc's `mi_option_purge_delay`, in milliseconds, for which its bindings have no name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// How often all freed memory goes back to the system.
const SWEEP_PERIOD: Duration = Duration::from_secs(20);

static SWEEPS: AtomicUsize = AtomicUsize::new(0);

/// A thread looks at the resident memory whenever it has asked mimalloc for this much.
const UNWATCHED_BYTES: usize = 8 << 20;

/// Linux's figures for this process, and the resident bytes beyond which freed memory is not kept.
static RESIDENT: OnceLock<(File, usize)> = OnceLock::new();

pub struct Allocator;

impl Allocator {
    /// Keeps freed memory for ten seconds instead of one, as the next query would have to fault it in again.
    /// To be called before other threads start.
    pub fn keep_memory_between_queries() {
        #[cfg(target_os = "linux")]
        crate::small_pages::prefer_where_faster();
        // SAFETY: this stores a number in mimalloc's table of options.
        unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, 10_000) };
        // mimalloc returns nothing while a process is idle, and next to nothing while it is never idle.
        let sweep = || {
            // It ignores a thread that has not allocated.
            drop(std::hint::black_box(Box::new(0)));
            loop {
                std::thread::sleep(SWEEP_PERIOD);
                SWEEPS.fetch_add(1, Ordering::Relaxed);
                // SAFETY: any thread may collect, and this one is not inside mimalloc.
                unsafe { libmimalloc_sys::mi_collect(true) };
            }
        };
        // Without it, memory only stays longer.
        let _ = std::thread::Builder::new().name("sweeper".into()).spawn(sweep);
    }

    /// For a pool's thread between two pieces of work. Once in each sweep it gives up its page buffers.
    pub fn tidy_thread() {
        if is_new_sweep(&BUFFERS_SWEPT) {
            crate::scan::drop_buffers();
        }
    }

    /// Gives freed memory back to the system at once whenever the process would otherwise outgrow `bytes`.
    pub fn stay_within(bytes: usize) {
        if let Ok(status) = File::open("/proc/self/status") {
            RESIDENT.get_or_init(|| (status, bytes));
        }
    }
}

/// What a thread keeps for reuse would grow to what the largest work of each kind has needed, unless it is swept.
#[inline(always)]
fn is_new_sweep(last: &'static LocalKey<Cell<usize>>) -> bool {
    let sweeps = SWEEPS.load(Ordering::Relaxed);
    last.replace(sweeps) != sweeps
}

#[cold]
fn sweep_thread() {
    let _ = FREED.try_with(Stacks::clear);
    // SAFETY: any thread may collect, and this one is not inside mimalloc.
    unsafe { libmimalloc_sys::mi_collect(false) };
}

#[inline(always)]
fn before_taking(bytes: usize) {
    let taken = TAKEN.get() + bytes;
    TAKEN.set(if taken < UNWATCHED_BYTES { taken } else { 0 });
    if taken >= UNWATCHED_BYTES {
        make_room(bytes);
    }
}

/// It must not allocate.
#[cold]
fn make_room(bytes: usize) -> Option<()> {
    let ((status, limit), mut text) = (RESIDENT.get()?, [0; 4096]);
    let length = status.read_at(&mut text, 0).ok()?;
    let line = text[..length].split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"RssAnon:"))?;
    let kilobytes: usize = str::from_utf8(line).ok()?.split_whitespace().next()?.parse().ok()?;
    // SAFETY: any thread may collect, and this one is not inside mimalloc.
    ((kilobytes << 10) + bytes > *limit).then(|| unsafe { libmimalloc_sys::mi_collect(true) })
}

/// A list through the blocks' first words, and its length.
struct Stack(Cell<(*mut u8, usize)>);

struct Stacks([Stack; CLASSES]);

thread_local! {
    static TAKEN: Cell<usize> = const { Cell::new(0) };
    static BUFFERS_SWEPT: Cell<usize> = const { Cell::new(0) };
    static BLOCKS_SWEPT: Cell<usize> = const { Cell::new(0) };
    static FREED: Stacks = const { Stacks([const { Stack(Cell::new((std::ptr::null_mut(), 0))) }; CLASSES]) };
}

/// The class of a layout that the stacks serve.
#[inline(always)]
fn class(layout: Layout) -> Option<usize> {
    if layout.size() <= SMALLEST / 2 {
        return (layout.align() <= GRAIN).then_some(layout.size().saturating_sub(1) / GRAIN);
    }
    (layout.size() <= LARGEST && layout.align() <= ALIGNMENT).then(|| {
        let last = layout.size().max(SMALLEST) - 1;
        let half_power = last.ilog2() - 1;
        TINY_CLASSES + 2 * half_power as usize + (last >> half_power) + 1 - 2 * SMALLEST.ilog2() as usize
    })
}

#[inline(always)]
fn block(class: usize) -> Layout {
    let (size, alignment) = match class.checked_sub(TINY_CLASSES) {
        Some(class) => (((2 + class % 2) * SMALLEST / 2) << (class / 2), ALIGNMENT),
        None => ((class + 1) * GRAIN, GRAIN),
    };
    // SAFETY: the alignment is a power of two, and the size is at most `LARGEST`.
    unsafe { Layout::from_size_align_unchecked(size, alignment) }
}

impl Stack {
    #[inline(always)]
    fn pop(&self) -> Option<*mut u8> {
        let (top, len) = self.0.get();
        // SAFETY: a block on the stack is ours, and starts with the address of the next.
        self.0.set((unsafe { (len > 0).then(|| top.cast::<*mut u8>().read()) }?, len - 1));
        Some(top)
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Stacks {
    fn clear(&self) {
        for (class, stack) in self.0.iter().enumerate() {
            // SAFETY: the block came from mimalloc with its class's layout.
            std::iter::from_fn(|| stack.pop()).for_each(|freed| unsafe { MiMalloc.dealloc(freed, block(class)) });
        }
    }
}

// SAFETY: every block comes from mimalloc. One of a class has that class's layout, which covers every layout of the
// class, and is either in use or on one stack.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let class = class(layout);
        let reused = class.and_then(|class| FREED.try_with(|stacks| stacks.0[class].pop()).ok()?);
        reused.unwrap_or_else(|| {
            before_taking(layout.size());
            // SAFETY: neither layout is empty.
            unsafe { MiMalloc.alloc(class.map_or(layout, block)) }
        })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let class = class(layout);
        if class.is_some() && is_new_sweep(&BLOCKS_SWEPT) {
            sweep_thread();
        }
        let push = |class: usize, stacks: &Stacks| {
            let (top, len) = stacks.0[class].0.get();
            let has_room =
                if class < TINY_CLASSES { len < KEPT_TINY_BLOCKS } else { len * block(class).size() < KEPT_BYTES };
            has_room.then(|| {
                // SAFETY: the caller has given the block up, and it is aligned and large enough.
                unsafe { pointer.cast::<*mut u8>().write(top) };
                stacks.0[class].0.set((pointer, len + 1));
            })
        };
        if class.and_then(|class| FREED.try_with(|stacks| push(class, stacks)).ok()?).is_none() {
            // SAFETY: this is the layout that it was allocated with.
            unsafe { MiMalloc.dealloc(pointer, class.map_or(layout, block)) };
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises carry over, and only the bytes that were asked for are cleared.
        unsafe {
            if class(layout).is_none() {
                before_taking(layout.size());
                return MiMalloc.alloc_zeroed(layout);
            }
            let pointer = self.alloc(layout);
            if !pointer.is_null() {
                pointer.write_bytes(0, layout.size());
            }
            pointer
        }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new layout is valid, and the two blocks are distinct.
        unsafe {
            let resized = Layout::from_size_align_unchecked(size, layout.align());
            match (class(layout), class(resized)) {
                (None, None) => {
                    before_taking(size);
                    MiMalloc.realloc(pointer, layout, size)
                }
                (old, new) if old == new => pointer,
                _ => {
                    let moved = self.alloc(resized);
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(pointer, size.min(layout.size()));
                        self.dealloc(pointer, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_is_the_smallest_that_holds_the_size() {
        for size in 1..=LARGEST {
            let class = class(Layout::from_size_align(size, 8).unwrap()).unwrap();
            assert!(class < CLASSES && block(class).size() >= size && (class == 0 || block(class - 1).size() < size));
        }
    }

    #[test]
    fn the_purge_delay_is_the_option_that_defaults_to_a_second() {
        // SAFETY: this reads a number from mimalloc's table of options.
        assert_eq!(unsafe { libmimalloc_sys::mi_option_get(PURGE_DELAY) }, 1000);
    }

    #[test]
    fn the_linked_mimalloc_is_the_one_without_large_pages() {
        // SAFETY: this only rounds a number. A large page would round it to a size class of 160 KB.
        assert_eq!(unsafe { libmimalloc_sys::mi_good_size(130 << 10) }, 132 << 10);
    }

    #[test]
    fn the_block_freed_last_is_reused_first() {
        let (small, large) = (Layout::new::<[u8; 3100]>(), Layout::new::<[u8; 4096]>());
        // SAFETY: each block is freed once, with its own layout.
        unsafe {
            let first = Allocator.alloc(small);
            first.write_bytes(7, small.size());
            Allocator.dealloc(first, small);
            let second = Allocator.alloc_zeroed(large);
            assert_eq!((second, second.cast::<[u8; 4096]>().read()), (first, [0; 4096]));
            Allocator.dealloc(second, large);
        }
    }
}
