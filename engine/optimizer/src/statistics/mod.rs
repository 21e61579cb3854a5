//! Estimates of row counts and value distributions, from Parquet footers and samples.

mod column;
mod filter;
mod footers;
mod join;
mod scan;

use std::cell::RefCell;

use foldhash::HashMap;
use fulmen_common::Result;
use fulmen_plan::{
    Aggregate, AggregateCall, AggregateFunction, ArithmeticOp, Column, ColumnId, CteId, Expand, Expr, ExprKind, Node,
    Plan, Scan, ScanColumn,
};
use itertools::Itertools;

pub use self::column::{ColumnEstimate, Source};
pub use self::join::{JoinEstimate, Overlap};
use self::scan::ScanEstimator;
use crate::Sampler;
use crate::expressions::{conjuncts, is_null_literal};

/// Stands for an input that nothing is known of.
const UNKNOWN_ROWS: f64 = 1e6;

#[derive(Clone, Debug, Default)]
pub struct Estimate {
    pub rows: f64,
    pub columns: HashMap<ColumnId, ColumnEstimate>,
}

pub struct Estimator<'a> {
    scans: ScanEstimator<'a>,
    definitions: RefCell<HashMap<CteId, Estimate>>,
}

impl<'a> Estimator<'a> {
    /// Without a sampler it reads nothing but footers.
    pub fn new(sampler: Option<&'a dyn Sampler>) -> Self {
        Self { scans: ScanEstimator::new(sampler), definitions: RefCell::default() }
    }

    #[recursive::recursive]
    pub fn estimate(&self, plan: &Plan) -> Result<Estimate> {
        if let Node::With { id, definition, body } = &plan.node {
            self.define(*id, self.estimate(definition)?);
            return self.estimate(body);
        }
        let inputs = plan.children().into_iter().map(|child| self.estimate(child)).try_collect()?;
        self.derive(plan, inputs)
    }

    /// The rows in those row groups that neither the scan's filters nor the given keys for its columns rule out.
    pub fn rows_read(&self, scan: &Scan, keys: &[(ColumnId, ColumnEstimate)]) -> Result<f64> {
        let (table, passed) = (footers::TableStatistics::of(&scan.table)?, self.scans.estimate(scan)?);
        let read = |scanned: &ScanColumn| {
            let (id, whole) = (scanned.column.id, table.column(scanned.field));
            let ranges = keys.iter().filter(|key| key.0 == id).map(|key| key.1.range).chain([passed.column(id).range]);
            ranges.map(|range| whole.within(range).1).fold(1.0, f64::min) + table.spread(scanned.field)
        };
        Ok(table.rows * scan.columns.iter().map(read).fold(1.0, f64::min))
    }

    /// Records what the references to a shared definition will read.
    pub fn define(&self, id: CteId, estimate: Estimate) {
        self.definitions.borrow_mut().insert(id, estimate);
    }

    /// Rewrites in place, inputs first. `rewriter` gets the estimates of a node's inputs and returns the node's.
    #[recursive::recursive]
    pub fn rewrite(
        &self,
        plan: &mut Plan,
        rewriter: &mut dyn FnMut(&mut Plan, Vec<Estimate>) -> Result<Estimate>,
    ) -> Result<Estimate> {
        let defines = if let Node::With { id, .. } = plan.node { Some(id) } else { None };
        let mut inputs = Vec::new();
        for child in plan.children_mut() {
            let estimate = self.rewrite(child, rewriter)?;
            if let Some(id) = defines.filter(|_| inputs.is_empty()) {
                self.define(id, estimate.clone());
            }
            inputs.push(estimate);
        }
        rewriter(plan, inputs)
    }

