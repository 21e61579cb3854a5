//! Python table functions, and their table arguments.

use std::sync::Arc;

use fulmen_ast::{self as ast, ExprKind};
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType, Result};
use fulmen_functions::fold;
use fulmen_plan::partitions::partition_id;
use fulmen_plan::python::{PythonArgument, PythonCall, PythonFunction};
use fulmen_plan::{Column, Expr, Operation, Plan};

use super::{TableAnalysis, check_key, keyword, result_columns};
use crate::analyzer::{Analyzer, Environment};
use crate::expressions::{Binder, Clause, check_keywords, sort_key};
use crate::scope::{Bound, Scope};

const MANY_TABLES: Condition = Condition::new("TABLE_VALUED_FUNCTION_TOO_MANY_TABLE_ARGUMENTS", "54023", Analysis);
const PARTITIONED_TWICE: Condition =
    Condition::new("TABLE_VALUED_FUNCTION_REQUIRED_METADATA_INCOMPATIBLE_WITH_CALL", "22023", Analysis);

impl Analyzer<'_> {
    pub fn registered_python_table(&self, name: &str) -> Option<Arc<PythonFunction>> {
        self.catalog.python()?.registered(name, true)
    }

    pub fn python_table(
        &self,
        function: Arc<PythonFunction>,
        arguments: &[ast::Expr],
        environment: Environment<'_>,
    ) -> Result<Bound> {
        check_keywords(&function.name, arguments)?;
        let arguments: Vec<_> = arguments.iter().map(keyword).collect();
        let mut tables = arguments.iter().enumerate().filter_map(|(position, (_, value))| match &value.kind {
            ExprKind::Table(table) => Some((position, table)),
            _ => None,
        });
        let (table, None) = (tables.next(), tables.next()) else {
            return Err(MANY_TABLES.error("A table function takes one table argument at most."));
        };
        let input = table.map(|(_, table)| self.relation(&table.query, environment)).transpose()?;
        let Bound { plan, scope } = input.unwrap_or_else(|| Plan::one_row().into());
        let no_columns = Scope::default();
        let (outside, inside) =
            [&no_columns, &scope].map(|scope| Binder::new(self, environment, scope, Clause::Other)).into();
        let row = |items: Vec<ast::Expr>| inside.bind(&ast::Expr::call("struct", items));
        let bind = |(keyword, value): &(Option<String>, &ast::Expr)| match (&value.kind, keyword.clone()) {
            (ExprKind::Table(_), keyword) => Ok((PythonArgument::Row(keyword), row(vec![ast::Expr::star()])?)),
            (_, keyword) => {
                Ok((keyword.map_or(PythonArgument::Positional, PythonArgument::Named), outside.bind(value)?))
            }
        };
        let (roles, mut args): (Vec<_>, Vec<_>) = arguments.iter().map(bind).collect::<Result<_>>()?;
        let mut call = PythonCall::new(function, self.python_environment()?, roles);
        let analysis = match call.function.result {
            Some(_) => TableAnalysis::default(),
            None => self.python_host()?.analyze(&call, &args.iter().map(described).collect::<Result<Vec<_>>>()?)?,
        };
        let columns = match call.function.result {
            Some(_) => result_columns(&call.function)?,
            None => analysis.fields.iter().map(Column::of).collect(),
        };
        call.analysis = analysis.pickled.clone();
        if let Some((position, table)) = table {
            if !analysis.select.is_empty() {
                args[position] = row(analysis.select.clone())?;
            }
            args = arranged(&mut call, args, table, &analysis, &inside)?;
        }
        let plan = self.attach(plan, args.iter_mut().collect())?;
        Ok(Bound { plan: plan.apply(Operation::Python(call), args, columns.clone()), scope: Scope::of(columns) })
    }
}

fn described(arg: &Expr) -> Result<(DataType, Option<fulmen_plan::Value>)> {
    Ok((arg.data_type.clone(), fold(arg)?))
}

/// Groups and orders the table's rows as the call or the function asks, and gives the operator's arguments.
fn arranged(
    call: &mut PythonCall,
    args: Vec<Expr>,
    table: &ast::TableArgument,
    analysis: &TableAnalysis,
    binder: &Binder,
) -> Result<Vec<Expr>> {
    let by_call = table.single_partition || !table.partition_by.is_empty();
    let (keys, order) = match (by_call, analysis.single_partition || !analysis.partition_by.is_empty()) {
        (true, true) => {
            return Err(PARTITIONED_TWICE.error("The function partitions its table itself, so the call may not."));
        }
        (true, false) => (&table.partition_by, &table.order_by),
        (false, true) => (&analysis.partition_by, &analysis.order_by),
        (false, false) => {
            call.arguments.push(PythonArgument::Partition);
            return Ok(args.into_iter().chain([partition_id()]).collect());
        }
    };
    let keys = keys.iter().map(|key| binder.bind(key)).collect::<Result<Vec<_>>>()?;
    let order = order.iter().map(|key| sort_key(binder.bind(&key.expr)?, key)).collect::<Result<Vec<_>>>()?;
    keys.iter().chain(order.iter().map(|key| &key.expr)).try_for_each(check_key)?;
    call.group_keys = Some(keys.len());
    call.order = order.iter().map(|key| (key.descending, key.nulls_first)).collect();
    Ok(keys.into_iter().chain(order.into_iter().map(|key| key.expr)).chain(args).collect())
}
