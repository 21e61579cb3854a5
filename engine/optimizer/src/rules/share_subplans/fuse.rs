//! Makes one plan from which each of several can be had by filtering and renaming.

use fulmen_plan::{
    Aggregate, AggregateCall, Column, ColumnSet, CompareOp, Expr, Join, JoinKind, NamedExpr, Node, Plan, Scan,
    ScanColumn, Window, WindowCall,
};
use itertools::Itertools;

use crate::expressions::{conjunction, conjuncts, is_harmless_call, reads_only};
use crate::plans::{Renames, extended, filtered, join_conjuncts, pass_through, renamed};
use crate::rules::simplify_aggregates::is_same_call;

pub struct Fused {
    /// Defines its columns under ids that the members define too.
    pub plan: Plan,
    pub members: Vec<View>,
    /// Whether every row belongs to some member.
    is_tight: bool,
}

/// One member, in terms of the fused plan.
#[derive(Clone, Default)]
pub struct View {
    pub renames: Renames,
    /// The conjuncts that select its rows.
    pub mask: Vec<Expr>,
}

impl View {
    fn translate<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<Expr> {
        exprs.into_iter().map(|expr| renamed(expr, &self.renames)).collect()
    }
}

/// Each plan's node, if all match the pattern.
macro_rules! all_as {
    ($plans:expr, $pattern:pat => $value:expr) => {
        $plans
            .iter()
            .map(|plan| if let $pattern = &plan.node { Some($value) } else { None })
            .collect::<Option<Vec<_>>>()
    };
}

#[recursive::recursive]
pub fn fuse(plans: &[&Plan]) -> Option<Fused> {
    // A plan that lacks a projection or filter has one that does nothing.
    if plans.iter().any(|plan| matches!(plan.node, Node::Project { .. })) {
        let (inputs, exprs): (Vec<&Plan>, Vec<&[NamedExpr]>) = (plans.iter())
            .map(|plan| {
                if let Node::Project { input, exprs } = &plan.node { (&**input, &exprs[..]) } else { (*plan, &[][..]) }
            })
            .unzip();
        return fuse(&inputs)?.project(&exprs);
    }
    if plans.iter().any(|plan| matches!(plan.node, Node::Filter { .. })) {
        let (inputs, predicates): (Vec<&Plan>, Vec<&[Expr]>) = (plans.iter())
            .map(|plan| {
                if let Node::Filter { input, predicate } = &plan.node {
                    (&**input, conjuncts(predicate))
                } else {
                    (*plan, &[][..])
                }
            })
            .unzip();
        return fuse(&inputs)?.filter(&predicates);
    }
    match plans.first()?.node {
        Node::Scan(_) => scan(&all_as!(plans, Node::Scan(scan) => scan)?),
        Node::Join(_) => join(&all_as!(plans, Node::Join(join) => join)?),
        Node::Aggregate(_) => aggregate(&all_as!(plans, Node::Aggregate(aggregate) => aggregate)?),
        Node::Window(_) => window(&all_as!(plans, Node::Window(window) => window)?),
        Node::Union { .. } => union(&all_as!(plans, Node::Union { inputs, columns } => (&inputs[..], &columns[..]))?),
        _ => None,
    }
}

impl Fused {
    fn has_masks(&self) -> bool {
        self.members.iter().any(|view| !view.mask.is_empty())
    }

    /// Whether each member's expressions can be evaluated for all rows without raising an error that it would not.
    fn is_safe(&self, exprs: &[Vec<Expr>]) -> bool {
        let is_common = |expr| self.is_tight && exprs.iter().all(|own| own.contains(expr));
        !self.has_masks() || exprs.iter().flatten().all(|expr| !expr.is_fallible() || is_common(expr))
    }