    /// The estimate of one node, given those of its inputs.
    pub fn derive(&self, plan: &Plan, mut inputs: Vec<Estimate>) -> Result<Estimate> {
        let mut input = || inputs.pop().unwrap_or_default();
        let mut estimate = match &plan.node {
            Node::Scan(scan) => self.scans.estimate(scan)?,
            Node::Values { columns, rows } => Estimate::unknown(rows.len() as f64, columns),
            Node::Stored(stored) => Estimate::unknown(stored.store.rows() as f64, &plan.output()),
            Node::Range { column, start, end, step } => {
                let (start, end) = (*start as f64, *end as f64);
                let mut range =
                    Estimate::unknown(((end - start) / *step as f64).max(0.0), std::slice::from_ref(column));
                range.columns.values_mut().for_each(|column| column.range = Some((start.min(end), start.max(end))));
                range
            }
            Node::Input { columns, .. } => Estimate::unknown(UNKNOWN_ROWS, columns),
            Node::Filter { predicate, .. } => input().filtered(conjuncts(predicate)),
            Node::Project { exprs, .. } => {
                let input = input();
                let columns = exprs.iter().map(|named| (named.column.id, input.of(&named.expr))).collect();
                Estimate { rows: input.rows, columns }
            }
            Node::Join(join) => {
                let (right, left) = (input(), input());
                JoinEstimate::new(join, &left, &right).output(&join.kind, left, right)
            }
            Node::Aggregate(aggregate) => input().aggregated(aggregate),
            Node::Expand(expand) => input().expanded(expand),
            Node::Apply(apply) => {
                let mut input = input();
                input.columns.extend(Estimate::unknown(input.rows, &apply.columns).columns);
                input
            }
            Node::Window(window) => {
                let mut input = input();
                let size = input.rows / input.groups(&window.partition_by);
                for call in &window.calls {
                    let mut result = ColumnEstimate::unknown(call.column.id, input.rows);
                    if call.args.is_empty() {
                        result = ColumnEstimate { distinct: size, domain: size, range: Some((1.0, size)), ..result };
                    }
                    input.columns.insert(call.column.id, result);
                }
                input
            }
            Node::Sort { limit, .. } | Node::Limit { limit, .. } => {
                let mut input = input();
                input.keep(limit.map_or(1.0, |limit| (limit as f64 / input.rows).min(1.0)), None);
                input
            }
            Node::Union { inputs: branches, columns } => {
                let outputs: Vec<_> = branches.iter().map(Plan::output).collect();
                let column = |(position, column): (usize, &Column)| {
                    let parts = inputs
                        .iter()
                        .zip(&outputs)
                        .map(|(input, output)| (input.rows, input.column(output[position].id)));
                    (column.id, ColumnEstimate::union(column.id, parts))
                };
                Estimate {
                    rows: inputs.iter().map(|input| input.rows).sum(),
                    columns: columns.iter().enumerate().map(column).collect(),
                }
            }
            Node::With { .. } => input(),
            Node::CteRef { id, columns } => match self.definitions.borrow().get(id) {
                Some(definition) => definition.referenced(columns),
                None => Estimate::unknown(UNKNOWN_ROWS, &plan.output()),
            },
        };
        estimate.rows = clamp_rows(estimate.rows);
        Ok(estimate)
    }
}

/// Keeps an estimate finite, and above zero, which would hide all that is multiplied by it.
pub fn clamp_rows(rows: f64) -> f64 {
    if rows.is_nan() { UNKNOWN_ROWS } else { rows.clamp(1.0, 1e30) }
}

impl Estimate {
    fn unknown(rows: f64, columns: &[Column]) -> Self {
        Self {
            rows,
            columns: columns.iter().map(|column| (column.id, ColumnEstimate::unknown(column.id, rows))).collect(),
        }
    }

    pub fn column(&self, id: ColumnId) -> ColumnEstimate {
        self.columns.get(&id).copied().unwrap_or_else(|| ColumnEstimate::unknown(id, self.rows))
    }

    /// The values of an expression over these rows.
    #[recursive::recursive]
    pub fn of(&self, expr: &Expr) -> ColumnEstimate {
        match &expr.kind {
            ExprKind::Column(id, _) => return self.column(*id),
            ExprKind::Literal(_) => return ColumnEstimate::constant(column::number(expr), is_null_literal(expr)),
            ExprKind::Cast { input, .. } if input.data_type.is_numeric() && expr.data_type.is_numeric() => {
                return self.of(input);
            }
            ExprKind::Arithmetic { op: op @ (ArithmeticOp::Add | ArithmeticOp::Subtract), left, right, .. } => {
                if let Some(amount) = column::number(right) {
                    let shift = if *op == ArithmeticOp::Add { amount } else { -amount };
                    let left = self.of(left);
                    return ColumnEstimate { range: left.range.map(|(min, max)| (min + shift, max + shift)), ..left };
                }
            }
            _ => {}
        }
        let operands = expr.children().into_iter().map(|operand| self.of(operand));
        let combined = operands.reduce(|left, right| left.combined(right, self.rows));
        ColumnEstimate { range: None, ..combined.unwrap_or_else(|| ColumnEstimate::unknown(ColumnId(0), self.rows)) }
    }

    /// Keeps a random `fraction` of the rows. The caller adjusts the column that chose them, if there is one.
    fn keep(&mut self, fraction: f64, chooser: Option<ColumnId>) {
        if fraction < 1.0 {
            for (_, column) in self.columns.iter_mut().filter(|(id, _)| Some(**id) != chooser) {
                column.thin(self.rows, fraction);
            }
            self.rows *= fraction;
        }
    }

