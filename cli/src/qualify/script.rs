//! Judges a file of SQL by its text. Nothing is run and no table is opened.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use fulmen_ast::{
    AlterTable, CacheStatement, Expr, ExprKind, FunctionBody, GroupingElement, InsertTarget, JoinCondition,
    PipeOperator, Properties, Relation, RelationKind, RoutineStatement, Statement, TableContents, Transformation,
};
use fulmen_common::Error;
use fulmen_plan::DataFile;
use fulmen_session::{Arguments, Session};
use fulmen_storage::store::file_name;

use super::application::{Application, Part, Verdict};
use super::sources::Files;
use super::support::{Operator, Support, is_missing};

const MAX_SCRIPT_BYTES: u64 = 256 << 20;

pub fn judge(file: &DataFile, files: &Files, support: &Support) -> Result<Application> {
    ensure!(file.size <= MAX_SCRIPT_BYTES, "it is longer than {} MB", MAX_SCRIPT_BYTES >> 20);
    let mut text = String::new();
    files.open(file)?.take(MAX_SCRIPT_BYTES).read_to_string(&mut text).context("it is not UTF-8 text")?;
    let text = text.trim_start_matches('\u{feff}');
    let (id, name) = (file.path.to_string(), file_name(&file.path).to_owned());
    let mut application = Application { id, name, ..Application::default() };
    let (session, mut count, mut line, mut counted) = (support.session(), 0, 1, 0);
    let mut script = Script { support, session: &session, functions: BTreeSet::new(), verdicts: BTreeSet::new() };
    for statement in fulmen_parser::split_statements(text) {
        let start = statement.as_ptr().addr() - text.as_ptr().addr();
        (line, counted, count) = (line + text[counted..start].matches('\n').count(), start, count + 1);
        match session.parse(statement, &Arguments::default()) {
            Ok(statement) => script.statement(&statement),
            Err(error) => script.refuse(&error),
        }
        let verdicts = std::mem::take(&mut script.verdicts);
        if let Some(Verdict::Unsupported(what)) = verdicts.first() {
            application.notes.push(format!("the statement at line {line} cannot run: {what}"));
        }
        let part = Part { work: 1.0, cpu_millis: 0.0, operators: verdicts.iter().cloned().collect() };
        application.add_query(&verdicts, &[part]);
    }
    Ok(Application { statements: Some(count), ..application })
}

struct Script<'a> {
    support: &'a Support,
    /// Has the script's settings, for `${name}`.
    session: &'a Session,
    /// Those that the script has defined, in lower case.
    functions: BTreeSet<String>,
    /// Of the current statement.
    verdicts: BTreeSet<Verdict>,
}

