use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, RecordBatchOptions, StringViewArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType as Arrow, Int64Type};
use arrow_flight::Ticket;
use arrow_flight::flight_service_client::FlightServiceClient;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_plan::collect;
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_exec::QueryContext;
use fulmen_net::Peers;
use fulmen_plan::arrow_types::{to_arrow, to_schema};
use fulmen_plan::{Column, Expr, Function, FunctionLibrary, OrFulmen, ScalarKernel, SortKey, hash};
use tokio::runtime::Handle;
use tonic::Code;

use crate::*;

#[derive(Debug)]
struct NoFunctions;

impl FunctionLibrary for NoFunctions {
    fn scalar(&self, function: &Function, _: &[Expr], _: &DataType) -> Result<Arc<dyn ScalarKernel>> {
        Err(Error::unsupported(&function.name))
    }

    fn aggregate(&self, function: &Function, _: &[Expr], _: &DataType) -> Result<Arc<AggregateUDF>> {
        Err(Error::unsupported(&function.name))
    }
}

const JOB: &str = "job";

/// An executor's store, served on a port of its own.
struct Fixture {
    store: Arc<Store>,
    address: String,
    memory: Arc<dyn MemoryPool>,
    columns: Vec<Column>,
    _parent: tempfile::TempDir,
}

impl Fixture {
    async fn new(memory_bytes: usize) -> Self {
        let parent = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::create(parent.path()).unwrap());
        let listener = Peers::default().listen(([127, 0, 0, 1], 0).into()).await.unwrap();
        let address = listener.address();
        let router = Peers::default().server().add_service(flight_service(store.clone()));
        tokio::spawn(router.serve_with_incoming(listener.incoming()));
        let columns = vec![Column::new("key", DataType::Long, true), Column::new("text", DataType::String, true)];
        let memory = Arc::new(GreedyMemoryPool::new(memory_bytes));
        Self { store, address: address.to_string(), memory, columns, _parent: parent }
    }

    fn batch(&self, keys: Range<i64>) -> RecordBatch {
        let texts = keys.clone().map(|key| (key % 7 > 0).then(|| format!("a text too long to be inline: {key}")));
        let arrays: Vec<ArrayRef> =
            vec![Arc::new(Int64Array::from_iter_values(keys)), Arc::new(StringViewArray::from_iter(texts))];
        RecordBatch::try_new(to_schema(&self.columns), arrays).unwrap()
    }

    fn hashed(&self, partitions: u32) -> Partitioning {
        Partitioning::Hash { keys: vec![self.columns[0].expr()], partitions }
    }

    fn output(&self, partitioning: &Partitioning, batches: Vec<RecordBatch>) -> MapOutput {
        let context = QueryContext {
            memory: self.memory.clone(),
            threads: 1,
            ..QueryContext::new(Default::default(), &NoFunctions)
        };
        let mut writer = Writer::new(&self.columns, partitioning, self.store.folder(), &context).unwrap();
        batches.into_iter().for_each(|batch| writer.write(batch).unwrap());
        writer.finish().unwrap()
    }

    fn write(&self, task: u32, partitioning: &Partitioning, batches: Vec<RecordBatch>) -> Location {
        let (written, output) = (self.output(partitioning, batches), OutputId { stage: 0, task });
        let rows = written.rows;
        self.store.insert(JOB, output, written);
        Location { executor: "7".into(), address: self.address.as_str().into(), output, rows }
    }

    fn fetcher(&self, local: bool) -> Arc<Fetcher> {
        Arc::new(Fetcher::new(
            local.then(|| (self.address.clone(), self.store.clone())),
            Handle::current(),
            Peers::default(),
        ))
    }

    fn source(&self, locations: &[Location], partitions: Range<u32>) -> Source {
        let columns = self.columns.iter().cloned().zip(0..).collect();
        Source { locations: locations.to_vec(), partitions, stored: self.columns.clone(), columns }
    }

    async fn read(&self, source: Source, local: bool, blame: &Blame) -> Result<RecordBatch> {
        let plan = reader(JOB.into(), source, self.fetcher(local), blame.clone())?;
        concat_batches(&plan.schema(), &collect(plan, Arc::default()).await.or_fulmen()?).or_fulmen()
    }

    fn files(&self) -> Vec<PathBuf> {
        let paths = std::fs::read_dir(self.store.folder()).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "shuffle")).collect()
    }
}

