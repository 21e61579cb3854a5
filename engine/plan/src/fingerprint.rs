//! Hashes that are equal for plans that compute the same thing, whatever their columns' ids and names.
//!
//! A plan's rows have one hash, which projections leave as it is, and each column has a hash of how it is computed.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use fulmen_common::DataType;

use crate::{Column, ColumnId, CteId, Expr, ExprKind, Function, Node, Plan, Table, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rows {
    pub logic: u64,
    /// Of the files that are read, which `logic` leaves out.
    pub files: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    pub rows: Rows,
    pub columns: Vec<u64>,
}

pub fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Default)]
pub struct Fingerprinter {
    /// A timestamp in this range is the analysis's current time, and equals any other's.
    now: Option<RangeInclusive<i64>>,
    columns: HashMap<ColumnId, u64>,
    ctes: HashMap<CteId, Rows>,
}

impl Fingerprinter {
    pub fn at(now: RangeInclusive<i64>) -> Self {
        Self { now: Some(now), ..Self::default() }
    }

    pub fn fingerprint(mut self, plan: &Plan) -> Fingerprint {
        let rows = self.visit(plan, &mut |_, _, _| {});
        Fingerprint { rows, columns: self.output(plan) }
    }

    /// The hashes of the output of the node that was visited last.
    pub fn output(&self, plan: &Plan) -> Vec<u64> {
        plan.output().iter().map(|column| self.column(column.id)).collect()
    }

    /// Calls `visitor` with every node, inputs first.
    #[recursive::recursive]
    pub fn visit(&mut self, plan: &Plan, visitor: &mut dyn FnMut(&Self, &Plan, Rows)) -> Rows {
        let mut inputs = Vec::new();
        for child in plan.children() {
            inputs.push(self.visit(child, visitor));
            if let (Node::With { id, .. }, [definition]) = (&plan.node, &inputs[..]) {
                self.ctes.insert(*id, *definition);
            }
        }
        let rows = self.rows(plan, &inputs);
        visitor(self, plan, rows);
        rows
    }

    fn rows(&mut self, plan: &Plan, inputs: &[Rows]) -> Rows {
        let below = hash_of(inputs.iter().map(|input| input.logic).collect::<Vec<_>>());
        let mut files = hash_of(inputs.iter().map(|input| input.files).collect::<Vec<_>>());
        if let Node::Join(join) = &plan.node {
            for column in join.right.output() {
                self.columns.insert(column.id, hash_of((self.column(column.id), below)));
            }
        }
        let detail = match &plan.node {
            Node::Project { exprs, .. } => {
                for named in exprs.iter().filter(|named| !named.is_pass_through()) {
                    let hash = self.expr(&named.expr, below);
                    self.columns.insert(named.column.id, hash);
                }
                return inputs[0];
            }
            Node::With { .. } => return inputs[1],
            Node::CteRef { id, columns } => {
                for (own, defined) in columns {
                    self.columns.insert(own.id, self.column(*defined));
                }
                return self.ctes.get(id).copied().unwrap_or(Rows { logic: id.0, files });
            }
            Node::Scan(scan) => {
                files = hash_of(&scan.table.files);
                let Table { locations, format, fields, options, .. } = &*scan.table;
                hash_of((locations, format, fields, options))
            }
            Node::Stored(stored) => stored.store.identity,
            Node::Values { rows, columns } => {
                hash_of((rows, columns.iter().map(|each| &each.data_type).collect::<Vec<_>>()))
            }
            Node::Range { start, end, step, .. } => hash_of((start, end, step)),
            Node::Input { index, .. } => *index as u64,
            Node::Filter { .. } => 0,
            Node::Join(join) => hash_of((
                std::mem::discriminant(&join.kind),
                join.keys.iter().map(|key| key.null_safe).collect::<Vec<_>>(),
            )),
            Node::Aggregate(aggregate) => {
                let calls = aggregate
                    .calls
                    .iter()
                    .map(|call| (&call.function, call.distinct, call.args.len(), call.filter.is_some()));
                hash_of(calls.collect::<Vec<_>>())
            }
            Node::Expand(expand) => expand.columns.len() as u64,
            Node::Window(window) => {
                let calls: Vec<_> =
                    window.calls.iter().map(|call| (&call.function, &call.frame, call.args.len())).collect();
                hash_of((
                    calls,
                    window.order_by.iter().map(|key| (key.descending, key.nulls_first)).collect::<Vec<_>>(),
                ))
            }
            Node::Apply(apply) => hash_of(postcard::to_extend(&apply.operation, Vec::new()).ok()),
            Node::Sort { keys, limit, .. } => {
                hash_of((limit, keys.iter().map(|key| (key.descending, key.nulls_first)).collect::<Vec<_>>()))
            }
            Node::Limit { offset, limit, .. } => hash_of((offset, limit)),
            Node::Union { inputs, .. } => hash_of(inputs.iter().map(|input| self.output(input)).collect::<Vec<_>>()),
        };
        let exprs: Vec<_> = plan.expressions().into_iter().map(|expr| self.expr(expr, below)).collect();
        let logic = hash_of((std::mem::discriminant(&plan.node), detail, exprs, below));
        let define = |(place, column): (usize, &Column)| (column.id, hash_of((logic, place, &column.data_type)));
        match &plan.node {
            Node::Scan(crate::Scan { columns, .. }) | Node::Stored(crate::stored::Stored { columns, .. }) => {
                self.columns.extend(columns.iter().map(|each| define((each.field, &each.column))));
            }
            Node::Filter { .. } | Node::Sort { .. } | Node::Limit { .. } => {}
            _ => {
                let output = plan.output();
                let fresh: Vec<_> = output.iter().filter(|column| !self.columns.contains_key(&column.id)).collect();
                self.columns.extend(fresh.into_iter().enumerate().map(define));
            }
        }
        Rows { logic, files }
    }

    fn column(&self, id: ColumnId) -> u64 {
        self.columns.get(&id).copied().unwrap_or(id.0)
    }

    /// `input` is the hash of the rows, on which the values of a function with state depend.
    #[recursive::recursive]
    fn expr(&mut self, expr: &Expr, input: u64) -> u64 {
        let detail = match &expr.kind {
            ExprKind::Column(id, _) => return self.column(*id),
            ExprKind::Literal(Value::Integer(micros))
                if expr.data_type == DataType::Timestamp && self.now.iter().any(|now| now.contains(micros)) =>
            {
                0
            }
            ExprKind::Literal(value) => hash_of(value),
            ExprKind::Arithmetic { op, mode, .. } => hash_of((op, mode)),
            ExprKind::Compare { op, .. } => hash_of(op),
            ExprKind::Cast { mode, time_zone, .. } => hash_of((mode, time_zone)),
            ExprKind::InList { values, .. } => hash_of(values),
            ExprKind::Like { pattern, .. } => hash_of(pattern),
            ExprKind::Call { function: Function { name, mode, time_zone, deterministic, lambdas, .. }, .. } => {
                let mut bodies = Vec::new();
                for lambda in lambdas {
                    self.columns.extend(lambda.parameters.iter().map(|parameter| parameter.id).zip(0..));
                    bodies.push(self.expr(&lambda.body, input));
                }
                hash_of((name, mode, time_zone, bodies, (!deterministic).then_some(input)))
            }
            _ => 0,
        };
        let operands: Vec<_> = expr.children().into_iter().map(|operand| self.expr(operand, input)).collect();
        hash_of((std::mem::discriminant(&expr.kind), detail, operands, &expr.data_type))
    }
}
