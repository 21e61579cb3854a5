//! Random queries that each have only one right answer.

use itertools::Itertools;

use super::Random;
use super::expressions::{Column, FAMILIES, Family, Scope};
use super::tables::Table;

/// A join that could give more rows than this is not made.
const MAX_ROWS: usize = 150_000;

pub struct Query {
    pub sql: String,
    pub ansi: bool,
    pub is_ordered: bool,
    /// Whether every plan must evaluate every expression for every row, and so meet the same errors.
    pub evaluates_everything: bool,
}

/// A `SELECT`. Its columns have names that no other in the query has.
#[derive(Clone)]
struct Relation {
    sql: String,
    columns: Vec<Column>,
    /// An upper bound.
    rows: usize,
}

/// An entry of a select list, and what is known of its column.
type Item = (String, Column);

pub struct Generator {
    random: Random,
    tables: Vec<Table>,
    /// The common table expressions of the query that is being made.
    ctes: Vec<Table>,
    names: usize,
}

impl Generator {
    pub fn new(random: Random, tables: Vec<Table>) -> Self {
        Self { random, tables, ctes: Vec::new(), names: 0 }
    }

    pub fn query(&mut self) -> Query {
        (self.ctes, self.names) = (Vec::new(), 0);
        if self.random.chance(15) {
            let source = self.source(false);
            let sql = self.project(source).sql;
            return Query { sql, ansi: self.random.chance(60), is_ordered: false, evaluates_everything: true };
        }
        let mut prefix = String::new();
        if self.random.chance(20) {
            let Relation { sql, columns, rows } = self.relation(2);
            prefix = format!("WITH shared AS ({sql}) ");
            self.ctes.push(Table { name: "shared".to_owned(), definition: sql, columns, rows });
        }
        let depth = 1 + self.random.below(3);
        let mut relation = self.operator(depth);
        let is_ordered = self.random.chance(25);
        if is_ordered {
            let limit = self.random.pick(&["", " LIMIT 10", " LIMIT 2500", " LIMIT 20 OFFSET 7"]);
            relation = self.sort(relation, limit);
        }
        Query { sql: prefix + &relation.sql, ansi: self.random.chance(35), is_ordered, evaluates_everything: false }
    }

    fn scope<'a>(&'a mut self, columns: &'a [Column]) -> Scope<'a> {
        Scope { random: &mut self.random, columns }
    }

    fn select(&mut self, items: Vec<Item>, rest: &str, rows: usize) -> Relation {
        let (mut list, mut columns) = (Vec::new(), Vec::new());
        for (sql, column) in items {
            self.names += 1;
            list.push(format!("{sql} AS c{}", self.names));
            columns.push(Column { name: format!("c{}", self.names), repeats: column.repeats.min(rows), ..column });
        }
        Relation { sql: format!("SELECT {} FROM {rest}", list.join(", ")), columns, rows }
    }

    /// The first column, which is a table's key, and a few others.
    fn some(&mut self, columns: &[Column], count: usize) -> Vec<Item> {
        let others = (1..count).map(|_| self.random.pick(columns));
        [columns[0].clone()].into_iter().chain(others).map(|column| (column.name.clone(), column)).collect()
    }

    fn computed(&mut self, input: &Relation, family: Family, depth: usize) -> Item {
        (self.scope(&input.columns).expr(family, depth), Column::derived(String::new(), family, input.rows))
    }

    fn relation(&mut self, depth: usize) -> Relation {
        if depth == 0 || self.random.chance(15) { self.source(true) } else { self.operator(depth) }
    }

    fn operator(&mut self, depth: usize) -> Relation {
        let input = self.relation(depth - 1);
        match self.random.below(20) {
            0..2 => self.filter(input),
            2 => self.project(input),
            3..9 => self.join(input, depth - 1),
            9..12 => self.subquery(input, depth - 1),
            12..16 => self.aggregate(input),
            16 | 17 => self.window(input),
            18 => self.set_operation(input, depth - 1),
            _ => self.sort(input, " LIMIT 100"),
        }
    }