fn keys(batch: &RecordBatch) -> Vec<i64> {
    batch.column(0).as_primitive::<Int64Type>().values().to_vec()
}

#[tokio::test]
async fn each_row_reaches_its_partition_in_order_however_little_memory_there_is() {
    for (memory, partitions, local) in
        [(1 << 30, 3, true), (1 << 30, 3, false), (0, 5, false), (100_000, 100_000, true)]
    {
        let fixture = Fixture::new(memory).await;
        let partitioning = fixture.hashed(partitions);
        let task = |task: i64| {
            let batches = (0..30).map(|batch| task * 15_000 + batch * 500).map(|key| fixture.batch(key..key + 500));
            fixture.write(task as u32, &partitioning, batches.take(if partitions > 5 { 4 } else { 30 }).collect())
        };
        let locations = [task(0), task(1)];
        assert_eq!((fixture.files().len(), fixture.memory.reserved()), (2, 0));
        let written: Vec<_> = (0..2).flat_map(|task| task * 15_000..task * 15_000 + locations[0].rows as i64).collect();
        let width = partitions.div_ceil(5);
        for first in (0..partitions).step_by(width as usize) {
            let range = first..first + width;
            let batch =
                fixture.read(fixture.source(&locations, range.clone()), local, &Blame::default()).await.unwrap();
            let belongs = |key: &i64| {
                range.contains(&(hash::partition(hash::hash_long(*key, hash::SEED), partitions as usize) as u32))
            };
            let mut read = keys(&batch);
            for (row, key) in read.iter().enumerate().step_by(97) {
                assert_eq!(batch.slice(row, 1), fixture.batch(*key..key + 1));
            }
            if width > 1 {
                read.sort_unstable();
            }
            assert_eq!(read, written.iter().copied().filter(belongs).collect::<Vec<_>>());
        }
    }
}

#[tokio::test]
async fn sampled_bounds_cut_rows_into_even_ranges_in_the_order_of_their_keys() {
    let fixture = Fixture::new(1 << 30).await;
    let by = vec![SortKey { expr: fixture.columns[0].expr(), descending: true, nulls_first: false }];
    let sample = |keys: Range<i64>| {
        let written = fixture.output(&Partitioning::Sampled { keys: by.clone() }, vec![fixture.batch(keys)]);
        (written.sample, written.rows)
    };
    let bounds = range_bounds([sample(0..36_000), sample(36_000..40_000)], 4);
    let location = fixture.write(0, &Partitioning::Range { keys: by, bounds }, vec![fixture.batch(0..40_000)]);
    let mut end = 40_000;
    for partition in 0..4 {
        let source = fixture.source(std::slice::from_ref(&location), partition..partition + 1);
        let read = keys(&fixture.read(source, true, &Blame::default()).await.unwrap());
        assert!(read.len().abs_diff(10_000) < 200, "{}", read.len());
        assert_eq!(read, (end - read.len() as i64..end).collect::<Vec<_>>());
        end = read[0];
    }
    assert_eq!(end, 0);
}

#[tokio::test]
async fn a_reader_picks_repeats_and_reorders_columns() {
    let fixture = Fixture::new(1 << 30).await;
    let whole = fixture.batch(0..100);
    let location = fixture.write(0, &Partitioning::Single, vec![whole.clone()]);
    for places in [vec![1, 0, 1], vec![1], vec![]] {
        let columns = places.iter().map(|place| (fixture.columns[*place].renewed(), *place)).collect();
        let source = Source { columns, ..fixture.source(std::slice::from_ref(&location), ALL_PARTITIONS) };
        let batch = fixture.read(source, false, &Blame::default()).await.unwrap();
        assert_eq!((batch.num_rows(), batch.columns()), (100, whole.project(&places).unwrap().columns()));
    }
}

#[tokio::test]
async fn rows_without_columns_are_counted() {
    let fixture = Fixture { columns: Vec::new(), ..Fixture::new(1 << 30).await };
    let options = RecordBatchOptions::new().with_row_count(Some(20_000));
    let batch = RecordBatch::try_new_with_options(to_schema(&[]), Vec::new(), &options).unwrap();
    let source = fixture.source(&[fixture.write(0, &Partitioning::Single, vec![batch])], ALL_PARTITIONS);
    assert_eq!(fixture.read(source, false, &Blame::default()).await.unwrap().num_rows(), 20_000);
}

