//! Plans as text.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use fulmen_exec::{JoinAlgorithm, QueryContext};
use fulmen_plan::stored::StoredOrigin;
use fulmen_plan::{
    Aggregate, AggregateCall, Apply, Column, ColumnId, Expr, ExprKind, Frame, FrameBound, FrameUnits, Join, JoinKind,
    NamedExpr, Node, NodeId, NodeProfile, Plan, Scan, Side, SortKey, Value, Window, WindowCall, WindowFunction,
};
use itertools::Itertools;

use crate::partitions::is_hinted;
use crate::placement::{Placement, Runtime};

/// Deeper levels are not indented further, so that the text grows linearly with the plan.
const MAX_INDENT: usize = 300;

/// A line for each operator, with its runtime, its estimated rows and, if the context has a profile, what it did.
pub fn explain(plan: &Plan, context: &QueryContext) -> String {
    Explainer::new(context).tree(plan)
}

/// A plan that is not yet meant to run.
pub fn explain_logical(plan: &Plan) -> String {
    Explainer::default().tree(plan)
}

/// Numbers columns, CTEs and runtime filters from 1 as it meets them, alike in all the trees that it writes.
#[derive(Default)]
pub struct Explainer<'a> {
    context: Option<&'a QueryContext>,
    profile: Option<BTreeMap<NodeId, NodeProfile>>,
    spills: BTreeMap<NodeId, u64>,
    columns: Numbers,
    ctes: Numbers,
    filters: Numbers,
}

#[derive(Default)]
struct Numbers(BTreeMap<u64, u64>);

impl Numbers {
    fn of(&mut self, id: u64) -> u64 {
        let next = self.0.len() as u64 + 1;
        *self.0.entry(id).or_insert(next)
    }
}

impl<'a> Explainer<'a> {
    pub fn new(context: &'a QueryContext) -> Self {
        let profile = context.profile.as_ref().map(|profile| profile.snapshot());
        let spills = context.profile.as_ref().map(|profile| profile.spills()).unwrap_or_default();
        Self { context: Some(context), profile, spills, ..Self::default() }
    }

    pub fn tree(&mut self, plan: &Plan) -> String {
        let placement = self.context.map(|context| Placement::of(plan, context.settings.mode()));
        let mut text = String::new();
        self.write(plan, placement.as_ref(), "", &mut text);
        text
    }

    #[recursive::recursive]
    fn write(&mut self, plan: &Plan, placement: Option<&Placement>, indent: &str, text: &mut String) {
        let runtime = placement.map(|placement| &placement.runtime);
        *text += &self.operator(plan, runtime).replace('\n', "\\n");
        let notes = self.notes(plan, runtime);
        if !notes.is_empty() {
            *text += &format!("  [{}]", notes.join(", "));
        }
        text.push('\n');
        let mut children = plan.children();
        if let Node::Apply(Apply { operation: fulmen_plan::Operation::Recurse(recursion), .. }) = &plan.node {
            children.push(&recursion.step);
        }
        for (index, child) in children.iter().enumerate() {
            let (branch, trunk) = if index + 1 == children.len() { ("+- ", "   ") } else { (":- ", ":  ") };
            text.extend([indent, branch]);
            let indent = if indent.len() < MAX_INDENT { [indent, trunk].concat() } else { indent.to_owned() };
            self.write(child, placement.and_then(|placement| placement.children.get(index)), &indent, text);
        }
    }

    fn notes(&self, plan: &Plan, runtime: Option<&Runtime>) -> Vec<String> {
        let mut notes = Vec::from_iter(runtime.map(|runtime| match runtime {
            Runtime::Native => "native".to_owned(),
            Runtime::Default(None) => "default".to_owned(),
            Runtime::Default(Some(reason)) => format!("default: {reason}"),
        }));
        notes.extend(plan.estimated_rows.map(|rows| format!("estimated rows={rows:.0}")));
        if let Some(profile) = &self.profile {
            let work = profile.get(&plan.id).copied().unwrap_or_default();
            notes.push(format!("rows={}, time={:.1?}", work.rows, Duration::from_nanos(work.nanos)));
            notes.extend(self.spills.get(&plan.id).map(|bytes| format!("spilled={:.1} MB", *bytes as f64 / 1e6)));
        }
        notes
    }

