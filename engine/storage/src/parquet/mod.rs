//! Parquet: footers, Spark's type mapping, pruning, the general reader and the writer.

mod calendar;
mod convert;
mod footer;
mod int96;
mod layout;
mod prune;
mod reader;
mod schema;
mod statistics;
pub mod thrift;
mod variant;
mod writer;

use fulmen_common::{DataType, Error, Field, Result, Spatial};
use fulmen_plan::FileFormat;

pub(crate) use self::calendar::SPARK_VERSION;
pub use self::footer::{Footer, footer, footers};
pub use self::prune::RowGroupRef;
pub(crate) use self::prune::row_groups;
pub use self::reader::read_row_group;
pub use self::statistics::{ColumnStatistics, compare_values};
pub use crate::format::BATCH_ROWS;
use crate::format::{Format, InputFile, Options, Reader, Writer};
use crate::types::stated_fields;

pub(crate) struct Parquet;

impl Format for Parquet {
    fn infer_schema(&self, files: &[InputFile], options: &Options) -> Result<Vec<Field>> {
        let merge = options.flag("mergeSchema", "spark.sql.parquet.mergeSchema", false)?;
        stated_fields(FileFormat::Parquet, files, merge, options, |input| schema::file_fields(input, options))
    }

    fn supports(&self, data_type: &DataType) -> bool {
        !matches!(data_type, DataType::CalendarInterval | DataType::Spatial(Spatial { srid: None, .. }))
    }

    fn reader(&self, _: &[Field], _: &[usize], _: &Options) -> Result<Box<dyn Reader>> {
        Err(Error::internal("Parquet is read by row groups, not by ranges of bytes"))
    }

    fn writer(&self, fields: &[Field], options: &Options) -> Result<Box<dyn Writer>> {
        Ok(Box::new(writer::ParquetWriter::new(fields, options)?))
    }
}
