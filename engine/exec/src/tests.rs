//! What SQL results cannot show: spilling, cancellation, runtime filters and the profile.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::logical_expr::AggregateUDF;
use fulmen_common::conditions::OPERATION_CANCELED;
use fulmen_common::settings::BROADCAST_THRESHOLD;
use fulmen_common::{DataType, Error, Result, Settings};
use fulmen_plan::*;
use fulmen_storage::{TableSource, open_table};
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use crate::memory::Pool;
use crate::{DefaultRuntime, Exec, QueryContext, execute};
use fulmen_plan::kernels::slide;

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

fn context(megabytes: usize) -> QueryContext {
    let memory = Arc::new(Pool::new(megabytes << 20)).view(None, Arc::default());
    QueryContext {
        memory,
        threads: 2,
        profile: Some(Arc::default()),
        ..QueryContext::new(Settings::default(), &NoFunctions)
    }
}

fn lower(plan: &Plan, runtime: &mut DefaultRuntime) -> Result<Exec> {
    let inputs = plan.children().into_iter().map(|child| lower(child, runtime)).collect::<Result<_>>()?;
    runtime.lower(plan, inputs)
}

/// The last column, which holds longs.
async fn run(plan: &Plan, context: &QueryContext) -> Result<Vec<i64>> {
    let context = Arc::new(context.clone());
    let exec = lower(plan, &mut DefaultRuntime::new(context.clone()))?;
    let batches: Vec<_> = execute(exec, &context)?.try_collect().await.or_fulmen()?;
    let longs =
        |batch: &RecordBatch| batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values().to_vec();
    Ok(batches.iter().flat_map(longs).collect())
}

fn range(start: i64, end: i64, step: i64) -> (Plan, Expr) {
    let column = Column::new("id", DataType::Long, false);
    (Node::Range { column: column.clone(), start, end, step }.into(), column.expr())
}

fn count(plan: Plan) -> Plan {
    plan.aggregate(Vec::new(), vec![AggregateCall::count_rows()])
}

fn equi_join((left, left_key): (Plan, Expr), (right, right_key): (Plan, Expr), filter: Option<FilterId>) -> Plan {
    let keys = vec![JoinKey { left: left_key, right: right_key, null_safe: false, filter }];
    Node::Join(Join {
        kind: JoinKind::Inner,
        left: left.into(),
        right: right.into(),
        keys,
        condition: None,
        build: Side::Right,
    })
    .into()
}

#[tokio::test]
async fn a_range_reaches_the_ends_of_long() {
    let values = run(&range(i64::MAX, i64::MIN, -i64::MAX).0, &context(1)).await;
    assert_eq!(values.unwrap(), [i64::MAX, 0, -i64::MAX]);
    assert_eq!(run(&range(0, 20_000, 1).0, &context(1)).await.unwrap(), (0..20_000).collect::<Vec<_>>());
}

#[tokio::test]
async fn sorts_aggregates_and_joins_spill() {
    const ROWS: i64 = 3_000_000;
    let mut small = context(64);
    let (input, id) = range(0, ROWS, 1);
    let keys = vec![SortKey { expr: id.clone(), descending: true, nulls_first: false }];
    let sorted = run(&Node::Sort { input: input.clone().into(), keys, limit: None }.into(), &small).await.unwrap();
    assert!(sorted.into_iter().eq((0..ROWS).rev()));

    let call = |function| AggregateCall::new(Column::new("result", DataType::Long, true), function, vec![id.clone()]);
    let grouped =
        input.aggregate(vec![NamedExpr::new("key", id.clone())], vec![call(AggregateFunction::Sum(EvalMode::Ansi))]);
    assert_eq!(run(&grouped, &small).await.unwrap().iter().sum::<i64>(), ROWS * (ROWS - 1) / 2);

    let joined = count(equi_join(range(0, ROWS, 1), range(0, 9 * ROWS, 3), None));
    assert_eq!(run(&joined, &small).await.unwrap(), [ROWS / 3]);
    small.settings.set(BROADCAST_THRESHOLD.key, "-1").unwrap();
    assert_eq!(run(&joined, &small).await.unwrap(), [ROWS / 3]);
}

