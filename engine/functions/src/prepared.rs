//! What kernels make of an argument's value, such as a compiled pattern: once per query for a literal, and otherwise
//! once per batch for each distinct value.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use fulmen_common::Result;

const MAX_KEPT_VALUES: usize = 256;

pub type Slot = OnceLock<Arc<dyn Any + Send + Sync>>;

pub struct Prepared<'a, T> {
    slot: Option<&'a Slot>,
    is_constant: bool,
    current: Option<Arc<T>>,
    known: HashMap<Box<[u8]>, Arc<T>>,
}

impl<'a, T> Prepared<'a, T> {
    pub fn new(slot: Option<&'a Slot>, is_constant: bool) -> Self {
        Self { slot, is_constant, current: None, known: HashMap::new() }
    }
}

impl<T: Send + Sync + 'static> Prepared<'_, T> {
    /// What `make` gives for this value of the argument. It may depend on no other argument that varies.
    #[inline]
    pub fn get(&mut self, value: impl AsRef<[u8]>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        let current = match self.current.take() {
            Some(current) if self.is_constant => current,
            _ => self.find(value.as_ref(), make)?,
        };
        Ok(self.current.insert(current))
    }

    #[inline(never)]
    fn find(&mut self, value: &[u8], make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let shared = self.slot.and_then(OnceLock::get).and_then(|shared| shared.clone().downcast().ok());
        if let Some(found) = shared.or_else(|| self.known.get(value).cloned()) {
            return Ok(found);
        }
        let made = Arc::new(make()?);
        if let Some(slot) = self.slot {
            slot.get_or_init(|| made.clone());
        }
        if self.known.len() == MAX_KEPT_VALUES {
            self.known.clear();
        }
        self.known.insert(value.into(), made.clone());
        Ok(made)
    }
}