    fn source(&mut self, may_filter: bool) -> Relation {
        let index = self.random.pick(&[0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3]);
        let table = self.ctes.first().filter(|_| self.random.chance(60)).unwrap_or(&self.tables[index]);
        let (mut from, columns, rows) = (table.name.clone(), table.columns.clone(), table.rows);
        if may_filter && self.random.chance(55) {
            let depth = self.random.below(3);
            from += &format!(" WHERE {}", self.scope(&columns).predicate(depth));
        }
        let mut items = self.some(&columns, 5);
        items.insert(
            self.random.below(2),
            (columns[1 % columns.len()].name.clone(), columns[1 % columns.len()].clone()),
        );
        self.select(items, &from, rows)
    }

    fn filter(&mut self, input: Relation) -> Relation {
        let predicate = self.scope(&input.columns).predicate(2);
        Relation { sql: format!("SELECT * FROM ({}) WHERE {predicate}", input.sql), ..input }
    }

    fn project(&mut self, input: Relation) -> Relation {
        let mut items = self.some(&input.columns, 2);
        for _ in 0..=self.random.below(3) {
            let family = self.random.pick(&input.columns).family;
            items.push(self.computed(&input, family, 3));
        }
        self.select(items, &format!("({})", input.sql), input.rows)
    }

    /// A column of each side, such that comparing them matches a bounded number of rows.
    fn key_pair(&mut self, left: &Relation, right: &Relation) -> Option<(Column, Column)> {
        (0..20).find_map(|_| {
            let key = self.random.pick(&left.columns);
            let other = self.scope(&right.columns).column(key.family)?;
            (matches(left, right, (&key, &other)) <= MAX_ROWS).then_some((key, other))
        })
    }

    /// A join condition, with the most rows of the right and of the left that one row of the other side matches.
    fn condition(
        &mut self,
        left: &Relation,
        right: &Relation,
        equalities_only: bool,
    ) -> Option<(String, usize, usize)> {
        let both = [&left.columns[..], &right.columns].concat();
        if !equalities_only && left.rows * right.rows <= MAX_ROWS && self.random.chance(30) {
            return Some((self.scope(&both).predicate(1), right.rows, left.rows));
        }
        let (key, other) = self.key_pair(left, right)?;
        let more = (0..self.random.pick(&[0, 0, 0, 1, 2])).filter_map(|_| self.key_pair(left, right)).collect_vec();
        let equality = |(key, other): &(Column, Column)| {
            format!("{} {} {}", key.name, self.random.pick(&["=", "=", "=", "=", "<=>"]), other.name)
        };
        let mut conjuncts = [(key.clone(), other.clone())].iter().chain(&more).map(equality).collect_vec();
        if !equalities_only && self.random.chance(35) {
            conjuncts.push(self.scope(&both).predicate(1));
        }
        Some((conjuncts.join(" AND "), other.repeats, key.repeats))
    }

    fn join(&mut self, left: Relation, depth: usize) -> Relation {
        let right = self.relation(depth);
        let Some((condition, per_left, per_right)) = self.condition(&left, &right, false) else {
            return self.filter(left);
        };
        let kind =
            self.random.pick(&["INNER", "INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI"]);
        let from = format!("({}) {kind} JOIN ({}) ON {condition}", left.sql, right.sql);
        let mut items = self.some(&left.columns, 3);
        if kind.starts_with("LEFT ") {
            return self.select(items, &from, left.rows);
        }
        let padded = if kind == "INNER" { 0 } else { left.rows + right.rows };
        let kept_from_left = items.len();
        items.extend(self.some(&right.columns, 3));
        for (index, (_, column)) in items.iter_mut().enumerate() {
            column.repeats = column.repeats * if index < kept_from_left { per_left } else { per_right } + padded;
        }
        self.select(items, &from, (left.rows * per_left).min(right.rows * per_right) + padded)
    }

