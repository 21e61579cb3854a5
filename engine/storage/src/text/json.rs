//! JSON files: a record a line, or one in each file.

use std::ops::Range;

use arrow::array::RecordBatch;
use fulmen_common::{DataType, Field, Result};
use fulmen_plan::FileFormat;
use fulmen_plan::kernels::cursor::Cursor;
use fulmen_records::json::{self, Inference, Parser, Source};
use fulmen_records::{Charset, LineEnd, RowParser};

use super::{Reading, as_struct, evident_schema, not_utf8, read_whole, record_options, to_batches, without_mark};
use crate::format::{Batches, Format, InputFile, Options, Reader, RowEncoder, Writer, row_writer};

pub struct Json;

fn with_document<R>(reading: &Reading, file: &InputFile, read: impl FnOnce(&str) -> Result<R>) -> Result<R> {
    let bytes = read_whole(file)?;
    let charset = reading.charset.unwrap_or(Charset::of_document(&bytes));
    if reading.is_undecoded && charset == Charset::Utf8 && str::from_utf8(&bytes).is_err() {
        return Err(not_utf8(file));
    }
    read(without_mark(&charset.decode(&bytes)))
}

impl Format for Json {
    fn infer_schema(&self, files: &[InputFile], options: &Options) -> Result<Vec<Field>> {
        let reading = Reading::new(&[], &[], options)?.decoding_on_request();
        if let Some(fields) = evident_schema(FileFormat::Json, files, &reading.options)? {
            return Ok(fields);
        }
        let mut inference = Inference::new(&reading.options)?;
        let parts = reading.infer_parts(files, options, |file, range| {
            let mut part = inference.clone();
            let mut push = |record: &str| {
                part.push(record).map_err(|error| error.with_context(format!("This is in {}.", file.url())))
            };
            if reading.is_multi_line {
                with_document(&reading, file, push)?;
            } else {
                let mut lines = reading.lines(file, range)?;
                let mut push_all =
                    |text: &str, _| Ok((reading.line_end.split(text).try_for_each(&mut push)?, text.len()));
                while lines.next(&mut push_all)?.is_some() {}
            }
            Ok(part)
        })?;
        parts.into_iter().for_each(|part| inference.merge(part));
        Ok(inference.fields())
    }

    fn supports(&self, data_type: &DataType) -> bool {
        !matches!(data_type, DataType::CalendarInterval | DataType::Spatial(_))
    }

    fn reader(&self, fields: &[Field], wanted: &[usize], options: &Options) -> Result<Box<dyn Reader>> {
        let reading = Reading::new(fields, wanted, options)?.decoding_on_request();
        Parser::of_fields(&reading.wanted, Source::File, &reading.options)?;
        Ok(Box::new(JsonReader(reading)))
    }

    fn writer(&self, fields: &[Field], options: &Options) -> Result<Box<dyn Writer>> {
        let record_options = record_options(options);
        let encoder = Encoder {
            writer: json::Writer::new(&record_options)?,
            charset: Charset::of(&record_options)?.unwrap_or(Charset::Utf8),
            line_end: LineEnd::of(&record_options)?,
            row_type: DataType::Struct(fields.into()),
        };
        row_writer(encoder, ".json", options)
    }
}

struct JsonReader(Reading);

impl Reader for JsonReader {
    fn is_splittable(&self, file: &InputFile) -> bool {
        self.0.is_splittable(file)
    }

    fn read(&self, file: &InputFile, range: Range<u64>) -> Result<Batches> {
        let (reading, line_end) = (&self.0, self.0.line_end.clone());
        reading.check_wanted()?;
        let mut parser = Parser::of_fields(&reading.wanted, Source::File, &reading.options)?;
        if reading.is_multi_line {
            with_document(reading, file, |text| parser.push(text).map_err(|error| reading.blame(file, error)))?;
            return Ok(Box::new(to_batches(parser.finish()).into_iter()));
        }
        let max_rows = reading.max_rows();
        reading.batches(file, range, move |text, _| {
            let mut lines = line_end.split(text);
            lines.by_ref().take(max_rows).try_for_each(|line| parser.push(line).map(drop))?;
            let used = lines.next().map_or(text.len(), |line| line.as_ptr().addr() - text.as_ptr().addr());
            Ok((parser.finish()?, used))
        })
    }
}

struct Encoder {
    writer: json::Writer,
    charset: Charset,
    line_end: LineEnd,
    row_type: DataType,
}

impl RowEncoder for Encoder {
    fn charset(&self) -> Charset {
        self.charset
    }

    fn header(&self) -> Vec<u8> {
        self.charset.byte_order_mark()
    }

    fn encode(&self, batch: &RecordBatch, out: &mut String) -> Result<()> {
        let rows = as_struct(batch, &self.row_type)?;
        let cursor = Cursor::new(&rows, &self.row_type)?;
        let write = |row| self.writer.write(out, &cursor, row).map(|()| out.push_str(self.line_end.text()));
        (0..batch.num_rows()).try_for_each(write)
    }
}