    pub(crate) fn filter(&mut self, id: fulmen_plan::FilterId) -> String {
        format!("rf{}", self.filters.of(id.0))
    }

    pub(crate) fn operator(&mut self, plan: &Plan, runtime: Option<&Runtime>) -> String {
        match &plan.node {
            Node::Scan(scan) => self.scan(scan),
            Node::Values { columns, rows } => {
                format!("Values {}, {}", self.list(columns, Self::column), counted(rows.len(), "row"))
            }
            Node::Stored(stored) => {
                let name = if stored.origin == StoredOrigin::Local { "LocalTableScan" } else { "InMemoryTableScan" };
                format!("{name} {}, {}", self.list(&plan.output(), Self::column), counted(stored.store.rows(), "row"))
            }
            Node::Range { column, start, end, step } => {
                format!("Range {} from {start} until {end} step {step}", self.column(column))
            }
            Node::Input { index, columns } => format!("Input {index} {}", self.list(columns, Self::column)),
            Node::Filter { predicate, .. } => format!("Filter {}", self.expr(predicate)),
            Node::Project { exprs, .. } => format!("Project {}", self.list(exprs, Self::named)),
            Node::Join(join) => self.join(join, runtime),
            Node::Aggregate(Aggregate { keys, calls, by_build_row, .. }) => line(
                if *by_build_row { "GroupJoinAggregate" } else { "Aggregate" },
                [self.clause("keys", keys, Self::named), self.clause("calls", calls, Self::aggregate_call)],
            ),
            Node::Expand(expand) => {
                let columns = self.list(&expand.columns, Self::column);
                format!(
                    "Expand {columns} from {}",
                    self.list(&expand.projections, |this, exprs| this.list(exprs, Self::expr))
                )
            }
            Node::Window(window) => self.window(window),
            Node::Apply(Apply { operation, args, columns, .. }) => line(
                &operation.to_string(),
                [self.clause("of", args, Self::expr), self.clause("as", columns, Self::column)],
            ),
            Node::Sort { keys, limit, .. } => {
                line("Sort", [Some(self.list(keys, Self::sort_key)), valued("limit", *limit)])
            }
            Node::Limit { offset, limit, .. } => line(
                "Limit",
                [limit.map(|limit| limit.to_string()), valued("offset", Some(offset).filter(|offset| **offset > 0))],
            ),
            Node::Union { columns, .. } => format!("Union {}", self.list(columns, Self::column)),
            Node::With { id, .. } => format!("With cte{}", self.ctes.of(id.0)),
            Node::CteRef { id, columns } => {
                format!(
                    "CteRef cte{} {}",
                    self.ctes.of(id.0),
                    self.list(columns, |this, (column, _)| this.column(column))
                )
            }
        }
    }

    fn scan(&mut self, scan: &Scan) -> String {
        let columns = self.list(&scan.columns, |this, scanned| this.column(&scanned.column));
        let filters = self.clause("filters", &scan.filters, Self::expr);
        let runtime_filters = self.clause("runtime filters", &scan.runtime_filters, |this, filter| {
            let scanned = scan.columns.iter().find(|scanned| scanned.column.id == filter.column);
            let column = scanned.map(|scanned| this.column(&scanned.column)).unwrap_or_default();
            format!("{column} in {}", this.filter(filter.id))
        });
        let files = counted(scan.table.files.len(), "file");
        line(&format!("Scan {}", scan.table.name), [Some(columns), filters, runtime_filters, Some(files)])
    }