    fn project(mut self, lists: &[&[NamedExpr]]) -> Option<Self> {
        let (mut computed, mut exprs) = (Vec::<NamedExpr>::new(), Vec::new());
        for (view, list) in self.members.iter_mut().zip(lists) {
            exprs.push(view.translate(list.iter().map(|named| &named.expr)));
            for (named, expr) in list.iter().zip(exprs.last()?).filter(|(named, _)| !named.is_pass_through()) {
                let column =
                    intern(&mut computed, NamedExpr { column: named.column.clone(), expr: expr.clone() }, |a, b| {
                        a.expr == b.expr
                    });
                view.renames.insert(named.column.id, column.column.clone());
            }
        }
        self.is_safe(&exprs).then(|| Self { plan: extended(self.plan, computed), ..self })
    }

    fn filter(mut self, lists: &[&[Expr]]) -> Option<Self> {
        let lists: Vec<_> = self.members.iter().zip(lists).map(|(view, list)| view.translate(*list)).collect();
        let is_common = |conjunct: &Expr| lists.iter().all(|list| list.contains(conjunct));
        let mut applied: Vec<_> = lists.first()?.iter().filter(|conjunct| is_common(conjunct)).cloned().collect();
        let own: Vec<Vec<_>> =
            lists.iter().map(|list| list.iter().filter(|own| !is_common(own)).cloned().collect()).collect();
        let differ = own.iter().any(|own| !own.is_empty());
        if !self.is_safe(&lists) || (differ && lists.iter().flatten().any(Expr::is_fallible)) {
            return None;
        }
        self.is_tight &= !(differ && self.has_masks());
        if own.iter().all(|own| !own.is_empty()) {
            applied.push(Expr::or(own.iter().unique().map(|own| Expr::and(own.clone()))));
        }
        self.members.iter_mut().zip(own).for_each(|(view, own)| view.mask.extend(own));
        match &mut self.plan.node {
            Node::Scan(scan) => scan.filters.extend(applied),
            _ => self.plan = filtered(self.plan, applied),
        }
        Some(self)
    }
}

/// The entry of `list` that is the same as `item`, which is added if there is none.
fn intern<T>(list: &mut Vec<T>, item: T, is_same: impl Fn(&T, &T) -> bool) -> &T {
    let position = list.iter().position(|known| is_same(known, &item)).unwrap_or(list.len());
    if position == list.len() {
        list.push(item);
    }
    &list[position]
}

fn is_same_set(left: &[Expr], right: &[Expr]) -> bool {
    left.iter().all(|expr| right.contains(expr)) && right.iter().all(|expr| left.contains(expr))
}

fn scan(scans: &[&Scan]) -> Option<Fused> {
    let table = scans.iter().map(|scan| &scan.table).all_equal_value().ok()?.clone();
    let mut columns = Vec::<ScanColumn>::new();
    let mut rename =
        |own: &ScanColumn| (own.column.id, intern(&mut columns, own.clone(), |a, b| a.field == b.field).column.clone());
    let members = scans
        .iter()
        .map(|scan| View { renames: scan.columns.iter().map(&mut rename).collect(), mask: Vec::new() })
        .collect();
    let plan = Node::Scan(Scan { table, columns, filters: Vec::new(), runtime_filters: Vec::new() }).into();
    Fused { plan, members, is_tight: true }.filter(&scans.iter().map(|scan| &scan.filters[..]).collect_vec())
}

fn join(joins: &[&Join]) -> Option<Fused> {
    let kind = joins.first()?.kind.clone();
    if joins
        .iter()
        .any(|join| std::mem::discriminant(&join.kind) != std::mem::discriminant(&kind) || !join.keys.is_empty())
    {
        return None;
    }
    let left = fuse(&joins.iter().map(|join| &*join.left).collect_vec())?;
    let right = fuse(&joins.iter().map(|join| &*join.right).collect_vec())?;
    // Another member's rows must not give a row a match that it lacked.
    if (left.has_masks() && matches!(kind, JoinKind::Right | JoinKind::Full))
        || (right.has_masks() && !matches!(kind, JoinKind::Inner | JoinKind::Right))
    {
        return None;
    }
    let is_tight = left.is_tight && right.is_tight && !(left.has_masks() && right.has_masks());
    let mut members = left.members;
    for ((view, other), join) in members.iter_mut().zip(right.members).zip(joins) {
        view.renames.extend(other.renames);
        view.mask.extend(other.mask);
        if let (JoinKind::Mark(own), JoinKind::Mark(shared)) = (&join.kind, &kind) {
            view.renames.insert(own.id, shared.clone());
        }
    }
    let conditions = members.iter().zip(joins).map(|(view, join)| view.translate(join_conjuncts(join))).collect_vec();
    let fused = Fused { plan: left.plan.join(kind, right.plan, conjunction(conditions[0].clone())), members, is_tight };
    (conditions.iter().all(|own| is_same_set(own, &conditions[0])) && fused.is_safe(&conditions)).then_some(fused)
}

