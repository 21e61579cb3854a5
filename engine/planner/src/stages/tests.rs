use std::sync::Arc;

use fulmen_common::{DataType, Field, Settings};
use fulmen_plan::{
    AggregateCall, AggregateFunction, Column, CteId, DataFile, Expr, FileFormat, FilterId, Join, JoinKey, JoinKind,
    NamedExpr, Node, Plan, RuntimeFilter, Scan, ScanColumn, Side, SortKey, Table,
};
use fulmen_shuffle::{Location, OutputId, Source};

use super::{Read, Stage, StagedPlan, Task, TaskInput};

const CORES: usize = 4;
const LARGE: u64 = 100_000_000;
const SMALL: u64 = 2_000_000;

/// Two long columns in files of these sizes, estimated at 16 bytes a row.
fn table(sizes: &[u64]) -> Plan {
    let fields = vec![Field::new("k", DataType::Long, true), Field::new("v", DataType::Long, true)];
    let file = |(size, n): (&u64, usize)| DataFile::new(&format!("/{n}"), *size, 0);
    let column = |(field, n): (&Field, usize)| ScanColumn {
        column: Column::new(field.name.clone(), DataType::Long, true),
        field: n,
    };
    let columns = fields.iter().zip(0..).map(column).collect();
    let table = Arc::new(Table {
        name: "t".into(),
        locations: Vec::new(),
        format: FileFormat::Parquet,
        fields,
        data_fields: 2,
        case_sensitive: false,
        options: Default::default(),
        files: sizes.iter().zip(0..).map(file).collect(),
    });
    let scan = Node::Scan(Scan { table, columns, filters: Vec::new(), runtime_filters: Vec::new() });
    Plan { estimated_rows: Some(sizes.iter().sum::<u64>() as f64 / 16.0), ..scan.into() }
}

fn key(plan: &Plan) -> Expr {
    plan.output()[0].expr()
}

fn join(kind: JoinKind, left: Plan, right: Plan, build: Side, filter: Option<FilterId>) -> Plan {
    let keys = vec![JoinKey { left: key(&left), right: key(&right), null_safe: false, filter }];
    Node::Join(Join { kind, left: left.into(), right: right.into(), keys, condition: None, build }).into()
}

fn filtered_by(mut plan: Plan, id: FilterId) -> Plan {
    let Node::Scan(scan) = &mut plan.node else { panic!() };
    scan.runtime_filters.push(RuntimeFilter { id, column: scan.columns[0].column.id });
    plan
}

fn group_by(input: Plan, column: usize, call: AggregateCall) -> Plan {
    let key = NamedExpr::new("g", input.output()[column].expr());
    input.aggregate(vec![key], vec![call])
}

fn staged_with(plan: &Plan, changes: &[(&str, &str)]) -> Vec<Arc<Stage>> {
    let mut settings = Settings::default();
    changes.iter().for_each(|(key, value)| settings.set(key, value).unwrap());
    let stages = StagedPlan::new(plan.clone(), CORES, &settings).stages().unwrap();
    assert_eq!(stages.last().unwrap().columns, plan.output());
    stages
}

/// From estimates alone. `tests/test_adaptive.py` has what real sizes change.
fn staged(plan: &Plan) -> Vec<Arc<Stage>> {
    staged_with(plan, &[("spark.sql.adaptive.enabled", "false")])
}

/// Each stage as its tasks, its nodes with the parents first, and its partitions.
fn shape(plan: &Plan) -> Vec<String> {
    let describe = |stage: &Arc<Stage>| {
        let mut words = vec![format!("{}x", stage.tasks)];
        stage.plan.visit(&mut |plan| {
            words.push(match &plan.node {
                Node::Input { index, .. } => match &stage.inputs[*index].read {
                    Read::Slices(_) => format!("Partition({})", stage.inputs[*index].stage),
                    read => format!("{read:?}({})", stage.inputs[*index].stage),
                },
                Node::Scan(scan) => format!("Scan{}", "*".repeat(scan.runtime_filters.len())),
                Node::Join(join) => {
                    format!(
                        "Join{:?}{}",
                        join.build,
                        if join.keys.iter().any(|key| key.filter.is_some()) { "*" } else { "" }
                    )
                }
                node => format!("{node:?}").chars().take_while(|c| c.is_alphabetic()).collect(),
            });
        });
        format!("{} > {}", words.join(" "), stage.partitioning.partitions())
    };
    staged(plan).iter().map(describe).collect()
}