    fn join(&mut self, join: &Join, runtime: Option<&Runtime>) -> String {
        let algorithm = self.context.zip(runtime).map(|(context, runtime)| match runtime {
            Runtime::Native if !join.keys.is_empty() => JoinAlgorithm::Hash,
            _ => JoinAlgorithm::of(join, context),
        });
        let name = match algorithm {
            None => "Join",
            Some(JoinAlgorithm::Hash) if is_hinted(join.sides().0) => "BroadcastHashJoin",
            Some(JoinAlgorithm::Hash) => "HashJoin",
            Some(JoinAlgorithm::SortMerge) => "SortMergeJoin",
            Some(JoinAlgorithm::NestedLoop) => "NestedLoopJoin",
        };
        let kind = match &join.kind {
            JoinKind::Mark(mark) => format!("mark {}", self.column(mark)),
            kind => format!("{kind:?}").to_lowercase(),
        };
        let keys = self.clause("keys", &join.keys, |this, key| {
            let filter = key.filter.map(|id| format!(" -> {}", this.filter(id))).unwrap_or_default();
            format!(
                "{} {} {}{filter}",
                this.expr(&key.left),
                if key.null_safe { "<=>" } else { "=" },
                this.expr(&key.right)
            )
        });
        let condition = valued("condition", join.condition.as_ref().map(|condition| self.expr(condition)));
        let build = algorithm.filter(|algorithm| *algorithm != JoinAlgorithm::SortMerge);
        let build = build.map(|_| if join.build == Side::Left { "left" } else { "right" });
        line(name, [Some(kind), keys, condition, valued("build", build)])
    }

    fn window(&mut self, window: &Window) -> String {
        let parts = [
            self.clause("calls", &window.calls, Self::window_call),
            self.clause("partition by", &window.partition_by, Self::expr),
            self.clause("order by", &window.order_by, Self::sort_key),
            valued("rank limit", window.rank_limit),
        ];
        line("Window", parts)
    }

    fn window_call(&mut self, call: &WindowCall) -> String {
        let (name, parameter, is_framed, ignore_nulls) = match &call.function {
            WindowFunction::RowNumber => ("row_number".to_owned(), None, false, false),
            WindowFunction::Rank => ("rank".to_owned(), None, false, false),
            WindowFunction::DenseRank => ("dense_rank".to_owned(), None, false, false),
            WindowFunction::PercentRank => ("percent_rank".to_owned(), None, false, false),
            WindowFunction::CumeDist => ("cume_dist".to_owned(), None, false, false),
            WindowFunction::Ntile(tiles) => ("ntile".to_owned(), Some(u64::from(*tiles)), false, false),
            WindowFunction::Offset { offset, ignore_nulls } => {
                (if *offset < 0 { "lag" } else { "lead" }.to_owned(), Some(offset.unsigned_abs()), false, *ignore_nulls)
            }
            WindowFunction::Nth { position, ignore_nulls } => {
                ("nth_value".to_owned(), Some(u64::from(*position)), true, *ignore_nulls)
            }
            WindowFunction::Last { ignore_nulls } => ("last".to_owned(), None, true, *ignore_nulls),
            WindowFunction::Aggregate(function) => (function.to_string(), None, true, false),
        };
        let mut args: Vec<_> = call.args.iter().map(|arg| self.expr(arg)).collect();
        if let Some(parameter) = parameter {
            args.insert(args.len().min(1), parameter.to_string());
        }
        let nulls = if ignore_nulls { " IGNORE NULLS" } else { "" };
        let frame = if is_framed { frame(&call.frame) } else { String::new() };
        format!("{name}({}){nulls}{frame} AS {}", args.join(", "), self.column(&call.column))
    }

    fn aggregate_call(&mut self, call: &AggregateCall) -> String {
        let mut shown = call.clone();
        shown.expressions_mut().for_each(|expr| self.renumber(expr));
        format!("{shown} AS {}", self.column(&call.column))
    }

