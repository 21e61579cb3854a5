//! `binaryFile`: a row for each file, with its bytes.

use std::ops::Range;

use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::{Value, scalar};
use fulmen_records::Rows;

use crate::format::{Batches, Format, InputFile, Options, Reader, Writer};
use crate::text::to_batches;

const MAX_LENGTH_SETTING: &str = "spark.sql.sources.binaryFile.maxLength";
const COLUMNS: [(&str, DataType); 4] = [
    ("path", DataType::String),
    ("modificationTime", DataType::Timestamp),
    ("length", DataType::Long),
    ("content", DataType::Binary),
];

pub struct BinaryFile;

impl Format for BinaryFile {
    fn infer_schema(&self, _: &[InputFile], _: &Options) -> Result<Vec<Field>> {
        Ok(COLUMNS.map(|(name, data_type)| Field::new(name, data_type, true)).into())
    }

    fn supports(&self, _: &DataType) -> bool {
        true
    }

    fn reader(&self, fields: &[Field], wanted: &[usize], options: &Options) -> Result<Box<dyn Reader>> {
        let column = |&index: &usize| {
            let Field { name, data_type, .. } = &fields[index];
            let place = COLUMNS.iter().position(|column| column.0 == &**name && column.1 == *data_type);
            place.ok_or_else(|| {
                Error::unsupported(format_args!("the column {name} {} in binary files", data_type.sql()))
            })
        };
        let max_length = options.number("", MAX_LENGTH_SETTING)?.unwrap_or(i32::MAX).max(0) as u64;
        Ok(Box::new(BinaryReader { columns: wanted.iter().map(column).collect::<Result<_>>()?, max_length }))
    }

    fn writer(&self, _: &[Field], _: &Options) -> Result<Box<dyn Writer>> {
        Err(Error::unsupported("writing binary files, and neither does Spark"))
    }
}

struct BinaryReader {
    /// Places in `COLUMNS`.
    columns: Vec<usize>,
    max_length: u64,
}

impl Reader for BinaryReader {
    fn is_splittable(&self, _: &InputFile) -> bool {
        false
    }

    fn read(&self, input: &InputFile, _: Range<u64>) -> Result<Batches> {
        let file = input.file();
        let column = |&place: &usize| {
            let value = match COLUMNS[place].0 {
                "path" => Value::String(input.url().into()),
                "modificationTime" => Value::Integer(file.modified_micros()),
                "length" => Value::Integer(file.size as i64),
                _ if file.size > self.max_length => {
                    return Err(input.error(format_args!("it is longer than \"{MAX_LENGTH_SETTING}\" allows")));
                }
                _ => Value::Binary((*input.read_range(0..file.size)?).into()),
            };
            scalar::to_array(&[value], &COLUMNS[place].1)
        };
        let columns = self.columns.iter().map(column).collect::<Result<_>>();
        Ok(Box::new(to_batches(columns.map(|columns| Rows { columns, count: 1 })).into_iter()))
    }
}