/// The tasks of the last stage, after a trip over the wire. Each earlier task's output is named after that task.
fn last_tasks(plan: &Plan) -> Vec<Task> {
    let staged = staged(plan);
    let location =
        |stage, task| Location { executor: "".into(), address: "".into(), output: OutputId { stage, task }, rows: 1 };
    let outputs: Vec<Vec<_>> = (staged.iter().zip(0..))
        .map(|(stage, n)| (0..stage.tasks as u32).map(|task| Some(location(n, task))).collect())
        .collect();
    let last = staged.len() - 1;
    let task = |index| Task::new(&staged, (last, index), &outputs, &Settings::default(), false).unwrap();
    (0..staged[last].tasks).map(|index| Task::decode(&task(index).encode().unwrap()).unwrap()).collect()
}

fn shuffled(input: &TaskInput) -> &Source {
    let TaskInput::Shuffle(source) = input else { panic!("{input:?}") };
    source
}

#[test]
fn tasks_cover_every_byte_of_a_scan_once_and_in_order() {
    let sizes = [7, 0, 900_000_001, 13, 40_000_000, 0];
    let tasks = last_tasks(&table(&sizes));
    assert_eq!(tasks.len(), 8);
    let mut covered: Vec<(Arc<str>, u64)> = Vec::new();
    for task in &tasks {
        let Node::Scan(scan) = &task.plan.node else { panic!() };
        for file in &scan.table.files {
            let range = file.range.clone().unwrap_or(0..file.size);
            if range.start == 0 {
                covered.push((file.path.clone(), 0));
            }
            assert_eq!(covered.pop(), Some((file.path.clone(), range.start)));
            covered.push((file.path.clone(), range.end));
        }
    }
    assert_eq!(covered.iter().map(|(_, end)| *end).collect::<Vec<_>>(), sizes);
}

#[test]
fn tasks_cover_a_range_once_up_to_the_ends_of_long() {
    let step = i64::MAX / 5_000_000;
    for (start, end, step) in
        [(0, 10_000_001, 3), (5, -9_000_000, -7), (i64::MIN, i64::MAX, step), (i64::MAX, i64::MIN, -step)]
    {
        let column = Column::new("id", DataType::Long, false);
        let mut next = start;
        let tasks = last_tasks(&Node::Range { column, start, end, step }.into());
        assert_eq!(tasks.len(), CORES);
        for task in tasks {
            let Node::Range { start: first, end: last, .. } = task.plan.node else { panic!() };
            assert_eq!((first, (i128::from(first) - i128::from(start)) % i128::from(step)), (next, 0));
            next = last;
        }
        assert_eq!(next, end);
    }
}

#[test]
fn small_inputs_make_one_task() {
    let joined = join(JoinKind::Full, table(&[1000]), table(&[1000]), Side::Right, None);
    assert_eq!(shape(&group_by(joined, 1, AggregateCall::count_rows())), ["1x Aggregate JoinRight Scan Scan > 1"]);
}

#[test]
fn a_side_is_broadcast_only_if_its_own_rows_are_not_emitted() {
    use JoinKind::*;
    let shuffled = |join: &'static str| ["1x Scan > 4", "4x Scan > 4", join];
    let mark = Mark(Column::new("mark", DataType::Boolean, false));
    for kind in [Inner, Left, Right, Full, Semi, Anti, mark] {
        let small_left = shape(&join(kind.clone(), table(&[SMALL]), table(&[LARGE]), Side::Left, None));
        let small_right = shape(&join(kind.clone(), table(&[LARGE]), table(&[SMALL]), Side::Right, None));
        match kind {
            Inner | Right => assert_eq!(small_left, ["1x Scan > 1", "4x JoinLeft All(0) Scan > 1"]),
            Left | Full => assert_eq!(small_left, shuffled("4x JoinLeft Partition(0) Partition(1) > 1")),
            _ => assert_eq!(small_left[1..], ["4x Project Scan > 4", "4x JoinLeft Partition(0) Partition(1) > 1"]),
        }
        match kind {
            Right | Full => assert_eq!(small_right, shuffled("4x JoinRight Partition(1) Partition(0) > 1")),
            _ => assert_eq!(small_right[1], "4x JoinRight Scan All(0) > 1"),
        }
    }
}