impl Script<'_> {
    fn refuse(&mut self, error: &Error) {
        let what = error.message().strip_prefix("Fulmen does not support ").filter(|_| is_missing(error));
        let what = what.map_or(&*error.condition().name, |what| what.trim_end_matches('.'));
        self.verdicts.insert(Verdict::Unsupported(what.to_owned()));
    }

    fn operator(&mut self, operator: Operator, name: &str) {
        self.verdicts.insert(self.support.operator(operator, name));
    }

    fn files(&mut self, format: Option<&String>, location: Option<&String>, options: &Properties) {
        self.verdicts.extend(format.map(|format| self.support.format(format)));
        self.verdicts.extend(location.or(options.get("path")).map(|location| self.support.location(location)));
    }

    #[recursive::recursive]
    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Query(query) | Statement::Routine(RoutineStatement::Assign { query, .. }) => {
                self.relation(query)
            }
            Statement::Routine(RoutineStatement::Declare { default, .. }) => self.expressions(default),
            Statement::Routine(RoutineStatement::CreateFunction { name, function, .. }) => {
                match &function.body {
                    FunctionBody::Scalar { value, .. } => self.expression(value),
                    FunctionBody::Table { query, .. } => self.relation(query),
                }
                self.functions.extend(name.last().map(|name| name.to_lowercase()));
            }
            Statement::CreateTable(table) => {
                self.files(table.clauses.provider.as_ref(), table.clauses.location.as_ref(), &table.clauses.options);
                if let TableContents::Query(query) = &table.contents {
                    self.operator(Operator::Write, "Write");
                    self.relation(query);
                }
            }
            Statement::CreateView(view) | Statement::Cache(CacheStatement::Cache { view: Some(view), .. }) => {
                self.relation(&view.query.relation);
            }
            Statement::CreateFileView { format, options, .. } => self.files(Some(format), None, options),
            Statement::Alter { action, .. } => match &**action {
                AlterTable::SetQuery(query) => self.relation(&query.relation),
                AlterTable::Unsupported(what) => drop(self.verdicts.insert(Verdict::Unsupported((*what).to_owned()))),
                _ => {}
            },
            Statement::Insert(inserts) => {
                self.operator(Operator::Write, "Write");
                for insert in inserts {
                    if let InsertTarget::Directory { location, format, options } = &insert.target {
                        self.files(Some(format), Some(location), options);
                    }
                    self.relation(&insert.query);
                }
            }
            Statement::RowOperation { operation, .. } => {
                self.verdicts.insert(Verdict::Unsupported((*operation).to_owned()));
            }
            Statement::Set { key, value } => {
                let set = self.session.set(key.strip_prefix("hivevar:").unwrap_or(key), value);
                set.unwrap_or_else(|error| self.refuse(&error));
            }
            Statement::Explain { statement, .. } => self.statement(statement),
            _ => {}
        }
    }

    #[recursive::recursive]
    fn relation(&mut self, relation: &Relation) {
        self.operator(Operator::Project, "Project");
        let (inputs, expressions): (Vec<&Relation>, Vec<&Expr>) = match &relation.kind {
            RelationKind::Table(name) => return self.table(name),
            RelationKind::TableOptions(table) => return self.table(&table.name),
            RelationKind::Values(rows) => (Vec::new(), rows.iter().flatten().collect()),
            RelationKind::TableFunction { name, args } => {
                if !self.is_defined(name) {
                    self.verdicts.insert(self.support.table_function(name));
                }
                (Vec::new(), args.iter().collect())
            }
            RelationKind::Unnest { arrays, .. } => (Vec::new(), arrays.iter().collect()),
            RelationKind::LateralView(view) => (vec![&view.input], vec![&view.generator]),
            RelationKind::Select(select) => {
                select.grouping.iter().flat_map(|grouping| &grouping.elements).for_each(|keys| self.grouping(keys));
                (vec![&select.input], select.items.iter().chain(&select.having).chain(&select.qualify).collect())
            }
            RelationKind::Filter { input, condition } => (vec![input], vec![condition]),
            RelationKind::Join(join) => match &join.condition {
                JoinCondition::On(condition) => (vec![&join.left, &join.right], vec![condition]),
                _ => (vec![&join.left, &join.right], Vec::new()),
            },
            RelationKind::Nearest(join) => (vec![&join.left, &join.right], vec![&join.ranking]),
            RelationKind::SetOperation { inputs, .. } => (inputs.iter().collect(), Vec::new()),
            RelationKind::Sort { input, order } => (vec![input], order.iter().map(|key| &key.expr).collect()),
            RelationKind::Transform { input, transformation } => match &**transformation {
                Transformation::Repartition { keys, .. } => (vec![input], keys.iter().collect()),
                Transformation::SortWithinPartitions(order) => {
                    (vec![input], order.iter().map(|key| &key.expr).collect())
                }
                _ => (vec![input], Vec::new()),
            },
            RelationKind::Limit { input, .. }
            | RelationKind::LimitAll(input)
            | RelationKind::Offset { input, .. }
            | RelationKind::Distinct { input, .. }
            | RelationKind::Alias { input, .. }
            | RelationKind::ToDf { input, .. }
            | RelationKind::WithColumns { input, .. }
            | RelationKind::Rename { input, .. }
            | RelationKind::Drop { input, .. }
            | RelationKind::Identity(input) => (vec![input], Vec::new()),
            RelationKind::Pipe(pipe) => match &pipe.operator {
                PipeOperator::Extend(items) => (vec![&pipe.input], items.iter().collect()),
                PipeOperator::Set { value, .. } => (vec![&pipe.input], vec![value]),
                PipeOperator::Aggregate { aggregates, keys } => {
                    (vec![&pipe.input], aggregates.iter().chain(keys).collect())
                }
                PipeOperator::Seal | PipeOperator::Drop(_) => (vec![&pipe.input], Vec::new()),
            },
            RelationKind::Pivot(pivot) => (vec![&pivot.input], pivot.aggregates.iter().collect()),
            RelationKind::Unpivot(unpivot) => (vec![&unpivot.input], Vec::new()),
            RelationKind::With { ctes, body } => {
                if ctes.iter().any(|cte| cte.recursive) {
                    self.operator(Operator::Recursion, "WITH RECURSIVE");
                }
                (ctes.iter().map(|cte| &cte.query).chain([&**body]).collect(), Vec::new())
            }
            RelationKind::OneRow
            | RelationKind::Read(_)
            | RelationKind::Analyzed(_)
            | RelationKind::Range { .. }
            | RelationKind::Python(_) => return,
        };
        inputs.into_iter().for_each(|input| self.relation(input));
        self.expressions(expressions);
    }

    /// ``format.`path` `` differs from `database.table` by its slash or dot.
    fn table(&mut self, name: &[String]) {
        if let [format, path] = name
            && path.contains(['/', '.'])
        {
            self.files(Some(format), Some(path), &Properties::new());
        }
    }

    #[recursive::recursive]
    fn grouping(&mut self, element: &GroupingElement) {
        match element {
            GroupingElement::Key(key) => self.expression(key),
            GroupingElement::Rollup(sets) | GroupingElement::Cube(sets) => self.expressions(sets.iter().flatten()),
            GroupingElement::Sets(members) => members.iter().for_each(|member| self.grouping(member)),
            GroupingElement::Set(keys) => self.expressions(keys),
        }
    }

    fn expressions<'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expr>) {
        expressions.into_iter().for_each(|expression| self.expression(expression));
    }

    #[recursive::recursive]
    fn expression(&mut self, expression: &Expr) {
        match &expression.kind {
            // The other calls are operators.
            ExprKind::Call(call) if call.name.starts_with(char::is_alphabetic) && !self.is_defined(&call.name) => {
                self.verdicts.insert(self.support.function(&call.name));
            }
            ExprKind::Window { function, .. } => {
                if let ExprKind::Call(call) = &function.kind {
                    self.verdicts.insert(self.support.window_function(&call.name));
                }
            }
            ExprKind::Subquery { query, .. } => self.relation(query),
            ExprKind::Table(argument) => self.relation(&argument.query),
            _ => {}
        }
        self.expressions(expression.children());
    }

    fn is_defined(&self, function: &str) -> bool {
        self.functions.contains(&function.rsplit('.').next().unwrap_or(function).to_lowercase())
    }
}
