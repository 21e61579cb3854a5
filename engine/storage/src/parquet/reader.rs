//! The general reader, which handles every type and encoding.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{Field as ArrowField, Schema, SchemaRef};
use fulmen_common::{Field, Result};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::scalar::to_array;
use fulmen_plan::{OrFulmen, Table};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};

use super::convert::Converter;
use super::{RowGroupRef, decode};
use crate::{open_file, read_error};

/// The rows in each batch of a row group but its last.
pub const BATCH_ROWS: usize = 8192;

/// Reads the table's `fields` as their `to_arrow` types. Columns that the file lacks are null.
pub fn read_row_group(
    table: &Table,
    group: &RowGroupRef,
    fields: &[usize],
) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + 'static + use<>> {
    let file = &table.files[group.file];
    let footer = &group.footer;
    let converter = Converter { file: file.clone(), calendars: footer.calendars, case_sensitive: table.case_sensitive };
    let stored = footer.decoded.schema().fields();
    let longest_batch = group.rows.min(BATCH_ROWS);
    let source = |&index: &usize| {
        let field = &table.fields[index];
        if let Some(partition) = index.checked_sub(table.data_fields) {
            let value = to_array(&file.partition_values[partition..=partition], &field.data_type)?;
            return take(&value, &UInt32Array::from_value(0, longest_batch), None).or_fulmen().map(Source::Constant);
        }
        Ok(match converter.find(stored, field)? {
            Some(position) => Source::Stored { position, field: field.clone() },
            None => Source::Constant(new_null_array(&to_arrow(&field.data_type), longest_batch)),
        })
    };
    let sources: Vec<_> = fields.iter().map(source).collect::<Result<_>>()?;

    let mut positions: Vec<_> = sources.iter().filter_map(Source::position).collect();
    positions.sort_unstable();
    positions.dedup();
    let decoder = match positions.is_empty() {
        true => None,
        false => {
            let descriptor = footer.metadata.file_metadata().schema_descr();
            let is_read = |&leaf: &usize| {
                let root = descriptor.get_column_root(leaf).name();
                positions.iter().any(|&position| stored[position].name() == root)
            };
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(open_file(file)?, footer.decoded.clone())
                .with_projection(ProjectionMask::leaves(descriptor, (0..descriptor.num_columns()).filter(is_read)))
                .with_row_groups(vec![group.index])
                .with_batch_size(BATCH_ROWS);
            Some(decode(file, || builder.build())?)
        }
    };

    let output =
        |&index: &usize| ArrowField::new(&*table.fields[index].name, to_arrow(&table.fields[index].data_type), true);
    let schema = Arc::new(Schema::new(fields.iter().map(output).collect::<Vec<_>>()));
    Ok(RowGroupReader { decoder, positions, sources, converter, schema, remaining: group.rows })
}

enum Source {
    /// A top-level column of the file.
    Stored { position: usize, field: Field },
    /// A partition value or null, repeated for the longest batch.
    Constant(ArrayRef),
}

impl Source {
    fn position(&self) -> Option<usize> {
        match self {
            Self::Stored { position, .. } => Some(*position),
            Self::Constant(_) => None,
        }
    }
}

struct RowGroupReader {
    decoder: Option<ParquetRecordBatchReader>,
    /// The file's columns that the decoder gives, in order.
    positions: Vec<usize>,
    sources: Vec<Source>,
    converter: Converter,
    schema: SchemaRef,
    remaining: usize,
}

impl RowGroupReader {
    fn read(&mut self, rows: usize) -> Result<RecordBatch> {
        let file = &self.converter.file;
        let decoded = match &mut self.decoder {
            Some(decoder) => {
                let batch = decode(file, || decoder.next().transpose())?.filter(|batch| batch.num_rows() == rows);
                batch
                    .ok_or_else(|| read_error(file, "its pages and its footer disagree on the number of rows"))?
                    .into_parts()
                    .1
            }
            None => Vec::new(),
        };
        let column = |source: &Source| match source {
            Source::Stored { position, field } => {
                let array = &decoded[self.positions.partition_point(|other| other < position)];
                self.converter.convert(array, &field.data_type, &field.name)
            }
            Source::Constant(array) => Ok(array.slice(0, rows)),
        };
        let columns = self.sources.iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map_err(|cause| read_error(file, cause))
    }
}

impl Iterator for RowGroupReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = Some(self.remaining.min(BATCH_ROWS)).filter(|&rows| rows > 0)?;
        let batch = self.read(rows);
        self.remaining = if batch.is_ok() { self.remaining - rows } else { 0 };
        Some(batch)
    }
}