fn aggregate(aggregates: &[&Aggregate]) -> Option<Fused> {
    let mut fused = fuse(&aggregates.iter().map(|aggregate| &*aggregate.input).collect_vec())?;
    let of_member =
        |(view, aggregate): (&View, &&Aggregate)| view.translate(aggregate.keys.iter().map(|key| &key.expr));
    let key_exprs = fused.members.iter().zip(aggregates).map(of_member).collect_vec();
    if !key_exprs.iter().all(|own| is_same_set(own, &key_exprs[0])) || !fused.is_safe(&key_exprs) {
        return None;
    }
    let input = fused.plan.output();
    let key = |expr: &Expr| match input.iter().find(|column| expr.as_column() == Some(column.id)) {
        Some(column) => NamedExpr::pass_through(column),
        None => NamedExpr::new("key", expr.clone()),
    };
    let keys = key_exprs[0].iter().unique().map(key).collect_vec();
    let grouped: ColumnSet = keys.iter().map(|key| key.column.id).collect();
    let translated = |view: &View, call: &AggregateCall| {
        let mut call = call.clone();
        call.expressions_mut().for_each(|expr| *expr = renamed(expr, &view.renames));
        call
    };
    let lists = fused.members.iter().zip(aggregates);
    let lists = lists
        .map(|(view, aggregate)| aggregate.calls.iter().map(|call| translated(view, call)).collect_vec())
        .collect_vec();
    let is_safe = |call: &AggregateCall| {
        is_harmless_call(call)
            || (fused.is_tight && lists.iter().all(|list| list.iter().any(|own| is_same_call(own, call))))
    };
    let mut calls = Vec::new();
    for (((view, aggregate), own_keys), own_calls) in
        fused.members.iter_mut().zip(aggregates).zip(&key_exprs).zip(&lists)
    {
        // A mask on the keys selects whole groups. Any other selects the rows that each call sees.
        let whole_mask = view.mask.clone();
        let on_rows = view.mask.extract_if(.., |test| keys.is_empty() || !reads_only(test, &grouped)).collect_vec();
        let mut add = |call: AggregateCall, mask: &[Expr]| {
            let filter = conjunction(mask.iter().cloned().chain(call.filter.clone()));
            intern(&mut calls, AggregateCall { filter, ..call }, is_same_call).column.clone()
        };
        for call in own_calls {
            view.renames.insert(call.column.id, add(call.clone(), if is_safe(call) { &on_rows } else { &whole_mask }));
        }
        if !on_rows.is_empty() && !keys.is_empty() {
            view.mask.push(Expr::compare(
                CompareOp::Gt,
                add(AggregateCall::count_rows(), &on_rows).expr(),
                Expr::long(0),
            ));
        }
        for (own, expr) in aggregate.keys.iter().zip(own_keys) {
            view.renames.insert(own.column.id, keys.iter().find(|key| key.expr == *expr)?.column.clone());
        }
    }
    Some(Fused {
        is_tight: fused.is_tight || keys.is_empty(),
        plan: fused.plan.aggregate(keys, calls),
        members: fused.members,
    })
}

