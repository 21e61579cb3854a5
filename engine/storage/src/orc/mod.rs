//! ORC. `orc-rust` decodes stripes; footers, Spark's types and calendar, and the writer are here.

mod codec;
mod convert;
mod lengths;
mod proto;
mod reader;
mod runs;
mod stripe;
mod types;
mod writer;

use fulmen_common::{DataType, Field, Result};
use fulmen_plan::FileFormat;

use crate::format::{Format, InputFile, Options, Reader, Writer};
use crate::types::stated_fields;

pub(crate) struct Orc;

impl Format for Orc {
    fn infer_schema(&self, files: &[InputFile], options: &Options) -> Result<Vec<Field>> {
        let merge = options.flag("mergeSchema", "spark.sql.orc.mergeSchema", false)?;
        stated_fields(FileFormat::Orc, files, merge, options, |input| reader::Tail::read(input)?.fields())
    }

    fn supports(&self, data_type: &DataType) -> bool {
        !matches!(data_type, DataType::Null | DataType::CalendarInterval | DataType::Variant | DataType::Spatial(_))
    }

    fn reader(&self, fields: &[Field], wanted: &[usize], options: &Options) -> Result<Box<dyn Reader>> {
        Ok(Box::new(reader::OrcReader::new(fields, wanted, options)))
    }

    fn writer(&self, fields: &[Field], options: &Options) -> Result<Box<dyn Writer>> {
        Ok(Box::new(writer::OrcWriter::new(fields, options)?))
    }
}