#[tokio::test]
async fn a_semi_join_does_not_visit_every_pair() {
    let constant = Expr::long(7);
    let mut join = equi_join((range(0, 300_000, 1).0, constant.clone()), (range(0, 300_000, 1).0, constant), None);
    if let Node::Join(join) = &mut join.node {
        join.kind = JoinKind::Semi;
    }
    assert_eq!(run(&count(join), &context(2)).await.unwrap(), [300_000]);
}

#[tokio::test]
async fn cancellation_ends_an_endless_query() {
    let context = context(1);
    let endless = count(range(0, i64::MAX, 1).0.filter(Expr::boolean(false)));
    let cancel = async {
        while context.profile.as_ref().unwrap().snapshot().values().all(|node| node.rows == 0) {
            tokio::task::yield_now().await;
        }
        context.cancel.cancel();
    };
    let (result, ()) = tokio::join!(run(&endless, &context), cancel);
    assert_eq!(*result.unwrap_err().condition(), OPERATION_CANCELED);
}

#[tokio::test]
async fn a_scan_drops_rows_that_the_build_side_lacks() {
    let folder = tempfile::tempdir().unwrap();
    let batch =
        RecordBatch::try_from_iter([("k", Arc::new(Int64Array::from_iter_values(0..50_000)) as ArrayRef)]).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(5000)).build();
    let mut writer =
        ArrowWriter::try_new(File::create(folder.path().join("f")).unwrap(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    let paths = vec![folder.path().display().to_string()];
    let source = TableSource { format: "parquet".into(), paths, options: BTreeMap::new(), schema: None };
    let table = Arc::new(open_table(&source, &Settings::default(), &NoFunctions).unwrap());

    let (key, id) = (Column::new("k", DataType::Long, true), FilterId::fresh());
    let (columns, runtime_filters) =
        (vec![ScanColumn { column: key.clone(), field: 0 }], vec![RuntimeFilter { id, column: key.id }]);
    let scan = Node::Scan(Scan { table, columns, filters: Vec::new(), runtime_filters }).into();
    let mut plan = equi_join((scan, key.expr()), range(20_000, 30_000, 100), Some(id));
    plan.number(&mut 0);
    let context = context(8);
    assert_eq!(run(&plan, &context).await.unwrap(), (20_000..30_000).step_by(100).collect::<Vec<_>>());
    let rows: Vec<_> = context.profile.unwrap().snapshot().values().map(|node| node.rows).collect();
    assert!(matches!(rows[..], [100, 100..400, 100]), "{rows:?}");
}

#[tokio::test]
async fn a_deep_plan_does_not_overflow_the_stack() {
    let (mut plan, id) = range(0, 3, 1);
    for _ in 0..1000 {
        plan = Node::Limit { input: plan.filter(id.clone().is_not_null()).into(), offset: 0, limit: Some(5) }.into();
    }
    let context = Arc::new(context(1));
    let lowering = std::thread::Builder::new().stack_size(64 << 20);
    let runtime = &mut DefaultRuntime::new(context.clone());
    let exec = std::thread::scope(|scope| {
        lowering.spawn_scoped(scope, move || lower(&plan, runtime)).unwrap().join().unwrap()
    });
    let batches: Vec<_> = execute(exec.unwrap(), &context).unwrap().try_collect().await.unwrap();
    assert_eq!(batches[0].num_rows(), 3);
}

#[test]
fn sliding_gives_what_folding_each_frame_gives() {
    // Composing affine maps is associative but depends on the order.
    let state = |row: usize| (!row.is_multiple_of(5)).then_some((row as u64 * 2 + 3, row as u64));
    let compose = |left: (u64, u64), right: (u64, u64)| {
        (left.0.wrapping_mul(right.0), left.1.wrapping_mul(right.0).wrapping_add(right.1))
    };
    for (before, after, stride) in [(0, 0, 1), (2, 1, 1), (40, 7, 1), (33, 0, 9), (500, 1, 1), (0, 500, 1), (3, 50, 70)]
    {
        let frames: Vec<_> =
            (0..300usize).map(|row| (row / stride * stride).saturating_sub(before)..(row + after).min(300)).collect();
        let expected: Vec<_> = frames.iter().map(|frame| frame.clone().filter_map(state).reduce(compose)).collect();
        assert_eq!(slide(&frames, state, compose), expected);
    }
}
