//! Aggregates that keep one Rust value for each group.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewBuilder, FixedSizeBinaryArray};
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::kernels::{Arguments, Batch, slide};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::accumulator::{Groups, Recipe, Setup};

pub trait Fold: Send + Sync + 'static {
    /// The default is the state of no rows.
    type State: Default + Serialize + DeserializeOwned + Send + Sync;

    fn update(&self, rows: Rows<'_, '_, Self::State>) -> Result<()>;

    /// `later` comes from rows after those of `state`.
    fn merge(&self, state: &mut Self::State, later: Self::State) -> Result<()>;

    /// `output` has a row for each state, and no arguments.
    fn finish(&self, states: &[Self::State], output: Batch) -> Result<ArrayRef>;

    /// The merged states of each frame. A fold whose state is small and whose merges cannot fail calls [`slid`].
    fn over_frames(&self, _states: &[Self::State], _frames: &[Range<usize>]) -> Option<Vec<Self::State>> {
        None
    }

    /// The states' own memory, if that is all there is to them. They are then passed on as it is.
    fn plain_bytes(_states: &[Self::State]) -> Option<&[u8]> {
        None
    }

    fn decode(bytes: &[u8]) -> Result<Self::State> {
        postcard::from_bytes(bytes).map_err(Error::internal)
    }

    /// The memory that a state points to.
    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }
}

pub fn slid<F: Fold<State: Copy>>(fold: &F, states: &[F::State], frames: &[Range<usize>]) -> Vec<F::State> {
    let merged = |mut state, later| fold.merge(&mut state, later).map_or(later, |()| state);
    slide(frames, |row| Some(states[row]), merged).into_iter().map(Option::unwrap_or_default).collect()
}

/// A batch of input, and the states that it goes to.
pub struct Rows<'a, 's, S> {
    pub batch: Batch<'a>,
    pub groups: &'a [usize],
    pub states: &'s mut [S],
}

impl<'a, S> Rows<'a, '_, S> {
    /// Visits each row that has no null among the arguments taken.
    #[inline]
    pub fn each<A: Arguments<'a>>(self, mut visit: impl FnMut(&mut S, A) -> Result<()>) -> Result<()> {
        let readers = A::readers(&self.batch)?;
        for (row, &group) in self.groups.iter().enumerate() {
            if let Some(args) = A::get(&readers, row) {
                visit(&mut self.states[group], args)?;
            }
        }
        Ok(())
    }
}

impl Setup<'_> {
    pub fn fold<F: Fold>(&self, fold: F) -> Result<Recipe> {
        let (fold, result) = (Arc::new(fold), self.result.clone());
        Ok(Recipe::new(move || {
            let (fold, result) = (fold.clone(), result.clone());
            Box::new(Folding { fold, result, states: Vec::new(), heap_bytes: 0, unmeasured_rows: 0 })
        }))
    }
}

struct Folding<F: Fold> {
    fold: Arc<F>,
    result: DataType,
    states: Vec<F::State>,
    heap_bytes: usize,
    unmeasured_rows: usize,
}

impl<F: Fold> Folding<F> {
    /// Measures the states only so often that it costs a few steps a row.
    fn measure(&mut self, rows: usize) {
        self.unmeasured_rows += rows;
        if self.unmeasured_rows * 4 >= self.states.len() {
            (self.heap_bytes, self.unmeasured_rows) = (self.states.iter().map(F::heap_bytes).sum(), 0);
        }
    }
}

impl<F: Fold> Groups for Folding<F> {
    fn grow(&mut self, total: usize) {
        self.states.resize_with(total.max(self.states.len()), F::State::default);
    }

    fn update(&mut self, args: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let batch = Batch { args, rows: groups.len(), result: &self.result };
        self.fold.update(Rows { batch, groups, states: &mut self.states })?;
        self.measure(groups.len());
        Ok(())
    }

    fn merge(&mut self, states: &ArrayRef, groups: &[usize]) -> Result<()> {
        let merge = |(state, &group): (Option<&[u8]>, &usize)| {
            state.map_or(Ok(()), |state| self.fold.merge(&mut self.states[group], F::decode(state)?))
        };
        match states.as_fixed_size_binary_opt() {
            Some(plain) => plain.iter().zip(groups).try_for_each(merge)?,
            None => states.as_binary_view().iter().zip(groups).try_for_each(merge)?,
        }
        self.measure(groups.len());
        Ok(())
    }

    fn state(&mut self) -> Result<ArrayRef> {
        // Unlike views, these move with their rows, and so stay in cache when those are partitioned.
        if let Some(plain) = F::plain_bytes(&self.states) {
            let states = FixedSizeBinaryArray::try_new(size_of::<F::State>() as i32, plain.into(), None);
            return Ok(Arc::new(states.map_err(Error::internal)?));
        }
        let (mut states, mut bytes) = (BinaryViewBuilder::with_capacity(self.states.len()), Vec::new());
        for state in &self.states {
            bytes.clear();
            bytes = postcard::to_extend(state, bytes).map_err(Error::internal)?;
            states.try_append_value(&bytes).map_err(Error::internal)?;
        }
        Ok(Arc::new(states.finish()))
    }

    fn results(&mut self) -> Result<ArrayRef> {
        self.fold.finish(&self.states, Batch { args: &[], rows: self.states.len(), result: &self.result })
    }

    fn over_frames(&self, frames: &[Range<usize>]) -> Option<Result<ArrayRef>> {
        let states = self.fold.over_frames(&self.states, frames)?;
        Some(self.fold.finish(&states, Batch { args: &[], rows: states.len(), result: &self.result }))
    }

    fn size(&self) -> usize {
        self.states.capacity() * size_of::<F::State>() + self.heap_bytes
    }
}
