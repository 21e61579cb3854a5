//! Cuts the values of sort keys into equally full ranges, which are found in a sample.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, take};
use arrow::row::{RowConverter, Rows, SortField};
use fulmen_common::Result;
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::kernels::normalize_floats;
use fulmen_plan::{Column, FunctionLibrary, OrFulmen, SortKey};

/// Bytes that compare as a row's sort keys do.
pub type Key = Vec<u8>;

/// A sample of longer keys holds fewer.
const EXPECTED_KEY_BYTES: usize = 128;

pub struct RangeKeys {
    evaluators: Vec<Evaluator>,
    converter: RowConverter,
}

impl RangeKeys {
    pub fn new(keys: &[SortKey], columns: &[Column], library: &dyn FunctionLibrary) -> Result<Self> {
        let ids: Vec<_> = columns.iter().map(|column| column.id).collect();
        let field = |key: &SortKey| {
            let options = SortOptions { descending: key.descending, nulls_first: key.nulls_first };
            SortField::new_with_options(to_arrow(&key.expr.data_type), options)
        };
        Ok(Self {
            evaluators: keys.iter().map(|key| Evaluator::new(&key.expr, &ids, library)).collect::<Result<_>>()?,
            converter: RowConverter::new(keys.iter().map(field).collect()).or_fulmen()?,
        })
    }

    fn of(&self, batch: &RecordBatch, pick: impl Fn(ArrayRef) -> Result<ArrayRef>) -> Result<Rows> {
        let key = |key: &Evaluator| normalize_floats(&pick(key.evaluate(batch.columns(), batch.num_rows())?)?);
        self.converter.convert_columns(&self.evaluators.iter().map(key).collect::<Result<Vec<_>>>()?).or_fulmen()
    }

    /// The range of each row, among those that [`range_bounds`] gave.
    pub fn assign(&self, batch: &RecordBatch, bounds: &[Key]) -> Result<Vec<u32>> {
        let keys = self.of(batch, Ok)?;
        Ok(keys.iter().map(|key| bounds.partition_point(|bound| bound[..] < *key.data()) as u32).collect())
    }
}

/// The keys of evenly spaced rows.
pub struct KeySample {
    pub keys: Vec<Key>,
    wanted: usize,
    bytes: usize,
    stride: usize,
    seen: usize,
}

impl KeySample {
    /// Holds from `wanted` keys to twice as many, and fewer if they are long.
    pub fn new(wanted: usize) -> Self {
        Self { keys: Vec::new(), wanted, bytes: 0, stride: 1, seen: 0 }
    }

    pub fn add(&mut self, keys: &RangeKeys, batch: &RecordBatch) -> Result<()> {
        let first = self.seen.next_multiple_of(self.stride) - self.seen;
        self.seen += batch.num_rows();
        let rows = UInt32Array::from_iter_values((first..batch.num_rows()).step_by(self.stride).map(|row| row as u32));
        if rows.is_empty() {
            return Ok(());
        }
        for key in &keys.of(batch, |column| take(&column, &rows, None).or_fulmen())? {
            self.bytes += key.data().len();
            self.keys.push(key.data().to_vec());
        }
        while self.keys.len() > 2 * self.wanted
            || (self.bytes > 2 * self.wanted * EXPECTED_KEY_BYTES && self.keys.len() > 2)
        {
            self.keys = std::mem::take(&mut self.keys).into_iter().step_by(2).collect();
            (self.bytes, self.stride) = (self.keys.iter().map(Vec::len).sum(), self.stride * 2);
        }
        Ok(())
    }
}

/// The largest key of each partition but the last, chosen as Spark chooses them. Each sample comes with the number of
/// rows that it stands for.
pub fn range_bounds(samples: impl IntoIterator<Item = (Vec<Key>, u64)>, partitions: usize) -> Vec<Key> {
    let weighted = samples.into_iter().flat_map(|(keys, rows)| {
        let weight = rows as f64 / keys.len() as f64;
        keys.into_iter().map(move |key| (key, weight))
    });
    let mut sample: Vec<_> = weighted.collect();
    sample.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let partitions = partitions.min(sample.len());
    let step = sample.iter().map(|(_, weight)| weight).sum::<f64>() / partitions as f64;
    let (mut bounds, mut reached, mut target) = (Vec::new(), 0.0, step);
    for (key, weight) in sample {
        reached += weight;
        if bounds.len() + 1 < partitions && reached >= target && bounds.last() != Some(&key) {
            bounds.push(key);
            target += step;
        }
    }
    bounds
}
