//! What the tasks of a query on one executor make only once: the tables of broadcast sides, and runtime filters.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use fulmen_plan::{FilterId, NodeId};
use tokio::sync::{Mutex, OwnedMutexGuard};

/// Each runtime has its own types of table and filter.
pub type Made = Arc<dyn Any + Send + Sync>;

/// One task's part in that. It is empty in the driver.
#[derive(Clone, Debug, Default)]
pub struct Shared {
    pub tables: HashMap<NodeId, Once>,
    /// Those of joins in other stages.
    pub filters: HashMap<FilterId, Made>,
}

impl Shared {
    pub fn filter<T: Any + Send + Sync>(&self, id: FilterId) -> Option<Arc<T>> {
        self.filters.get(&id)?.clone().downcast().ok()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Once(Arc<Mutex<State>>);

#[derive(Debug, Default)]
enum State {
    #[default]
    Untried,
    /// It could not be made or kept, so tasks no longer wait for each other.
    Unshared,
    Kept {
        made: Made,
        _memory: MemoryReservation,
    },
}

pub enum Claim {
    Made(Made),
    /// Other tasks wait until this is dropped.
    First(Maker),
    Unshared,
}

pub struct Maker(OwnedMutexGuard<State>);

impl Once {
    pub async fn claim(&self) -> Claim {
        let mut state = self.0.clone().lock_owned().await;
        match &*state {
            State::Kept { made, .. } => Claim::Made(made.clone()),
            State::Unshared => Claim::Unshared,
            State::Untried => {
                *state = State::Unshared;
                Claim::First(Maker(state))
            }
        }
    }
}

impl Maker {
    /// Says whether the process had room for it. If so, its `bytes` no longer count against any one task.
    pub fn keep(mut self, made: Made, bytes: usize) -> bool {
        let memory = MemoryConsumer::new("broadcast").register(&crate::memory::pool());
        let has_room = memory.try_grow(bytes).is_ok();
        if has_room {
            *self.0 = State::Kept { made, _memory: memory };
        }
        has_room
    }
}
