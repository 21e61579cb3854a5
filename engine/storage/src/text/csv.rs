//! CSV files.

use std::cmp::Reverse;
use std::ops::Range;

use arrow::array::RecordBatch;
use fulmen_common::{DataType, Field, Result};
use fulmen_plan::FileFormat;
use fulmen_plan::kernels::cursor::Cursor;
use fulmen_records::Charset;
use fulmen_records::csv::{self, Inference, Layout, Parser};

use super::{Reading, encoded, evident_schema, record_options};
use crate::format::{Batches, Format, InputFile, Options, Reader, RowEncoder, Writer, row_writer};

pub struct Csv;

fn layout(reading: &Reading) -> Layout {
    if reading.is_multi_line { Layout::MultiLine } else { Layout::Lines }
}

impl Format for Csv {
    fn infer_schema(&self, files: &[InputFile], options: &Options) -> Result<Vec<Field>> {
        let reading = Reading::new(&[], &[], options)?;
        if let Some(fields) = evident_schema(FileFormat::Csv, files, &reading.options)? {
            return Ok(fields);
        }
        // Spark takes the columns from the largest file.
        let mut files = files.to_vec();
        files.sort_by_key(|file| Reverse(file.file().size));
        let mut inference = Inference::new(layout(&reading), &reading.options)?;
        for file in files.iter().filter(|file| file.file().size > 0) {
            let mut find = || {
                let mut lines = reading.lines(file, 0..file.file().size)?;
                loop {
                    match lines.next(|text, is_last| inference.find_columns(text, is_last))? {
                        Some(false) => {}
                        found => return Ok(found.is_some()),
                    }
                }
            };
            if options.tolerate(find())? == Some(true) {
                break;
            }
        }
        if reading.options.flag("inferSchema", false)? {
            let parts = reading.infer_parts(&files, options, |file, range| {
                let mut part = inference.fork(range.start == 0, &reading.options)?;
                let mut lines = reading.lines(file, range)?;
                while lines.next(|text, is_last| Ok(((), part.push(text, is_last)?)))?.is_some() {}
                Ok(part.into_types())
            })?;
            parts.iter().for_each(|part| inference.merge(part));
        }
        Ok(inference.fields())
    }

    fn supports(&self, data_type: &DataType) -> bool {
        !data_type.is_nested()
            && !matches!(data_type, DataType::Null | DataType::CalendarInterval | DataType::Spatial(_))
    }

    fn reader(&self, fields: &[Field], wanted: &[usize], options: &Options) -> Result<Box<dyn Reader>> {
        let reading = Reading::new(fields, wanted, options)?;
        let needs_header = Parser::new(fields, wanted, layout(&reading), true, &reading.options)?.needs_header();
        Ok(Box::new(CsvReader { reading, fields: fields.to_vec(), wanted: wanted.to_vec(), needs_header }))
    }

    fn writer(&self, fields: &[Field], options: &Options) -> Result<Box<dyn Writer>> {
        if let Some(variant) = fields.iter().find(|field| field.data_type == DataType::Variant) {
            // Variants can be read from CSV, but are refused here as they are in text files.
            crate::format::check_types(FileFormat::Text, std::slice::from_ref(variant))?;
        }
        let record_options = record_options(options);
        let (writer, mut header) = (csv::Writer::new(&record_options)?, String::new());
        if record_options.flag("header", false)? {
            writer.write_header(&mut header, fields);
            header.push_str(writer.line_end());
        }
        let charset = Charset::of(&record_options)?.unwrap_or(Charset::Utf8);
        let header = encoded(charset, charset.byte_order_mark(), &header)?;
        let extension = options.get("extension").unwrap_or("csv");
        if extension.is_empty() || !extension.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Err(options.invalid("extension", "", "letters, such as tsv"));
        }
        row_writer(Encoder { writer, charset, header, fields: fields.to_vec() }, &format!(".{extension}"), options)
    }
}

struct CsvReader {
    reading: Reading,
    fields: Vec<Field>,
    wanted: Vec<usize>,
    needs_header: bool,
}

impl Reader for CsvReader {
    fn is_splittable(&self, file: &InputFile) -> bool {
        self.reading.is_splittable(file) && !self.needs_header
    }

    fn read(&self, file: &InputFile, range: Range<u64>) -> Result<Batches> {
        let Self { reading, fields, wanted, .. } = self;
        reading.check_wanted()?;
        let mut parser = Parser::new(fields, wanted, layout(reading), range.start == 0, &reading.options)?;
        let max_rows = reading.max_rows();
        reading.batches(file, range, move |text, is_last| parser.parse(text, is_last, max_rows))
    }
}

struct Encoder {
    writer: csv::Writer,
    charset: Charset,
    header: Vec<u8>,
    fields: Vec<Field>,
}

impl RowEncoder for Encoder {
    fn charset(&self) -> Charset {
        self.charset
    }

    fn header(&self) -> Vec<u8> {
        self.header.clone()
    }

    fn encode(&self, batch: &RecordBatch, out: &mut String) -> Result<()> {
        let columns =
            batch.columns().iter().zip(&self.fields).map(|(array, field)| Cursor::new(array, &field.data_type));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            let start = out.len();
            self.writer.write(out, &columns, row)?;
            // As in Spark, a row of one null leaves no line.
            out.push_str(if out.len() > start { self.writer.line_end() } else { "" });
        }
        Ok(())
    }
}