#[test]
fn the_build_side_changes_to_one_that_can_be_broadcast() {
    let plan = join(JoinKind::Left, table(&[LARGE]), table(&[SMALL]), Side::Left, None);
    assert_eq!(shape(&plan), ["1x Scan > 1", "4x JoinRight Scan All(0) > 1"]);
}

#[test]
fn a_full_join_without_keys_runs_in_one_task() {
    let plan = table(&[LARGE]).join(JoinKind::Full, table(&[LARGE]), None);
    assert_eq!(shape(&plan), ["4x Scan > 1", "4x Scan > 1", "1x JoinRight All(1) All(0) > 1"]);
}

#[test]
fn a_partitioning_is_reused_unless_its_side_is_padded() {
    let grouped = |kind, column| {
        let joined = join(kind, table(&[LARGE]), table(&[LARGE]), Side::Right, None);
        shape(&group_by(joined, column, AggregateCall::count_rows())).len()
    };
    let (left_key, right_key) = (0, 2);
    assert_eq!([grouped(JoinKind::Inner, left_key), grouped(JoinKind::Inner, right_key)], [3, 3]);
    assert_eq!([grouped(JoinKind::Left, left_key), grouped(JoinKind::Left, right_key)], [3, 4]);
    assert_eq!([grouped(JoinKind::Right, left_key), grouped(JoinKind::Right, right_key)], [4, 3]);
    assert_eq!([grouped(JoinKind::Full, left_key), grouped(JoinKind::Full, right_key)], [4, 4]);

    let counts = group_by(table(&[LARGE]), 0, AggregateCall::count_rows());
    assert_eq!(
        shape(&join(JoinKind::Inner, table(&[LARGE]), counts, Side::Right, None)),
        ["4x Aggregate Scan > 4", "4x Scan > 4", "4x JoinRight Partition(1) Aggregate Partition(0) > 1"]
    );
}

#[test]
fn aggregates_split_only_where_parts_can_be_merged() {
    let input = table(&[LARGE]);
    let call = |function| AggregateCall::new(Column::new("a", DataType::Long, true), function, vec![key(&input)]);
    let distinct = AggregateCall { distinct: true, ..call(AggregateFunction::Count) };
    let first = call(AggregateFunction::First { ignore_nulls: false });
    let keyless = |call| shape(&input.clone().aggregate(Vec::new(), vec![call]));
    assert_eq!(keyless(AggregateCall::count_rows()), ["4x Aggregate Scan > 1", "1x Aggregate All(0) > 1"]);
    assert_eq!(keyless(first), ["4x Project Scan > 1", "1x Aggregate All(0) > 1"]);
    assert_eq!(shape(&group_by(input.clone(), 1, distinct)), ["4x Scan > 4", "4x Aggregate Partition(0) > 1"]);
}

#[test]
fn distinct_calls_without_keys_use_every_task() {
    let input = table(&[LARGE]);
    let count =
        |column: &Column| AggregateCall { distinct: true, args: vec![column.expr()], ..AggregateCall::count_rows() };
    let calls = input.output().iter().map(count).chain([AggregateCall::count_rows()]).collect();
    let stages = shape(&input.aggregate(Vec::new(), calls));
    assert!(stages[0].starts_with("4x") && stages[0].contains("Expand Scan"), "{stages:?}");
    assert!(!stages[1].starts_with("1x") && stages[1].ends_with("Aggregate Aggregate Partition(0) > 1"), "{stages:?}");
    assert_eq!(stages[2], "1x Project Aggregate All(1) > 1");
}

#[test]
fn partitions_follow_size_up_to_the_setting() {
    let plan = group_by(table(&[100 * LARGE]), 0, AggregateCall::count_rows());
    assert_eq!(staged(&plan).last().unwrap().tasks, 152);
    assert_eq!(staged_with(&plan, &[("spark.sql.shuffle.partitions", "7")]).last().unwrap().tasks, 7);
}

#[test]
fn each_task_keeps_its_first_rows_before_one_sorts_or_skips() {
    let input = table(&[LARGE]);
    let keys = vec![SortKey { expr: key(&input), descending: false, nulls_first: true }];
    let top = Node::Sort { input: input.clone().into(), keys, limit: Some(5) }.into();
    assert_eq!(shape(&top), ["4x Sort Scan > 1", "1x Sort All(0) > 1"]);
    let page = staged(&Node::Limit { input: input.into(), offset: 3, limit: Some(5) }.into());
    assert!(matches!(page[0].plan.node, Node::Limit { offset: 0, limit: Some(8), .. }));
    assert!(!page[0].repeatable);
}

