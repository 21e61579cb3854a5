//! The formats of text files. `fulmen_records` parses and writes their records.

mod csv;
mod json;
mod lines;
mod xml;

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field as ArrowField, Schema};
use fulmen_common::{Condition, DataType, Error, ErrorKind, Field, Result};
use fulmen_plan::{FileFormat, new_batch};
use fulmen_records::{Charset, Chunks, LineEnd, Options as RecordOptions, Rows, check_fields};

pub(crate) use self::csv::Csv;
pub(crate) use self::json::Json;
pub(crate) use self::lines::Text;
pub(crate) use self::xml::Xml;
use crate::format::{BATCH_ROWS, Batches, InputFile, Options, map_in_parallel, no_schema};

const ONLY_CORRUPT_COLUMN: Condition =
    Condition::new("UNSUPPORTED_FEATURE.QUERY_ONLY_CORRUPT_RECORD_COLUMN", "0A000", ErrorKind::Analysis);
/// Inference reads a file in parts of this size, on all cores.
const INFERRED_PART_BYTES: u64 = 16 << 20;
/// Short records under a wide schema are mostly nulls, which take far more memory than their text.
const MAX_BATCH_VALUES: usize = 1 << 20;
const MAX_WHOLE_BYTES: u64 = 1 << 31;

fn record_options(options: &Options) -> RecordOptions {
    options.values().iter().collect::<RecordOptions>().in_session(&options.settings)
}

/// The schema, if it follows without reading any file.
fn evident_schema(format: FileFormat, files: &[InputFile], options: &RecordOptions) -> Result<Option<Vec<Field>>> {
    match options.variant_column() {
        Some(name) => Ok(Some(vec![Field::new(name, DataType::Variant, true)])),
        None if files.is_empty() => Err(no_schema(format)),
        None => Ok(None),
    }
}

/// What the readers of all these formats know.
#[derive(Clone)]
struct Reading {
    options: RecordOptions,
    charset: Option<Charset>,
    /// Whether Spark takes the bytes as they are, and so does not replace those that are not UTF-8.
    is_undecoded: bool,
    line_end: LineEnd,
    /// Whether records do not follow lines, so that a file can only be read from its start.
    is_multi_line: bool,
    wanted: Vec<Field>,
    file_options: Options,
}

impl Reading {
    fn new(fields: &[Field], wanted: &[usize], options: &Options) -> Result<Self> {
        options.ignores_corrupt_files()?;
        let (file_options, options) = (options.clone(), record_options(options));
        if !fields.is_empty() {
            check_fields(fields, &options)?;
        }
        Ok(Self {
            charset: Charset::of(&options)?,
            is_undecoded: false,
            line_end: LineEnd::of(&options)?,
            is_multi_line: options.flag("multiLine", false)?,
            wanted: wanted.iter().map(|&index| fields[index].clone()).collect(),
            file_options,
            options,
        })
    }

    /// For a format that Spark decodes only if it is given a character set.
    fn decoding_on_request(self) -> Self {
        Self { is_undecoded: self.charset.is_none(), ..self }
    }

    fn is_splittable(&self, file: &InputFile) -> bool {
        !file.is_compressed() && !self.is_multi_line && !self.charset.is_some_and(Charset::is_wide)
    }

    /// The most records that are parsed into one batch.
    fn max_rows(&self) -> usize {
        #[recursive::recursive]
        fn width(fields: &[Field]) -> usize {
            let inner = |field: &Field| if let DataType::Struct(fields) = &field.data_type { width(fields) } else { 0 };
            fields.len() + fields.iter().map(inner).sum::<usize>()
        }
        (MAX_BATCH_VALUES / width(&self.wanted).max(1)).clamp(256, BATCH_ROWS)
    }

    /// Whether a record is corrupt depends on the columns that are read, so Spark refuses to read no others.
    fn check_wanted(&self) -> Result<()> {
        match self.wanted.as_slice() {
            [only] if *only.name == *self.options.corrupt_column() => Err(ONLY_CORRUPT_COLUMN.error(format!(
                "A query cannot read only the column `{}` from files. Read another too, or cache the DataFrame.",
                only.name
            ))),
            _ => Ok(()),
        }
    }

    /// Names the file in an error of parsing. `ignoreCorruptFiles` must not pass over such an error.
    fn blame(&self, file: &InputFile, error: Error) -> Error {
        let is_tolerant = matches!(self.file_options.ignores_corrupt_files(), Ok(true));
        if is_tolerant || matches!(error.condition().kind, ErrorKind::Upgrade | ErrorKind::Unsupported) {
            return error.with_context(format!("This is in the file {}.", file.url()));
        }
        file.error(format_args!("[{}] {}", error.condition().name, error.message().trim_end_matches('.')))
    }

    fn lines(&self, file: &InputFile, range: Range<u64>) -> Result<Lines> {
        let (source, range) = match file.is_compressed() {
            true => (file.decompressed()?, 0..u64::MAX),
            false => (file.stream(range.start)?, range),
        };
        let chunks = Chunks::new(source, range, self.charset.unwrap_or(Charset::Utf8), &self.line_end);
        Ok(Lines {
            file: file.clone(),
            options: self.file_options.clone(),
            chunks,
            text: String::new(),
            start: 0,
            is_stalled: true,
            is_undecoded: self.is_undecoded,
        })
    }