    fn subquery(&mut self, outer: Relation, depth: usize) -> Relation {
        let inner = self.relation(depth);
        let form = self.random.below(3);
        let correlation = self.condition(&outer, &inner, form == 2).filter(|_| self.random.chance(70));
        let from = match &correlation {
            Some((condition, ..)) => format!("FROM ({}) WHERE {condition}", inner.sql),
            None => format!("FROM ({})", inner.sql),
        };
        let not = self.random.pick(&["", "NOT "]);
        // Where null keys matter, an uncorrelated IN may compare every pair of rows.
        let is_affordable = correlation.is_some() || outer.rows * inner.rows <= 20 * MAX_ROWS;
        let predicate = match (form, self.key_pair(&outer, &inner)) {
            (1, Some((key, other))) if is_affordable => format!("{} {not}IN (SELECT {} {from})", key.name, other.name),
            (2, _) => {
                let (call, result) = self.aggregate_call(&inner, false);
                if self.random.chance(50) {
                    let mut items = self.some(&outer.columns, 3);
                    items.push((format!("(SELECT {call} {from})"), Column { repeats: outer.rows, ..result }));
                    return self.select(items, &format!("({})", outer.sql), outer.rows);
                }
                let operand = self.scope(&outer.columns).expr(result.family, 0);
                format!("{operand} {} (SELECT {call} {from})", self.random.pick(&["=", "<", ">="]))
            }
            _ => format!("{not}EXISTS (SELECT 1 {from})"),
        };
        let alternative = if self.random.chance(25) {
            format!(" OR {}", self.scope(&outer.columns).predicate(0))
        } else {
            String::new()
        };
        Relation { sql: format!("SELECT * FROM ({}) WHERE {predicate}{alternative}", outer.sql), ..outer }
    }

    fn aggregate_call(&mut self, input: &Relation, has_modifiers: bool) -> Item {
        let column = self.random.pick(&input.columns);
        let is_summable =
            matches!(column.family, Family::Integer | Family::Decimal | Family::Float) && column.sums_exactly;
        let function = match is_summable && self.random.chance(65) {
            // The average of integers is computed in doubles, whose sum depends on the order.
            true if column.family != Family::Integer && self.random.chance(35) => "avg",
            true => "sum",
            false => self.random.pick(&["min", "max", "count"]),
        };
        let argument = match column.family {
            _ if function == "count" && self.random.chance(50) => "*".to_owned(),
            Family::Float => column.name.clone(),
            family if self.random.chance(35) => self.scope(&input.columns).expr(family, 2),
            _ => column.name.clone(),
        };
        let distinct = if has_modifiers && argument != "*" && self.random.chance(12) { "DISTINCT " } else { "" };
        let mut call = format!("{function}({distinct}{argument})");
        if has_modifiers && self.random.chance(15) {
            call += &format!(" FILTER (WHERE {})", self.scope(&input.columns).predicate(1));
        }
        (
            call,
            Column::derived(
                String::new(),
                if function == "count" { Family::Integer } else { column.family },
                input.rows.max(1),
            ),
        )
    }

    fn aggregate(&mut self, input: Relation) -> Relation {
        let keys = (0..self.random.pick(&[0, 1, 1, 1, 2, 2, 3, 4])).map(|_| self.random.pick(&input.columns));
        let mut items: Vec<Item> = keys.unique_by(|key| key.name.clone()).map(|key| (key.name.clone(), key)).collect();
        let names = items.iter().map(|(name, _)| name).join(", ");
        let (group_by, sets) = match self.random.below(10) {
            _ if items.is_empty() => (String::new(), 1),
            0 => (format!(" GROUP BY ROLLUP({names})"), items.len() + 1),
            1 if items.len() < 3 => (format!(" GROUP BY CUBE({names})"), 1 << items.len()),
            _ => (format!(" GROUP BY {names}"), 1),
        };
        let rows = if items.is_empty() { 1 } else { input.rows * sets + 1 };
        if let [(_, only)] = &mut items[..] {
            only.repeats = sets;
        } else if sets > 1 {
            items.iter_mut().for_each(|(_, key)| key.repeats = rows);
        }
        for _ in 0..self.random.below(4).max(usize::from(items.is_empty())) {
            items.push(self.aggregate_call(&input, true));
        }
        let having = if !group_by.is_empty() && self.random.chance(20) { " HAVING count(*) > 1" } else { "" };
        self.select(items, &format!("({}){group_by}{having}", input.sql), rows)
    }