#[test]
fn each_input_of_a_union_runs_in_tasks_of_its_own() {
    let counts = group_by(table(&[LARGE]), 0, AggregateCall::count_rows());
    let values = Plan::empty(counts.output().iter().map(Column::renewed).collect());
    let columns = counts.output().iter().map(Column::renewed).collect();
    let tasks = last_tasks(&Node::Union { inputs: vec![values, counts], columns }.into());
    let partitions: Vec<Vec<_>> =
        tasks.iter().map(|task| task.inputs.iter().map(|input| shuffled(input).partitions.start).collect()).collect();
    assert_eq!(partitions, [vec![], vec![0], vec![1], vec![2], vec![3]]);
}

#[test]
fn a_with_is_one_stage_whose_readers_keep_its_partitioning() {
    let (id, definition) = (CteId::fresh(), group_by(table(&[LARGE]), 0, AggregateCall::count_rows()));
    let reference = || {
        Node::CteRef { id, columns: definition.output().iter().map(|column| (column.renewed(), column.id)).collect() }
            .into()
    };
    let body = join(JoinKind::Full, reference(), reference(), Side::Right, None).into();
    let plan = Node::With { id, definition: definition.into(), body }.into();
    assert_eq!(shape(&plan)[1..], ["4x Aggregate Partition(0) > 1", "4x JoinRight SameTask(1) SameTask(1) > 1"]);
    let outputs: Vec<_> =
        shuffled(&last_tasks(&plan)[2].inputs[0]).locations.iter().map(|location| location.output).collect();
    assert_eq!(outputs, [OutputId { stage: 1, task: 2 }]);
}

#[test]
fn runtime_filters_stay_with_a_whole_build_side_or_cross_stages() {
    let id = FilterId::fresh();
    let probe = || filtered_by(table(&[LARGE]), id);
    let inner = |probe, bytes| shape(&join(JoinKind::Inner, probe, table(&[bytes]), Side::Right, Some(id)));
    assert_eq!(inner(probe(), SMALL), ["1x Scan > 1", "4x JoinRight* Scan* All(0) > 1"]);
    assert_eq!(
        inner(probe(), LARGE / 4),
        ["4x Scan > 4", "4x Scan* > 4", "4x JoinRight Partition(1) Partition(0) > 1"]
    );
    assert_eq!(inner(probe(), LARGE)[1], "4x Scan > 4");
    assert_eq!(
        inner(group_by(probe(), 0, AggregateCall::count_rows()), SMALL),
        ["1x Scan > 1", "4x Aggregate Scan* > 4", "4x JoinRight Aggregate Partition(1) All(0) > 1"]
    );
}

#[test]
fn a_build_side_is_stored_for_its_filter_although_the_other_side_is_broadcast() {
    let id = FilterId::fresh();
    let groups = group_by(filtered_by(table(&[10 * LARGE]), id), 0, AggregateCall::count_rows());
    let few = Plan { estimated_rows: Some(10.0), ..groups };
    let stages = shape(&join(JoinKind::Semi, table(&[LARGE / 4]), few, Side::Left, Some(id)));
    assert!(stages[1].contains("Aggregate Scan*"), "{stages:?}");
}

#[test]
fn a_filter_never_makes_a_stage_wait_for_itself() {
    let id = FilterId::fresh();
    let build = Plan { estimated_rows: Some(10.0), ..filtered_by(table(&[LARGE]), id) };
    let plan = join(JoinKind::Inner, table(&[LARGE]), build, Side::Right, Some(id));
    assert_eq!(shape(&plan), ["4x Scan > 1", "4x JoinRight Scan All(0) > 1"]);
}

#[test]
fn a_build_side_that_is_in_place_is_stored_for_the_scans_that_it_filters() {
    let id = FilterId::fresh();
    let few = Plan { estimated_rows: Some(1e6), ..group_by(table(&[LARGE]), 0, AggregateCall::count_rows()) };
    let plan = join(JoinKind::Anti, few, filtered_by(table(&[LARGE]), id), Side::Left, Some(id));
    assert_eq!(
        shape(&plan)[1..],
        ["4x Aggregate Partition(0) > 1", "4x Project Scan* > 4", "4x JoinLeft SameTask(1) Partition(2) > 1"]
    );
}