    /// How many combinations of the keys' values occur.
    pub fn groups<'e>(&self, keys: impl IntoIterator<Item = &'e Expr>) -> f64 {
        // The columns of one table have no more combinations than it has rows.
        let mut tables: Vec<(Source, f64)> = Vec::new();
        for key in keys.into_iter().map(|key| self.of(key)).filter(|key| key.distinct > 1.0) {
            let values = key.distinct + key.nulls.ceil();
            match tables.iter_mut().find(|(source, _)| source.id == key.source.id) {
                Some((source, combinations)) => {
                    *combinations = (*combinations * values).min(source.remaining.max(values))
                }
                None => tables.push((key.source, values)),
            }
        }
        let possible: f64 = tables.iter().map(|(_, combinations)| combinations).product();
        let at_least = tables.iter().map(|(_, combinations)| *combinations).fold(1.0, f64::max);
        clamp_rows((-possible * (-self.rows / possible).exp_m1()).max(at_least).min(self.rows))
    }

    fn aggregated(&self, aggregate: &Aggregate) -> Self {
        let rows = match &aggregate.input.node {
            Node::Expand(expand) => self.grouping_sets(expand),
            _ => self.groups(aggregate.keys.iter().map(|key| &key.expr)),
        };
        let keys = aggregate.keys.iter().map(|key| (key.column.id, self.of(&key.expr)));
        let calls = aggregate.calls.iter().map(|call| (call.column.id, self.of_call(call, rows)));
        Self { rows, columns: keys.chain(calls).map(|(id, column)| (id, column.at_most(rows))).collect() }
    }

    /// The groups of an expansion, whose estimate this is, counted per projection.
    fn grouping_sets(&self, expand: &Expand) -> f64 {
        let one = Self { rows: self.rows / expand.projections.len() as f64, columns: self.columns.clone() };
        let is_key = |position: &usize| expand.projections.iter().any(|other| is_null_literal(&other[*position]));
        let keys: Vec<_> = (0..expand.columns.len()).filter(is_key).collect();
        let groups = |projection: &Vec<Expr>| {
            let present = keys.iter().filter(|position| projection[**position].as_literal().is_none());
            one.groups(&present.map(|position| expand.columns[*position].expr()).collect::<Vec<_>>())
        };
        expand.projections.iter().map(groups).sum()
    }

    fn of_call(&self, call: &AggregateCall, groups: f64) -> ColumnEstimate {
        /// Totals are spread unevenly, so a bound beyond the guessed range still passes one part in this many.
        const TOTAL_STEPS: f64 = 200.0;
        let unknown = ColumnEstimate::unknown(call.column.id, groups);
        let argument = call.args.first().map(|arg| self.of(arg));
        let mean = match (&call.function, argument) {
            (AggregateFunction::Min | AggregateFunction::Max | AggregateFunction::First { .. }, Some(argument)) => {
                let is_of_many = call.function == AggregateFunction::Max && self.rows > TOTAL_STEPS * groups;
                return ColumnEstimate {
                    source: unknown.source,
                    is_maximum: argument.is_maximum || is_of_many,
                    ..argument
                };
            }
            (AggregateFunction::Count, _) => 1.0,
            (AggregateFunction::Sum(_), Some(ColumnEstimate { range: Some((min, max)), .. })) if min >= 0.0 => {
                (min + max) / 2.0
            }
            _ => return unknown,
        };
        let range = Some((0.0, 2.0 * mean * self.rows / groups));
        ColumnEstimate { range, domain: TOTAL_STEPS, ..unknown }
    }

    fn expanded(&self, expand: &Expand) -> Self {
        let column = |(position, column): (usize, &Column)| {
            let exprs = || expand.projections.iter().map(|projection| &projection[position]);
            let estimate = match exprs().find(|expr| expr.as_literal().is_none()) {
                Some(expr) => {
                    let nulled = exprs().filter(|expr| is_null_literal(expr)).count() as f64 / exprs().len() as f64;
                    ColumnEstimate { nulls: nulled, ..self.of(expr) }
                }
                None => ColumnEstimate::unknown(column.id, exprs().len() as f64),
            };
            (column.id, estimate)
        };
        Self {
            rows: self.rows * expand.projections.len() as f64,
            columns: expand.columns.iter().enumerate().map(column).collect(),
        }
    }

    fn referenced(&self, columns: &[(Column, ColumnId)]) -> Self {
        // Two references are two tables, even where they read one.
        let reference = columns.first().map_or(0, |(own, _)| own.id.0);
        let column = |(own, read): &(Column, ColumnId)| {
            let mut column = self.column(*read);
            column.source.id = column.source.id.rotate_left(32) ^ reference;
            (own.id, column)
        };
        Self { rows: self.rows, columns: columns.iter().map(column).collect() }
    }
}
