//! Puts rows in the order of their partitions, in bounded memory. The rows of a partition keep their order.
//!
//! Rows are first dealt into at most 256 buckets of adjacent partitions, so what is stored does not depend on the
//! number of partitions. A bucket is sorted when it is read, or dealt again if it is too large for that.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use fulmen_common::settings::SHUFFLE_COMPRESS;
use fulmen_common::{Error, Result};
use fulmen_plan::compact::{batch_bytes, compact};
use fulmen_plan::eval::Evaluator;
use fulmen_plan::kernels::primitive_values;
use fulmen_plan::stored::CHUNK_ROWS;
use fulmen_plan::{Expr, NodeId, OrFulmen, block, new_batch};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::QueryContext;
use crate::expr::evaluator;
use crate::operator::{Batches, operator, read};
use crate::partitions::stretch;
use crate::relation::Relation;
use crate::scatter::{Scatter, Stretch, stable_order};
use crate::spill::{Block, SpillFile};

const BUCKET_BITS: u32 = 8;
/// Adjacent buckets are sorted as one up to this size, which needs no leave from the pool.
const SMALL_BYTES: usize = 256 << 10;
/// Dealing a larger bucket again is faster than sorting it outside the processor's cache.
const MAX_SORTED_BYTES: usize = 64 << 20;
/// Buckets stay in memory up to the query's share divided by this.
const KEPT_DIVISOR: usize = 4;

type Sorted = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;
type Dealt = Shared<BoxFuture<'static, Result<Arc<Vec<Bucket>>>>>;

pub(crate) fn regroup(input: Relation, partition: &Expr, partitions: u32) -> Result<Relation> {
    let (context, schema) = (input.context.clone(), input.exec.schema());
    let streams = (partitions as usize).min(1 << (BUCKET_BITS - 1)).clamp(1, context.threads);
    let partition = evaluator(partition, &input.columns, &context)?;
    let job = Arc::new(Job { schema: schema.clone(), partition, node: input.node, context });
    let dealt: OnceLock<Dealt> = OnceLock::new();
    let exec = operator("Regroup", schema, streams, vec![input.exec.clone()], move |inputs, index, task| {
        let start = || deal_input(job.clone(), read(&inputs[0], 0, task), partitions).boxed().shared();
        let (dealt, job) = (dealt.get_or_init(start).clone(), job.clone());
        let replay = move |buckets: Arc<Vec<Bucket>>| {
            stream::iter(job.in_order(buckets[stretch(buckets.len(), index, streams)].to_vec()))
        };
        dealt.map_ok(replay).try_flatten_stream().boxed()
    });
    Ok(Relation { exec, ..input })
}

async fn deal_input(job: Arc<Job>, mut batches: Batches, partitions: u32) -> Result<Arc<Vec<Bucket>>> {
    let mut dealer = Dealer::new(job.clone(), 0..partitions, Scatter::wants_hash(&job.context))?;
    while let Some(batch) = batches.try_next().await? {
        dealer.push(batch)?;
    }
    dealer.finish().map(Arc::new)
}

/// What all parts of one repartitioning share.
struct Job {
    schema: SchemaRef,
    partition: Evaluator,
    node: NodeId,
    context: Arc<QueryContext>,
}

#[derive(Clone)]
struct Bucket {
    partitions: Range<u32>,
    pieces: Vec<Piece>,
    /// When decoded.
    bytes: usize,
}

/// An encoded batch.
#[derive(Clone)]
enum Piece {
    Memory { block: Arc<[u8]>, _reservation: Arc<MemoryReservation> },
    Disk(Arc<SpillFile>, Block),
}

impl Job {
    fn reservation(&self) -> MemoryReservation {
        MemoryConsumer::new("repartition").with_can_spill(true).register(&self.context.memory)
    }

    /// Each row's place among `partitions`, without its last `shift` bits.
    fn numbers(&self, batch: &RecordBatch, partitions: &Range<u32>, shift: u32) -> Result<Vec<u32>> {
        let numbers = primitive_values::<u32>(&self.partition.evaluate(batch.columns(), batch.num_rows())?)?;
        if !numbers.iter().fold(true, |all, number| all & partitions.contains(number)) {
            return Err(Error::internal("A row's partition is out of range"));
        }
        Ok(numbers.iter().map(|number| (number - partitions.start) >> shift).collect())
    }

    fn read(&self, piece: &Piece) -> Result<RecordBatch> {
        self.context.check_cancelled()?;
        match piece {
            Piece::Memory { block, .. } => block::decode(block, &self.schema),
            Piece::Disk(file, block) => file.read(block),
        }
    }

    fn in_order(self: Arc<Self>, buckets: Vec<Bucket>) -> Sorted {
        let merged = buckets.into_iter().filter(|bucket| !bucket.pieces.is_empty()).coalesce(|mut first, second| {
            if first.bytes + second.bytes > SMALL_BYTES {
                return Err((first, second));
            }
            (first.partitions.end, first.bytes) = (second.partitions.end, first.bytes + second.bytes);
            first.pieces.extend(second.pieces);
            Ok(first)
        });
        let failed = |error| Box::new(std::iter::once(Err(error))) as Sorted;
        Box::new(merged.flat_map(move |bucket| self.clone().sort(bucket).unwrap_or_else(failed)))
    }

