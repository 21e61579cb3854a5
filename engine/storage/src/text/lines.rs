//! Plain text: a row for each line, or for each file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray};
use fulmen_common::{Condition, DataType, ErrorKind, Field, Result};
use fulmen_records::{Charset, LineEnd, Rows};

use super::{Reading, not_utf8, read_whole, record_options, to_batches};
use crate::format::{Batches, Format, InputFile, Options, Reader, RowEncoder, Writer, row_writer};

const NOT_ONE_COLUMN: Condition = Condition::new("UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE", "0A000", ErrorKind::Analysis);

pub struct Text;

fn check_width(fields: &[Field]) -> Result<()> {
    let message = || format!("A text file has one column, not {}. Join them first, with `concat_ws`.", fields.len());
    if fields.len() == 1 { Ok(()) } else { Err(NOT_ONE_COLUMN.error(message())) }
}

impl Format for Text {
    fn infer_schema(&self, _: &[InputFile], _: &Options) -> Result<Vec<Field>> {
        Ok(vec![Field::new("value", DataType::String, true)])
    }

    fn supports(&self, data_type: &DataType) -> bool {
        data_type.is_string()
    }

    fn reader(&self, fields: &[Field], wanted: &[usize], options: &Options) -> Result<Box<dyn Reader>> {
        check_width(fields)?;
        let reading = Reading::new(fields, wanted, options)?;
        // In Spark, the option `encoding` does not apply to these lines.
        let reading = Reading {
            is_multi_line: reading.options.flag("wholetext", false)?,
            charset: None,
            is_undecoded: true,
            ..reading
        };
        Ok(Box::new(TextReader(reading)))
    }

    fn writer(&self, fields: &[Field], options: &Options) -> Result<Box<dyn Writer>> {
        check_width(fields)?;
        row_writer(Encoder(LineEnd::of(&record_options(options))?), ".txt", options)
    }
}

struct TextReader(Reading);

fn rows<'a>(lines: impl Iterator<Item = &'a str>, is_wanted: bool) -> Rows {
    if !is_wanted {
        return Rows { columns: Vec::new(), count: lines.count() };
    }
    let column: ArrayRef = Arc::new(StringViewArray::from_iter_values(lines));
    Rows { count: column.len(), columns: vec![column] }
}

impl Reader for TextReader {
    fn is_splittable(&self, file: &InputFile) -> bool {
        self.0.is_splittable(file)
    }

    fn read(&self, file: &InputFile, range: Range<u64>) -> Result<Batches> {
        let (line_end, is_wanted) = (self.0.line_end.clone(), !self.0.wanted.is_empty());
        if self.0.is_multi_line {
            let bytes = read_whole(file)?;
            let whole = rows([str::from_utf8(&bytes).map_err(|_| not_utf8(file))?].into_iter(), is_wanted);
            return Ok(Box::new(to_batches(Ok(whole)).into_iter()));
        }
        self.0.batches(file, range, move |text, _| Ok((rows(line_end.split(text), is_wanted), text.len())))
    }
}

struct Encoder(LineEnd);

impl RowEncoder for Encoder {
    fn charset(&self) -> Charset {
        Charset::Utf8
    }

    fn encode(&self, batch: &RecordBatch, out: &mut String) -> Result<()> {
        for line in batch.column(0).as_string_view() {
            out.extend([line.unwrap_or_default(), self.0.text()]);
        }
        Ok(())
    }
}