    /// The batches that `parse` makes of each chunk. It is told if that is the last, and says how much it used.
    fn batches(
        &self,
        file: &InputFile,
        range: Range<u64>,
        mut parse: impl FnMut(&str, bool) -> Result<(Rows, usize)> + Send + 'static,
    ) -> Result<Batches> {
        let (reading, file, mut lines) = (self.clone(), file.clone(), self.lines(file, range)?);
        let rows = std::iter::from_fn(move || {
            lines.next(|text, is_last| parse(text, is_last).map_err(|error| reading.blame(&file, error))).transpose()
        });
        Ok(Box::new(rows.flat_map(to_batches)))
    }

    /// What `infer` finds in each part of the files, in their order.
    fn infer_parts<R: Send>(
        &self,
        files: &[InputFile],
        options: &Options,
        infer: impl Fn(&InputFile, Range<u64>) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let parts = files.iter().flat_map(|file| {
            let size = file.file().size;
            let step = if self.is_splittable(file) { INFERRED_PART_BYTES } else { size.max(1) };
            (0..size.div_ceil(step)).map(move |part| (file, part * step..size.min((part + 1) * step)))
        });
        let found = map_in_parallel(parts.collect(), options.settings.threads(), |(file, range)| {
            options.tolerate(infer(file, range))
        });
        Ok(found?.into_iter().flatten().collect())
    }
}

/// The text of a range of a file.
struct Lines {
    file: InputFile,
    options: Options,
    chunks: Chunks,
    text: String,
    /// Where the text begins that has not been used.
    start: usize,
    /// Whether parsing needs more text.
    is_stalled: bool,
    is_undecoded: bool,
}

impl Lines {
    fn read(&mut self) -> Result<()> {
        self.chunks.read(&mut self.text).map_err(|cause| self.file.io_error(cause))
    }

    /// Passes the next chunk to `parse`, which says how much of it was used. The rest begins the chunk after.
    fn next<R>(&mut self, parse: impl FnOnce(&str, bool) -> Result<(R, usize)>) -> Result<Option<R>> {
        if self.is_stalled {
            if self.chunks.is_finished() {
                return Ok(None);
            }
            self.text.drain(..std::mem::take(&mut self.start));
            let outcome = self.read();
            if self.options.tolerate(outcome)?.is_none() {
                self.chunks.end_early();
                self.read()?;
            }
            if self.is_undecoded && self.chunks.has_invalid_utf8() {
                return Err(not_utf8(&self.file));
            }
        }
        let (result, used) = parse(&self.text[self.start..], self.chunks.is_finished())?;
        self.start += used;
        self.is_stalled = used == 0 || self.start == self.text.len();
        Ok(Some(result))
    }
}

fn not_utf8(file: &InputFile) -> Error {
    let advice = "Give JSON the option `encoding`, read lines as CSV, or read bytes as `binaryFile`.";
    Error::unsupported(format_args!("strings that are not UTF-8, as in {}", file.url())).with_context(advice.to_owned())
}

fn read_whole(file: &InputFile) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(file.file().size.min(MAX_WHOLE_BYTES) as usize);
    file.decompressed()?.take(MAX_WHOLE_BYTES).read_to_end(&mut bytes).map_err(|cause| file.io_error(cause))?;
    if bytes.len() as u64 == MAX_WHOLE_BYTES {
        return Err(Error::unsupported(format_args!("reading {} whole, because it holds over 2 GiB", file.url())));
    }
    Ok(bytes)
}

/// Drops a byte order mark.
fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{FEFF}').unwrap_or(text)
}

pub(crate) fn to_batches(rows: Result<Rows>) -> Vec<Result<RecordBatch>> {
    let batch = rows.and_then(|Rows { columns, count }| {
        let fields: Vec<_> =
            columns.iter().map(|column| ArrowField::new("", column.data_type().clone(), true)).collect();
        new_batch(&Arc::new(Schema::new(fields)), columns, count)
    });
    let batch = match batch {
        Ok(batch) => batch,
        Err(error) => return vec![Err(error)],
    };
    let rows = batch.num_rows();
    let step = rows.div_ceil((rows / BATCH_ROWS).max(1)).max(1);
    (0..rows).step_by(step).map(|start| Ok(batch.slice(start, step.min(rows - start)))).collect()
}

/// A batch as one struct.
fn as_struct(batch: &RecordBatch, data_type: &DataType) -> Result<arrow::array::ArrayRef> {
    fulmen_plan::scalar::struct_array(data_type, batch.columns().to_vec(), None, batch.num_rows())
}

/// A text as the first or the last bytes of a file.
fn encoded(charset: Charset, mut bytes: Vec<u8>, text: &str) -> Result<Vec<u8>> {
    charset.encode(&mut bytes, |out| std::fmt::Write::write_str(out, text).map_err(Error::internal)).map(|()| bytes)
}