#[tokio::test]
async fn bytes_that_views_no_longer_show_are_not_written_even_when_nested() {
    let element = DataType::Struct([Field::new("text", DataType::String, true)].into());
    let list = DataType::Array { element: element.clone().into(), contains_null: true };
    let mut fixture = Fixture::new(1 << 30).await;
    let texts = fixture.batch(0..50_000).column(1).clone();
    let (Arrow::Struct(fields), Arrow::List(field)) = (to_arrow(&element), to_arrow(&list)) else { panic!() };
    let structs = Arc::new(StructArray::new(fields, vec![texts.clone()], None));
    let lists = Arc::new(ListArray::new(field, OffsetBuffer::from_lengths(vec![1; 50_000]), structs, None));
    fixture.columns = vec![fixture.columns[1].clone(), Column::new("list", list, true)];
    let batch = RecordBatch::try_new(to_schema(&fixture.columns), vec![texts, lists]).unwrap().slice(30_000, 3);

    let source = fixture.source(&[fixture.write(0, &Partitioning::Single, vec![batch.clone()])], ALL_PARTITIONS);
    assert!(fixture.files()[0].metadata().unwrap().len() < 4096);
    assert_eq!(fixture.read(source, true, &Blame::default()).await.unwrap(), batch);
}

#[tokio::test]
async fn a_damaged_or_missing_block_is_blamed_on_its_executor() {
    for local in [true, false] {
        let fixture = Fixture::new(1 << 30).await;
        let damage = |from_end: u64| {
            let file = std::fs::File::options().write(true).open(&fixture.files()[0]).unwrap();
            file.write_all_at(b"damage", file.metadata().unwrap().len() - from_end).unwrap();
        };
        let faults: [(&dyn Fn(), &str); 4] = [
            (&|| damage(500), "checksum"),
            (&|| damage(28), "index is corrupt"),
            (&|| std::fs::remove_file(&fixture.files()[0]).unwrap(), "No such file"),
            (&|| fixture.store.remove_job(JOB), "no such block"),
        ];
        for (fault, cause) in faults {
            let location = fixture.write(0, &Partitioning::Single, vec![fixture.batch(0..1000)]);
            fault();
            let blame = Blame::default();
            let error = fixture.read(fixture.source(&[location], ALL_PARTITIONS), local, &blame).await.unwrap_err();
            assert!(*error.condition() == FETCH_FAILED && error.message().contains(cause), "{error}");
            assert_eq!(blame.get(), Some(&("7".into(), error)));
            // The server may hold the file for a moment after its client has failed.
            fixture.store.remove_job(JOB);
            let removed = async {
                while !fixture.files().is_empty() {
                    tokio::task::yield_now().await;
                }
            };
            tokio::time::timeout(std::time::Duration::from_secs(60), removed).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_ticket_names_only_a_stored_block() {
    let fixture = Fixture::new(1 << 30).await;
    let output = fixture.write(0, &Partitioning::Single, vec![fixture.batch(0..10)]).output;
    let path = fixture.files()[0].display().to_string();
    let ticket = |job: &str| {
        postcard::to_extend(&Block { job: job.into(), output, partitions: ALL_PARTITIONS }, Vec::new()).unwrap()
    };
    let mut client = FlightServiceClient::new(Peers::default().endpoint(&fixture.address).unwrap().connect_lazy());
    for (ticket, code) in [
        (ticket(JOB), Code::Ok),
        (ticket(&path), Code::NotFound),
        (ticket("./job"), Code::NotFound),
        ([ticket(JOB), vec![0]].concat(), Code::InvalidArgument),
        (Vec::new(), Code::InvalidArgument),
    ] {
        assert_eq!(client.do_get(Ticket::new(ticket)).await.map_or_else(|status| status.code(), |_| Code::Ok), code);
    }
}

#[tokio::test]
async fn a_spooled_result_outlives_its_executors_files() {
    for memory_bytes in [0, 100_000, 1 << 30] {
        let fixture = Fixture::new(1 << 30).await;
        let whole = fixture.batch(0..30_000);
        let location = fixture.write(0, &Partitioning::Single, vec![whole.clone()]);
        let spooled = Spool::new(memory_bytes).fetch(fixture.fetcher(false), JOB.into(), location).await.unwrap();
        fixture.store.clear();
        let batches = spooled.into_batches(whole.schema()).collect::<Result<Vec<_>>>().unwrap();
        assert_eq!(concat_batches(&whole.schema(), &batches).unwrap(), whole);
    }
}