    fn sort_key(&mut self, column: &Column) -> String {
        format!(
            "{}{}{}",
            column.name,
            self.random.pick(&["", " DESC"]),
            self.random.pick(&["", "", " NULLS FIRST", " NULLS LAST"])
        )
    }

    /// Only equal rows tie in this order.
    fn total_order(&mut self, columns: &[Column]) -> String {
        let first = self.random.below(columns.len());
        columns[first..].iter().chain(&columns[..first]).map(|column| self.sort_key(column)).join(", ")
    }

    fn sort(&mut self, input: Relation, limit: &str) -> Relation {
        let order = self.total_order(&input.columns);
        Relation { sql: format!("SELECT * FROM ({}) ORDER BY {order}{limit}", input.sql), ..input }
    }

    fn window(&mut self, input: Relation) -> Relation {
        let keys = (0..self.random.below(3)).map(|_| self.random.pick(&input.columns).name).join(", ");
        let partition = if keys.is_empty() { keys } else { format!("PARTITION BY {keys} ") };
        let (column, total) = (self.random.pick(&input.columns), self.total_order(&input.columns));
        let partial = self.sort_key(&column);
        let integer = Column::derived(String::new(), Family::Integer, input.rows);
        let form = self.random.below(7);
        let ((call, result), order) = match form {
            0 | 1 => {
                ((self.random.pick(&["rank()", "dense_rank()"]).to_owned(), integer), format!("ORDER BY {partial}"))
            }
            2 => ((self.random.pick(&["row_number()", "ntile(3)"]).to_owned(), integer), format!("ORDER BY {total}")),
            3 => {
                let call = format!("{}({}, {})", self.random.pick(&["lag", "lead"]), column.name, self.random.below(3));
                ((call, Column { repeats: input.rows, ..column }), format!("ORDER BY {total}"))
            }
            4 => {
                let frames = [
                    "UNBOUNDED PRECEDING AND CURRENT ROW",
                    "2 PRECEDING AND 1 FOLLOWING",
                    "50 PRECEDING AND 3 PRECEDING",
                ];
                (
                    self.aggregate_call(&input, false),
                    format!("ORDER BY {total} ROWS BETWEEN {}", self.random.pick(&frames)),
                )
            }
            5 => (self.aggregate_call(&input, false), format!("ORDER BY {partial}")),
            _ => (self.aggregate_call(&input, false), String::new()),
        };
        let mut items = self.some(&input.columns, 3);
        items.push((format!("{call} OVER ({partition}{order})"), result));
        let mut output = self.select(items, &format!("({})", input.sql), input.rows);
        if form <= 2 && self.random.chance(50) {
            output.sql =
                format!("SELECT * FROM ({}) WHERE c{} <= {}", output.sql, self.names, 1 + self.random.below(5));
        }
        output
    }

    fn set_operation(&mut self, left: Relation, depth: usize) -> Relation {
        let right = self.relation(depth);
        let families = (0..=self.random.below(3)).map(|_| self.random.pick(&FAMILIES)).collect_vec();
        let [left, right] = [left, right].map(|side| {
            let items = families.iter().map(|&family| self.computed(&side, family, 0)).collect();
            self.select(items, &format!("({})", side.sql), side.rows)
        });
        let operator = self.random.pick(&[
            "UNION ALL",
            "UNION ALL",
            "UNION",
            "INTERSECT",
            "EXCEPT",
            "INTERSECT ALL",
            "EXCEPT ALL",
        ]);
        let rows = left.rows + right.rows;
        let columns = left.columns.into_iter().map(|column| Column { repeats: rows, ..column }).collect();
        Relation { sql: format!("({}) {operator} ({})", left.sql, right.sql), columns, rows }
    }
}

/// The most rows that an inner join on `keys` gives.
fn matches(left: &Relation, right: &Relation, keys: (&Column, &Column)) -> usize {
    (left.rows * keys.1.repeats).min(right.rows * keys.0.repeats)
}