    fn sort(self: Arc<Self>, bucket: Bucket) -> Result<Sorted> {
        let Bucket { partitions, pieces, bytes } = bucket;
        if partitions.len() == 1 {
            return Ok(Box::new(pieces.into_iter().map(move |piece| self.read(&piece))));
        }
        let reservation = self.reservation();
        if bytes > SMALL_BYTES && (bytes > MAX_SORTED_BYTES || reservation.try_grow(2 * bytes).is_err()) {
            let mut dealer = Dealer::new(self.clone(), partitions, false)?;
            pieces.into_iter().try_for_each(|piece| dealer.push(self.read(&piece)?))?;
            return Ok(self.in_order(dealer.finish()?));
        }
        let batches = pieces.into_iter().map(|piece| self.read(&piece)).collect::<Result<Vec<_>>>()?;
        let whole = concat_batches(&self.schema, &batches).or_fulmen()?;
        drop(batches);
        let order = UInt32Array::from(stable_order(&self.numbers(&whole, &partitions, 0)?, partitions.len() as u32).0);
        Ok(Box::new((0..order.len()).step_by(CHUNK_ROWS).map(move |start| {
            let (_held, rows) = (&reservation, order.slice(start, CHUNK_ROWS.min(order.len() - start)));
            let columns = whole.columns().iter().map(|column| take(column, &rows, None).and_then(compact));
            new_batch(&self.schema, columns.collect::<Result<_, _>>().or_fulmen()?, rows.len())
        })))
    }
}

/// Deals the rows of some partitions into buckets.
struct Dealer {
    scatter: Scatter,
    partitions: Range<u32>,
    /// The last bits of a partition, which the scatter does not tell apart.
    shift: u32,
    shelf: Shelf,
}

/// Stores what a scatter gives.
struct Shelf {
    job: Arc<Job>,
    buckets: Vec<Bucket>,
    /// The last bits of a scatter's partition, which buckets do not tell apart.
    shift: u32,
    kept: Arc<MemoryReservation>,
    file: Option<Arc<SpillFile>>,
    encoded: Vec<u8>,
}

impl Dealer {
    fn new(job: Arc<Job>, partitions: Range<u32>, buffer_each: bool) -> Result<Self> {
        let (count, schema) = (partitions.len() as u32, job.schema.clone());
        let bits = count.next_power_of_two().ilog2().saturating_sub(BUCKET_BITS);
        let bucket = |first: u32| Bucket {
            partitions: first..partitions.end.min(first + (1 << bits)),
            pieces: vec![],
            bytes: 0,
        };
        let buckets: Vec<_> = partitions.clone().step_by(1 << bits).map(bucket).collect();
        let (scatter, shift) = match buffer_each {
            true => (Scatter::new(schema, count, &job.context)?, 0),
            false => (Scatter::sorting(schema, buckets.len() as u32, &job.context), bits),
        };
        let kept = Arc::new(job.reservation());
        let shelf = Shelf { job, buckets, shift: bits - shift, kept, file: None, encoded: Vec::new() };
        Ok(Self { scatter, partitions, shift, shelf })
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let numbers = self.shelf.job.numbers(&batch, &self.partitions, self.shift)?;
        self.scatter.push(batch, &numbers, &mut |batch, stretches| self.shelf.put(&batch, stretches))
    }

    fn finish(mut self) -> Result<Vec<Bucket>> {
        self.scatter.finish(&mut |batch, stretches| self.shelf.put(&batch, stretches))?;
        Ok(self.shelf.buckets)
    }
}

impl Shelf {
    fn put(&mut self, batch: &RecordBatch, stretches: &[Stretch]) -> Result<()> {
        let (mut end, most_kept) = (0, self.job.context.memory_share() / KEPT_DIVISOR);
        for stretch in stretches {
            let rows = end..end + stretch.rows;
            end = rows.end;
            for start in rows.step_by(CHUNK_ROWS) {
                let part = batch.slice(start, CHUNK_ROWS.min(end - start));
                let piece = self.store(&part, most_kept)?;
                let bucket = &mut self.buckets[(stretch.partition >> self.shift) as usize];
                bucket.pieces.push(piece);
                bucket.bytes += batch_bytes(&part) + 2 * size_of::<u32>() * part.num_rows();
            }
        }
        Ok(())
    }

    fn store(&mut self, batch: &RecordBatch, most_kept: usize) -> Result<Piece> {
        let context = &self.job.context;
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                self.encoded.clear();
                block::encode(batch, context.settings.flag(&SHUFFLE_COMPRESS), &mut self.encoded)?;
                let bytes = self.encoded.len() + size_of::<Piece>();
                if self.kept.size() + bytes <= most_kept && self.kept.try_grow(bytes).is_ok() {
                    return Ok(Piece::Memory { block: self.encoded[..].into(), _reservation: self.kept.clone() });
                }
                none.insert(Arc::new(SpillFile::create(context, self.job.node)?))
            }
        };
        Ok(Piece::Disk(file.clone(), file.write(batch)?))
    }
}
