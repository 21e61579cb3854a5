mod listing;
mod pruning;
mod reading;
mod round_trips;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use datafusion::logical_expr::AggregateUDF;
use fulmen_common::{DataType, Error, Field, Result, Settings};
use fulmen_plan::kernels::text::value_sql;
use fulmen_plan::scalar::value_at;
use fulmen_plan::{Column, Expr, Function, FunctionLibrary, ScalarKernel, Scan, ScanColumn, Table};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use crate::scan::FileScan;
use crate::{TableSource, open_table};

#[derive(Debug)]
struct NoFunctions;

impl FunctionLibrary for NoFunctions {
    fn scalar(&self, function: &Function, _: &[Expr], _: &DataType) -> Result<Arc<dyn ScalarKernel>> {
        Err(Error::unsupported(&function.name))
    }

    fn aggregate(&self, function: &Function, _: &[Expr], _: &DataType) -> Result<Arc<AggregateUDF>> {
        Err(Error::unsupported(&function.name))
    }
}

fn write_with(path: &Path, columns: Vec<(&str, ArrayRef)>, properties: WriterProperties) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(fs::File::create(path).unwrap(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}

fn write(path: &Path, columns: Vec<(&str, ArrayRef)>) {
    write_with(path, columns, WriterProperties::default());
}

fn ints(values: &[i32]) -> ArrayRef {
    Arc::new(Int32Array::from(values.to_vec()))
}

fn open_with(path: &Path, options: &[(&str, &str)], schema: Option<Vec<Field>>) -> Result<Table> {
    let options = options.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    let source = TableSource { format: "parquet".into(), paths: vec![path.display().to_string()], options, schema };
    open_table(&source, &Settings::default(), &NoFunctions)
}

fn open(path: &Path) -> Result<Table> {
    open_with(path, &[], None)
}

fn schema(table: &Table) -> String {
    DataType::Struct(table.fields.clone().into()).to_string()
}

fn scan(table: &Table) -> Scan {
    let column = |(index, field): (usize, &Field)| ScanColumn {
        column: Column::new(field.name.clone(), field.data_type.clone(), true),
        field: index,
    };
    let columns = table.fields.iter().enumerate().map(column).collect();
    Scan { table: Arc::new(table.clone()), columns, filters: Vec::new(), runtime_filters: Vec::new() }
}

/// Each row as SQL literals.
fn read(table: &Table) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    let files = FileScan::new(&scan(table), &Settings::default(), &NoFunctions)?;
    for piece in 0..files.pieces().len() {
        for batch in files.read(piece)? {
            let batch = batch?;
            let cell = |row, array: &ArrayRef, field: &Field| {
                value_sql(&value_at(array, row, &field.data_type).unwrap(), &field.data_type, "UTC")
            };
            let row = |row| {
                batch
                    .columns()
                    .iter()
                    .zip(&table.fields)
                    .map(|(array, field)| cell(row, array, field))
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            rows.extend((0..batch.num_rows()).map(row));
        }
    }
    Ok(rows)
}

fn condition<T>(result: Result<T>) -> String {
    result.err().expect("an error").condition().name.to_string()
}