fn window(windows: &[&Window]) -> Option<Fused> {
    let mut fused = fuse(&windows.iter().map(|window| &*window.input).collect_vec())?;
    let mut specifications = Vec::new();
    let mut calls = Vec::<WindowCall>::new();
    let mut exprs = Vec::new();
    for (view, window) in fused.members.iter_mut().zip(windows) {
        let partition_by = view.translate(&window.partition_by);
        let partitioned = partition_by.iter().filter_map(Expr::as_column).collect();
        if window.rank_limit.is_some() || !view.mask.iter().all(|test| reads_only(test, &partitioned)) {
            return None;
        }
        let mut order_by = window.order_by.clone();
        order_by.iter_mut().for_each(|key| key.expr = renamed(&key.expr, &view.renames));
        let mut own = partition_by.iter().chain(order_by.iter().map(|key| &key.expr)).cloned().collect_vec();
        for call in &window.calls {
            let call = WindowCall { args: view.translate(&call.args), ..call.clone() };
            own.extend(call.args.clone());
            let is_same =
                |a: &WindowCall, b: &WindowCall| (&a.function, &a.args, &a.frame) == (&b.function, &b.args, &b.frame);
            view.renames.insert(call.column.id, intern(&mut calls, call.clone(), is_same).column.clone());
        }
        exprs.push(own);
        specifications.push((partition_by, order_by));
    }
    let (partition_by, order_by) =
        specifications.into_iter().all_equal_value().ok().filter(|_| fused.is_safe(&exprs))?;
    let window = Window { input: fused.plan.into(), partition_by, order_by, calls, rank_limit: None };
    Some(Fused { plan: Node::Window(window).into(), ..fused })
}

fn union(unions: &[(&[Plan], &[Column])]) -> Option<Fused> {
    let count = unions.iter().map(|(inputs, _)| inputs.len()).all_equal_value().ok()?;
    let branches = (0..count).map(|branch| fuse(&unions.iter().map(|(inputs, _)| &inputs[branch]).collect_vec()));
    let branches: Vec<Fused> = branches.collect::<Option<_>>()?;
    // Each output column, with the column of each branch that feeds it.
    let mut columns = Vec::<(Column, Vec<Column>)>::new();
    let mut members = vec![View::default(); unions.len()];
    for (member, (inputs, own_columns)) in unions.iter().enumerate() {
        let outputs = inputs.iter().map(Plan::output).collect_vec();
        for (position, column) in own_columns.iter().enumerate() {
            let feeder = |(branch, output): (&Fused, &Vec<Column>)| {
                branch.members[member].renames.get(&output[position].id).cloned()
            };
            let feeders = branches.iter().zip(&outputs).map(feeder).collect::<Option<_>>()?;
            members[member]
                .renames
                .insert(column.id, intern(&mut columns, (column.clone(), feeders), |a, b| a.1 == b.1).0.clone());
        }
    }
    let output: ColumnSet = columns.iter().map(|(column, _)| column.id).collect();
    for (member, view) in members.iter_mut().enumerate() {
        let lifted = branches.iter().enumerate().map(|(position, branch)| {
            let renames = columns.iter().map(|(column, feeders)| (feeders[position].id, column.clone())).collect();
            View { renames, mask: Vec::new() }.translate(&branch.members[member].mask)
        });
        view.mask = lifted
            .into_iter()
            .all_equal_value()
            .ok()
            .filter(|mask| mask.iter().all(|test| reads_only(test, &output)))?;
    }
    let is_tight = branches.iter().all(|branch| branch.is_tight);
    let input = |(position, branch): (usize, Fused)| {
        let feeders = columns.iter().map(|(_, feeders)| feeders[position].clone()).collect_vec();
        feeders.iter().all_unique().then(|| branch.plan.project(pass_through(&feeders)))
    };
    let inputs = branches.into_iter().enumerate().map(input).collect::<Option<_>>()?;
    let plan = Node::Union { inputs, columns: columns.into_iter().map(|(column, _)| column).collect() }.into();
    Some(Fused { plan, members, is_tight })
}