    fn sort_key(&mut self, key: &SortKey) -> String {
        let mut shown = key.clone();
        self.renumber(&mut shown.expr);
        shown.to_string()
    }

    fn named(&mut self, named: &NamedExpr) -> String {
        match named.is_pass_through() {
            true => self.column(&named.column),
            false => format!("{} AS {}", self.expr(&named.expr), self.column(&named.column)),
        }
    }

    pub fn column(&mut self, column: &Column) -> String {
        self.expr(&column.expr())
    }

    pub fn expr(&mut self, expr: &Expr) -> String {
        let mut shown = expr.clone();
        self.renumber(&mut shown);
        shown.to_string()
    }

    #[recursive::recursive]
    fn renumber(&mut self, expr: &mut Expr) {
        if let ExprKind::Column(id, _) = &mut expr.kind {
            *id = ColumnId(self.columns.of(id.0));
        }
        expr.children_mut().into_iter().for_each(|child| self.renumber(child));
    }

    fn list<T>(&mut self, items: &[T], show: impl Fn(&mut Self, &T) -> String) -> String {
        format!("[{}]", items.iter().map(|item| show(self, item)).join(", "))
    }

    /// Nothing for no items.
    fn clause<T>(&mut self, name: &str, items: &[T], show: impl Fn(&mut Self, &T) -> String) -> Option<String> {
        valued(name, (!items.is_empty()).then(|| self.list(items, show)))
    }
}

fn line(name: &str, parts: impl IntoIterator<Item = Option<String>>) -> String {
    format!("{name} {}", parts.into_iter().flatten().join(", ")).trim_end().to_owned()
}

fn valued(name: &str, value: Option<impl Display>) -> Option<String> {
    value.map(|value| format!("{name}={value}"))
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn frame(frame: &Frame) -> String {
    let distance = |value: &Value| match value {
        Value::Integer(distance) => distance.to_string(),
        Value::Decimal(digits) => digits.to_string(),
        Value::Float(distance) => distance.get().to_string(),
        other => format!("{other:?}"),
    };
    let bound = |bound: &FrameBound, unbounded: &str| match bound {
        FrameBound::Unbounded => format!("UNBOUNDED {unbounded}"),
        FrameBound::Preceding(value) => format!("{} PRECEDING", distance(value)),
        FrameBound::Calendar { months, days, micros, .. } => {
            format!("{months} months {days} days {micros} microseconds away")
        }
        FrameBound::CurrentRow => "CURRENT ROW".to_owned(),
        FrameBound::Following(value) => format!("{} FOLLOWING", distance(value)),
    };
    let units = if frame.units == FrameUnits::Rows { "ROWS" } else { "RANGE" };
    format!(" {units} BETWEEN {} AND {}", bound(&frame.start, "PRECEDING"), bound(&frame.end, "FOLLOWING"))
}

#[cfg(test)]
mod tests {
    use fulmen_common::DataType;
    use fulmen_plan::CompareOp;

    use super::*;

    #[test]
    fn the_tree_numbers_columns_from_one() {
        let range =
            |end| Plan::from(Node::Range { column: Column::new("id", DataType::Long, false), start: 0, end, step: 1 });
        let (right, left) = (range(5), range(9));
        let (left_id, right_id) = (left.output()[0].expr(), right.output()[0].expr());
        let left = left.filter(left_id.clone().is_not_null());
        let mut plan = left.join(JoinKind::Semi, right, Some(Expr::compare(CompareOp::Lt, left_id, right_id)));
        plan.estimated_rows = Some(4.2);
        let lines = [
            "Join semi, condition=(id#1 < id#2)  [estimated rows=4]",
            ":- Filter (id#1 IS NOT NULL)",
            ":  +- Range id#1 from 0 until 9 step 1",
            "+- Range id#2 from 0 until 5 step 1",
        ];
        assert_eq!(explain_logical(&plan).lines().collect::<Vec<_>>(), lines);
    }
}
