//! `ANALYZE TABLE`.

use fulmen_analyzer::embed_plan;
use fulmen_ast::{self as ast, AnalyzeScope, ExprKind, Grouping, GroupingElement, Literal, PartitionSpec};
use fulmen_catalog::{Change, ColumnStatistics, ObjectName, Partition, Statistics};
use fulmen_common::{DataType, Field, Result};
use fulmen_plan::arrow_types::to_arrow;

use crate::catalog::{Context, FileTable};
use crate::errors::{self, quoted};
use crate::text::{self, Cells};

const MEASURES: usize = 6;

impl Context<'_> {
    pub(super) fn analyze_tables(&self, database: Option<&[String]>, scope: &AnalyzeScope) -> Result<()> {
        let (database, snapshot) = (self.existing_database(database)?, self.snapshot()?);
        let mut tables = snapshot.tables(&database).filter(|(_, table)| table.files().is_some());
        tables.try_for_each(|(name, table)| {
            let name = ObjectName { database: database.clone(), name: name.into() };
            self.measure_table(&FileTable::new(name, table.clone())?, scope)
        })
    }

    pub(super) fn analyze_table(&self, name: &[String], spec: &PartitionSpec, scope: &AnalyzeScope) -> Result<()> {
        if self.find(name)?.is_view() {
            return Err(errors::ANALYZE_VIEW.error(format!("{} is a view, which has no statistics.", quoted(name))));
        }
        let table = self.file_table(name, "ANALYZE TABLE")?;
        match scope {
            AnalyzeScope::Size | AnalyzeScope::Rows if !spec.is_empty() => self.measure_partitions(&table, spec, scope),
            _ => self.measure_table(&table, scope),
        }
    }

    /// The rows of an aggregation of the table, cast to strings. They start with the keys.
    fn aggregated(&self, table: &FileTable, keys: &[String], measures: Vec<ast::Expr>) -> Result<Vec<Cells>> {
        let keys: Vec<_> = keys.iter().map(ast::Expr::column).collect();
        let as_text =
            |expr: ast::Expr| ExprKind::Cast { input: expr.into(), to: DataType::String, or_null: false }.into();
        let items = keys.iter().cloned().chain(measures).map(as_text).collect();
        let grouping =
            Grouping { elements: keys.into_iter().map(GroupingElement::Key).collect(), ..Grouping::default() };
        let query = self.query(self.plan(&embed_plan(self.names().table_plan(table)?).aggregate(grouping, items))?);
        let fields = query.fields();
        let batches = query.collect(&self.cancel)?;
        Ok(batches.iter().map(|batch| text::rows(batch, &fields, &self.settings)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn measure_table(&self, table: &FileTable, scope: &AnalyzeScope) -> Result<()> {
        let find = |name: &String| match self.position(&table.fields, name) {
            Some(position) => Ok(&table.fields[position]),
            None => Err(errors::COLUMN_NOT_FOUND.error(format!("{} has no column `{name}`.", table.name))),
        };
        let columns = match scope {
            AnalyzeScope::Columns(names) if names.is_empty() => table.fields.iter().collect(),
            AnalyzeScope::Columns(names) => names.iter().map(find).collect::<Result<_>>()?,
            _ => Vec::new(),
        };
        let mut measured = Statistics {
            bytes: self.names().open(table)?.files.iter().map(|file| file.size).sum(),
            ..Statistics::default()
        };
        if !matches!(scope, AnalyzeScope::Size) {
            let measures = columns.iter().map(|field| column_measures(field)).collect::<Result<Vec<_>>>()?;
            let row = self
                .aggregated(table, &[], [row_count()].into_iter().chain(measures.into_iter().flatten()).collect())?
                .concat();
            measured.rows = row.first().and_then(|count| count.as_ref()?.parse().ok());
            for (field, cells) in columns.iter().zip(row.get(1..).unwrap_or_default().as_chunks::<MEASURES>().0) {
                let [min, max, nulls, distinct, average_length, max_length] = cells.clone();
                let statistics = ColumnStatistics { min, max, nulls, distinct, average_length, max_length };
                measured.columns.insert(field.name.to_string(), statistics);
            }
        }
        self.commit(|snapshot| {
            let change = table.edited(snapshot, |files| {
                let mut kept = files.statistics.take().filter(|old| old.bytes == measured.bytes).unwrap_or_default();
                kept.columns.extend(measured.columns.clone());
                files.statistics =
                    Some(Statistics { bytes: measured.bytes, rows: measured.rows.or(kept.rows), ..kept });
            });
            Ok(change?.into_iter().collect())
        })
        .map(drop)
    }

    fn measure_partitions(&self, table: &FileTable, spec: &PartitionSpec, scope: &AnalyzeScope) -> Result<()> {
        let selection = self.selection(&table.fields, &table.files.partition_by, spec)?;
        if !selection.is_prefix() {
            return Err(errors::INVALID_PARTITION_SPEC.error("Only the first partition columns can have values."));
        }
        let counts_rows = matches!(scope, AnalyzeScope::Rows);
        let counted = if counts_rows {
            self.aggregated(table, &table.files.partition_by, vec![row_count()])?
        } else {
            Vec::new()
        };
        let counts: std::collections::HashMap<_, _> = counted
            .into_iter()
            .map(|mut row| (row.pop().flatten().and_then(|count| count.parse().ok()), row))
            .map(|(count, key)| (key, count))
            .collect();
        let (store, mut measured) = (self.store(&table.files.options), Vec::new());
        for (values, partition) in
            self.snapshot()?.partitions(&table.name).iter().filter(|(values, _)| selection.matches(values))
        {
            let files = store.list(&table.partition_location(values, partition))?;
            let data =
                files.iter().filter(|file| !fulmen_storage::store::file_name(&file.path).starts_with(['.', '_']));
            let rows = counts_rows.then(|| counts.get(values).copied().flatten().unwrap_or(0));
            measured.push((
                values.clone(),
                Statistics { bytes: data.map(|file| file.size).sum(), rows, ..Statistics::default() },
            ));
        }
        if measured.is_empty() && !selection.prefix().is_empty() {
            return Err(table.no_partition(&selection.prefix()));
        }
        self.commit(|snapshot| {
            let existing = table.entry_in(snapshot).map(|_| snapshot.partitions(&table.name))?;
            let updated = |(values, statistics): &(Vec<_>, Statistics)| {
                Some((
                    values.clone(),
                    Partition { statistics: Some(statistics.clone()), ..existing.get(values)?.clone() },
                ))
            };
            Ok(vec![Change::PutPartitions(table.name.clone(), measured.iter().filter_map(updated).collect())])
        })
        .map(drop)
    }
}

fn row_count() -> ast::Expr {
    ast::Expr::call("count", vec![Literal::Int(1).into()])
}

/// In the order of the fields of `ColumnStatistics`.
fn column_measures(field: &Field) -> Result<[ast::Expr; MEASURES]> {
    let (data_type, column) = (&field.data_type, ast::Expr::column(&*field.name));
    let of = |function: &str, argument: &ast::Expr| ast::Expr::call(function, vec![argument.clone()]);
    let nulls = ast::Expr::call("-", vec![row_count(), of("count", &column)]);
    let distinct =
        ast::Call { name: "count".into(), args: vec![column.clone()], distinct: true, ..ast::Call::default() };
    let distinct = ExprKind::Call(distinct).into();
    if data_type.is_string() || *data_type == DataType::Binary {
        let length = of("length", &column);
        return Ok([
            Literal::Null.into(),
            Literal::Null.into(),
            nulls,
            distinct,
            of("ceil", &of("avg", &length)),
            of("max", &length),
        ]);
    }
    let width = match *data_type {
        DataType::Boolean => Some(1),
        DataType::Decimal(..=18, _) => Some(8),
        _ => to_arrow(data_type).primitive_width(),
    };
    let width = width.ok_or_else(|| {
        errors::ANALYZE_COLUMN_TYPE.error(format!("`{}`, a {}, has no statistics.", field.name, data_type.sql()))
    })?;
    let width = || Literal::Int(width as i32).into();
    Ok([of("min", &column), of("max", &column), nulls, distinct, width(), width()])
}
