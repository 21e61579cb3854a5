//! The general reader, which handles every type and encoding.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field as ArrowField, Schema, SchemaRef};
use fulmen_common::{Field, Result};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::nested::struct_field;
use fulmen_plan::{ROW_INDEX, Table, absent, nested};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};

use super::RowGroupRef;
use super::convert::Converter;
use crate::decode;
use crate::format::{BATCH_ROWS, Batches, InputFile};

/// Reads the table's data `fields` as their `to_arrow` types, in full batches.
pub fn read_row_group(table: &Table, group: &RowGroupRef, input: &InputFile, fields: &[usize]) -> Result<Batches> {
    let (footer, file) = (&group.footer, input.file().clone());
    let converter = Converter { file, calendars: group.calendars, case_sensitive: table.case_sensitive };
    let source = |&index: &usize| {
        let field = &table.fields[index];
        let (column, depth) = (nested::column(field), nested::path(field).len() - 1);
        Ok(match converter.find(footer.decoded.schema().fields(), &column)? {
            Some(position) => Source::Stored { position, column, depth },
            None if &*field.name == ROW_INDEX => Source::RowIndex,
            None => Source::Missing(absent::array(field, group.rows.min(BATCH_ROWS))?),
        })
    };
    let sources: Vec<_> = fields.iter().map(source).collect::<Result<_>>()?;

    let mut positions: Vec<_> = sources.iter().filter_map(Source::position).collect();
    positions.sort_unstable();
    positions.dedup();
    let decoder = match positions.is_empty() {
        true => None,
        false => {
            let leaves = group.leaves(table, fields);
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(input.clone(), footer.decoded.clone())
                .with_projection(ProjectionMask::leaves(footer.metadata.file_metadata().schema_descr(), leaves))
                .with_row_groups(vec![group.index])
                .with_batch_size(BATCH_ROWS);
            Some(decode(input, || builder.build())?)
        }
    };

    let output =
        |&index: &usize| ArrowField::new(&*table.fields[index].name, to_arrow(&table.fields[index].data_type), true);
    let schema = Arc::new(Schema::new(fields.iter().map(output).collect::<Vec<_>>()));
    let earlier = if sources.iter().any(|source| matches!(source, Source::RowIndex)) { group.index } else { 0 };
    let next_row = footer.metadata.row_groups()[..earlier].iter().map(|earlier| earlier.num_rows()).sum();
    let (input, remaining) = (input.clone(), group.rows);
    Ok(Box::new(RowGroupReader { input, decoder, positions, sources, converter, schema, next_row, remaining }))
}

enum Source {
    /// A top-level column of the file.
    Stored {
        position: usize,
        column: Field,
        /// How many structs lie around the field that is wanted.
        depth: usize,
    },
    /// As long as the longest batch.
    Missing(ArrayRef),
    RowIndex,
}

impl Source {
    fn position(&self) -> Option<usize> {
        if let Self::Stored { position, .. } = self { Some(*position) } else { None }
    }
}

struct RowGroupReader {
    input: InputFile,
    decoder: Option<ParquetRecordBatchReader>,
    /// The file's columns that the decoder gives, in order.
    positions: Vec<usize>,
    sources: Vec<Source>,
    converter: Converter,
    schema: SchemaRef,
    /// Within the file, if row indices are read.
    next_row: i64,
    remaining: usize,
}

impl RowGroupReader {
    fn read(&mut self, rows: usize) -> Result<RecordBatch> {
        let decoded = match &mut self.decoder {
            Some(decoder) => {
                let batch =
                    decode(&self.input, || decoder.next().transpose())?.filter(|batch| batch.num_rows() == rows);
                let disagreement = || self.input.error("its pages and its footer disagree on the number of rows");
                batch.ok_or_else(disagreement)?.into_parts().1
            }
            None => Vec::new(),
        };
        let indices = self.next_row..self.next_row + rows as i64;
        self.next_row = indices.end;
        let column = |source: &Source| match source {
            Source::Stored { position, column, depth } => {
                let array = &decoded[self.positions.partition_point(|other| other < position)];
                let whole = self.converter.convert(array, &column.data_type, &column.name)?;
                (0..*depth).try_fold(whole, |outer, _| struct_field(&outer, 0))
            }
            Source::Missing(array) => Ok(array.slice(0, rows)),
            Source::RowIndex => Ok(Arc::new(Int64Array::from_iter_values(indices.clone())) as ArrayRef),
        };
        let columns = self.sources.iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map_err(|cause| self.input.error(cause))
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
