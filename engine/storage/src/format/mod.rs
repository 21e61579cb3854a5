//! What a file format implements. Listing, partition columns, splitting, stores, compression, parallel encoding and
//! the commit are the same for all formats, and are not theirs to do.

mod compression;
mod options;
mod ordered;
mod rows;

use std::ops::Range;

use arrow::array::RecordBatch;
use fulmen_common::collation::INDETERMINATE;
use fulmen_common::{Condition, DataType, Error, ErrorKind, Field, Result};
use fulmen_plan::FileFormat;

pub use self::compression::Compression;
pub(crate) use self::compression::NO_SUCH_CODEC;
pub use self::options::Options;
pub use self::ordered::map_in_parallel;
pub(crate) use self::ordered::{Chunker, Ordered};
pub use self::rows::{RowEncoder, row_writer};
pub use crate::store::{InputFile, Output};

const NO_SUCH_FORMAT: Condition = Condition::new("DATA_SOURCE_NOT_FOUND", "42K02", ErrorKind::Execution);
const NO_SCHEMA: Condition = Condition::new("UNABLE_TO_INFER_SCHEMA", "42KD9", ErrorKind::Analysis);
const UNKNOWN_COLLATION: Condition = Condition::new("INDETERMINATE_COLLATION_IN_SCHEMA", "42P22", ErrorKind::Analysis);
const UNSUPPORTED_TYPE: Condition =
    Condition::new("UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE", "0A000", ErrorKind::Analysis);

/// The rows that a reader should put in a batch. Other sizes work too.
pub const BATCH_ROWS: usize = 8192;

/// Nothing more is asked for after an error.
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub trait Format: Sync {
    /// The columns of `files`, which may be none and may be empty files. Pass each file's outcome through
    /// [`Options::tolerate`]; [`no_schema`] is the error when nothing can be inferred.
    fn infer_schema(&self, files: &[InputFile], options: &Options) -> Result<Vec<Field>>;

    /// Whether a column may have this type. Elements and fields are asked about separately.
    fn supports(&self, data_type: &DataType) -> bool;

    /// Prepares to read the `wanted` ones of the files' `fields`, in that order. There may be none, but no repeats.
    /// This is also called when a table is opened, with all fields, so that bad options fail early.
    fn reader(&self, fields: &[Field], wanted: &[usize], options: &Options) -> Result<Box<dyn Reader>>;

    /// Prepares to write files of `fields`. This is also called on the driver, before anything is changed.
    fn writer(&self, fields: &[Field], options: &Options) -> Result<Box<dyn Writer>>;
}

pub trait Reader: Send + Sync {
    /// If not, the file is only ever read with the range of all its bytes.
    fn is_splittable(&self, file: &InputFile) -> bool;

    /// The records that begin in `range`: ranges that tile a file, cut anywhere, must give each record once. A batch
    /// has a column of the `to_arrow` type for each wanted field, under any name. Report bytes that cannot be read
    /// with [`InputFile::error`], which is what `ignoreCorruptFiles` passes over.
    fn read(&self, file: &InputFile, range: Range<u64>) -> Result<Batches>;
}

/// [`row_writer`] makes one for a format whose rows are encoded independently.
pub trait Writer: Send + Sync {
    /// How the files' names end, such as `.snappy.parquet`.
    fn extension(&self) -> String;

    /// Begins a file, which may use this many threads.
    fn create(&self, output: Output, threads: usize) -> Result<Box<dyn FileWriter>>;
}

pub trait FileWriter: Send {
    fn write(&mut self, batch: RecordBatch) -> Result<()>;

    /// About how much memory holds rows that have not reached the output.
    fn buffered_bytes(&self) -> usize;

    /// Passes those rows on.
    fn flush(&mut self) -> Result<()>;

    fn finish(self: Box<Self>) -> Result<Output>;
}

/// The format that Spark knows by `name`.
pub fn named(name: &str) -> Result<FileFormat> {
    let lower = name.to_lowercase();
    let short = lower.strip_prefix("org.apache.spark.sql.").unwrap_or(&lower);
    let short = short.strip_prefix("execution.datasources.").unwrap_or(short);
    Ok(match short.split_once('.').filter(|_| short.len() < lower.len()).map_or(short, |(package, _)| package) {
        "parquet" => FileFormat::Parquet,
        "orc" => FileFormat::Orc,
        "csv" | "com.databricks.spark.csv" => FileFormat::Csv,
        "json" => FileFormat::Json,
        "xml" => FileFormat::Xml,
        "text" => FileFormat::Text,
        "binaryfile" => FileFormat::BinaryFile,
        "avro" | "jdbc" | "hive" | "iceberg" | "hudi" | "kafka" | "bigquery" | "libsvm" | "image" => {
            return Err(Error::unsupported(format_args!("the data source {name}")));
        }
        _ => return Err(NO_SUCH_FORMAT.error(format!("There is no data source named {name}."))),
    })
}

pub(crate) fn implementation(format: FileFormat) -> Result<&'static dyn Format> {
    match format {
        FileFormat::Parquet => Ok(&crate::parquet::Parquet),
        FileFormat::Orc => Ok(&crate::orc::Orc),
        FileFormat::Csv => Ok(&crate::text::Csv),
        FileFormat::Json => Ok(&crate::text::Json),
        FileFormat::Xml => Ok(&crate::text::Xml),
        FileFormat::Text => Ok(&crate::text::Text),
        FileFormat::BinaryFile => Ok(&crate::binary::BinaryFile),
    }
}

pub fn no_schema(format: FileFormat) -> Error {
    NO_SCHEMA.error(format!("There are no {format} files to take a schema from, so give one."))
}

/// Refuses the columns that `format` cannot hold.
pub fn check_types(format: FileFormat, fields: &[Field]) -> Result<()> {
    let is_indeterminate = |inner: &DataType| matches!(inner, DataType::Collated(name) if &**name == INDETERMINATE);
    if let Some(field) = fields.iter().find(|field| crate::types::any_type(&field.data_type, &is_indeterminate)) {
        return Err(
            UNKNOWN_COLLATION.error(format!("The column `{}` mixes collations. Choose one with COLLATE.", field.name))
        );
    }
    let implementation = implementation(format)?;
    match fields.iter().find(|field| crate::types::any_type(&field.data_type, &|inner| !implementation.supports(inner)))
    {
        Some(Field { name, data_type, .. }) => Err(UNSUPPORTED_TYPE
            .error(format!("{format} files cannot hold the column `{name}` of the type \"{}\".", data_type.sql()))),
        None => Ok(()),
    }
}
