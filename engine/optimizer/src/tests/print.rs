//! Plans as text that does not depend on which ids were free.

use std::sync::LazyLock;

use fulmen_plan::{AggregateCall, AggregateFunction, JoinKind, NamedExpr, Node, Plan};
use itertools::Itertools;
use regex::{Captures, Regex};

/// The second column of one name is shown as `name2`, and so on.
pub fn print(plan: &Plan) -> String {
    let mut lines = Vec::new();
    print_node(plan, 0, &mut lines);
    let mut seen: Vec<(String, String)> = Vec::new();
    let renumber = |found: &Captures| {
        let (name, id) = (found[1].to_owned(), found[2].to_owned());
        if !seen.iter().any(|known| known.1 == id) {
            seen.push((name.clone(), id.clone()));
        }
        match seen.iter().filter(|known| known.0 == name).position(|known| known.1 == id) {
            Some(0) | None => name,
            Some(position) => format!("{name}{}", position + 1),
        }
    };
    static NAMED_ID: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\w*)#(\d+)").unwrap());
    static BYTES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"X'\w+'").unwrap());
    BYTES.replace_all(&NAMED_ID.replace_all(&lines.join("\n"), renumber), "..").into_owned()
}

fn print_node(plan: &Plan, depth: usize, lines: &mut Vec<String>) {
    lines.push(format!("{}{}", "  ".repeat(depth), describe(plan).trim_end()));
    plan.children().into_iter().for_each(|child| print_node(child, depth + 1, lines));
}

fn list(label: &str, items: impl IntoIterator<Item = impl ToString>) -> String {
    let items = items.into_iter().map(|item| item.to_string()).join(", ");
    if items.is_empty() { items } else { format!(" {label}{items}") }
}

fn named(named: &NamedExpr) -> String {
    if named.is_pass_through() { named.expr.to_string() } else { format!("{} AS {}", named.expr, named.column) }
}

fn call(call: &AggregateCall) -> String {
    let function =
        if let AggregateFunction::Sum(_) = call.function { "Sum".to_owned() } else { format!("{:?}", call.function) };
    let distinct = if call.distinct { "DISTINCT " } else { "" };
    format!("{function}({distinct}{}){} AS {}", call.args.iter().join(", "), list("WHERE ", &call.filter), call.column)
}

fn describe(plan: &Plan) -> String {
    match &plan.node {
        Node::Scan(scan) => {
            let column = |id| &scan.columns.iter().find(|scanned| scanned.column.id == id).unwrap().column;
            let runtime =
                scan.runtime_filters.iter().map(|filter| format!("{} IN keys#{}", column(filter.column), filter.id.0));
            let filters = scan.filters.iter().map(ToString::to_string).chain(runtime);
            format!("Scan {}{}{}", scan.table.name, list("", plan.output()), list("WHERE ", filters))
        }
        Node::Values { columns, rows } => format!("Values {} rows{}", rows.len(), list("of ", columns)),
        Node::Filter { predicate, .. } => format!("Filter {predicate}"),
        Node::Project { exprs, .. } => format!("Project{}", list("", exprs.iter().map(named))),
        Node::Join(join) => {
            let kind =
                if let JoinKind::Mark(mark) = &join.kind { format!("Mark {mark}") } else { format!("{:?}", join.kind) };
            let keys = join.keys.iter().map(|key| {
                let filter = list("AS keys#", key.filter.map(|id| id.0));
                format!("{} {} {}{filter}", key.left, if key.null_safe { "<=>" } else { "=" }, key.right)
            });
            format!("{kind} join, build {:?}{}{}", join.build, list("ON ", keys), list("IF ", &join.condition))
        }
        Node::Aggregate(aggregate) => {
            format!(
                "Aggregate{}{}{}",
                list("", aggregate.calls.iter().map(call)),
                list("BY ", aggregate.keys.iter().map(named)),
                if aggregate.by_build_row { " PER BUILD ROW" } else { "" }
            )
        }
        Node::Expand(expand) => {
            let projections = expand.projections.iter().map(|projection| format!("[{}]", projection.iter().join(", ")));
            format!("Expand{}{}", list("", projections), list("AS ", &expand.columns))
        }
        Node::Window(window) => {
            let calls = list("", window.calls.iter().map(|call| &call.column));
            format!("Window{calls}{}{}", list("BY ", &window.partition_by), list("UP TO RANK ", window.rank_limit))
        }
        Node::Sort { keys, limit, .. } => {
            format!("Sort{}{}", list("", keys.iter().map(|key| &key.expr)), list("LIMIT ", limit))
        }
        Node::Limit { offset, limit, .. } => format!("Limit{} OFFSET {offset}", list("", limit)),
        Node::Apply(apply) => format!("{}{}{}", apply.operation, list("", &apply.args), list("AS ", &apply.columns)),
        Node::Union { columns, .. } => format!("Union{}", list("", columns)),
        Node::With { id, .. } => format!("With shared#{}", id.0),
        Node::CteRef { id, .. } => format!("Read shared#{}{}", id.0, list("AS ", plan.output())),
        Node::Stored(stored) => format!("Stored {} rows", stored.store.rows()),
        Node::Range { column, .. } => format!("Range {column}"),
        Node::Input { index, .. } => format!("Input {index}"),
    }
}
