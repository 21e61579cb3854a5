//! XML files, each of which is read whole.

use std::borrow::Cow;
use std::ops::Range;

use arrow::array::RecordBatch;
use fulmen_common::{DataType, Field, Result};
use fulmen_plan::FileFormat;
use fulmen_plan::kernels::cursor::Cursor;
use fulmen_records::Charset;
use fulmen_records::xml::{self, Inference, Parser, row_tag};

use super::{Reading, as_struct, encoded, evident_schema, read_whole, record_options, to_batches, without_mark};
use crate::format::{Batches, Format, InputFile, Options, Reader, RowEncoder, Writer, row_writer};

pub struct Xml;

fn reading(fields: &[Field], wanted: &[usize], options: &Options) -> Result<Reading> {
    let reading = Reading { is_multi_line: true, ..Reading::new(fields, wanted, options)? };
    row_tag(&reading.options)?;
    Ok(reading)
}

fn with_document<R>(reading: &Reading, file: &InputFile, read: impl FnOnce(&str, &str) -> Result<R>) -> Result<R> {
    let bytes = read_whole(file)?;
    let own = Charset::of_xml(&bytes).map_err(|error| reading.blame(file, error))?;
    let text = match own.decode(&bytes) {
        // Spark writes false claims of UTF-8 when it is given an encoding, and cannot read them.
        Cow::Owned(_) if own == Charset::Utf8 => {
            let given = reading.charset.filter(|&given| given != Charset::Utf8);
            given.ok_or_else(|| file.error("it is not UTF-8, and declares no other encoding"))?.decode(&bytes)
        }
        text => text,
    };
    read(without_mark(&text), row_tag(&reading.options)?).map_err(|error| reading.blame(file, error))
}

impl Format for Xml {
    fn infer_schema(&self, files: &[InputFile], options: &Options) -> Result<Vec<Field>> {
        let reading = reading(&[], &[], options)?;
        if let Some(fields) = evident_schema(FileFormat::Xml, files, &reading.options)? {
            return Ok(fields);
        }
        let mut inference = Inference::new(&reading.options)?;
        let parts = reading.infer_parts(files, options, |file, _| {
            let mut part = inference.clone();
            with_document(&reading, file, |text, row_tag| part.push_file(text, row_tag)).map(|()| part)
        })?;
        parts.into_iter().for_each(|part| inference.merge(part));
        Ok(inference.fields())
    }

    fn supports(&self, data_type: &DataType) -> bool {
        !matches!(data_type, DataType::CalendarInterval | DataType::Spatial(_))
    }

    fn reader(&self, fields: &[Field], wanted: &[usize], options: &Options) -> Result<Box<dyn Reader>> {
        let reading = reading(fields, wanted, options)?;
        Parser::of_fields(&reading.wanted, &reading.options)?;
        Ok(Box::new(XmlReader(reading)))
    }

    fn writer(&self, fields: &[Field], options: &Options) -> Result<Box<dyn Writer>> {
        let record_options = record_options(options);
        row_tag(&record_options)?;
        let (writer, charset) =
            (xml::Writer::new(&record_options)?, Charset::of(&record_options)?.unwrap_or(Charset::Utf8));
        let encoder = Encoder {
            header: encoded(charset, charset.byte_order_mark(), &writer.header())?,
            trailer: encoded(charset, Vec::new(), &writer.trailer())?,
            row_type: match (record_options.variant_column(), fields) {
                (Some(name), [only]) if *only.name == *name && only.data_type == DataType::Variant => DataType::Variant,
                _ => DataType::Struct(fields.into()),
            },
            writer,
            charset,
        };
        row_writer(encoder, ".xml", options)
    }
}

struct XmlReader(Reading);

impl Reader for XmlReader {
    fn is_splittable(&self, _: &InputFile) -> bool {
        false
    }

    fn read(&self, file: &InputFile, _: Range<u64>) -> Result<Batches> {
        self.0.check_wanted()?;
        let mut parser = Parser::of_fields(&self.0.wanted, &self.0.options)?;
        let batches =
            with_document(&self.0, file, |text, row_tag| parser.parse_file(text, row_tag, self.0.max_rows()))?;
        Ok(Box::new(batches.into_iter().map(Ok).flat_map(to_batches)))
    }
}

struct Encoder {
    writer: xml::Writer,
    charset: Charset,
    header: Vec<u8>,
    trailer: Vec<u8>,
    /// A struct of the columns, or the one variant.
    row_type: DataType,
}

impl RowEncoder for Encoder {
    fn charset(&self) -> Charset {
        self.charset
    }

    fn header(&self) -> Vec<u8> {
        self.header.clone()
    }

    fn encode(&self, batch: &RecordBatch, out: &mut String) -> Result<()> {
        let rows = if self.row_type.is_nested() { as_struct(batch, &self.row_type)? } else { batch.column(0).clone() };
        let cursor = Cursor::new(&rows, &self.row_type)?;
        (0..batch.num_rows()).try_for_each(|row| self.writer.write(out, &cursor, row, true))
    }

    fn trailer(&self) -> Vec<u8> {
        self.trailer.clone()
    }
}
