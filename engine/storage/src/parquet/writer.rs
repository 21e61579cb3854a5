//! Writes Parquet as Spark does. Each row group is encoded on a thread of its own.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_empty_array};
use arrow::datatypes::{DataType as Arrow, Field as ArrowField, Float32Type, Float64Type, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use bytes::Bytes;
use foldhash::HashSet;
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::arrow_types::to_arrow;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{BrotliLevel, Compression, GzipLevel, Type as Physical, ZstdLevel};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, SchemaDescriptor};

use super::footer::DEEPEST_SCHEMA;
use super::int96;
use super::layout::Layout;
use super::schema::SPARK_SCHEMA_KEY;
use crate::format::{Chunker, FileWriter, NO_SUCH_CODEC, Options, Ordered, Output, Writer, map_in_parallel};
use crate::spark_json::type_json;
use crate::store::write_error;
use crate::types::nullable_field;

/// For a group of the default size or less. More would cost the writer memory.
const GROUP_ROWS: usize = 1 << 18;
/// Before encoding.
const GROUP_BYTES: usize = 64 << 20;
/// A smaller row group is not worth starting threads for.
const SHARED_BYTES: usize = 1 << 20;
/// A column of mostly different values gives up its dictionary early, which saves hashing the rest.
const DICTIONARY_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub(super) struct ParquetWriter(Arc<Shared>);

struct Shared {
    fields: Vec<Field>,
    layout: Layout,
    descriptor: SchemaDescriptor,
    /// Of the arrays that the layout stores.
    stored: SchemaRef,
    properties: WriterPropertiesPtr,
    /// Makes column writers without dictionaries.
    plain: ArrowRowGroupWriterFactory,
    group_bytes: usize,
    extension: String,
}

enum Chunk {
    Arrow(ArrowColumnChunk),
    Int96(Bytes, ColumnCloseResult),
}

impl ParquetWriter {
    pub fn new(fields: &[Field], options: &Options) -> Result<Self> {
        let (fields, layout): (Vec<_>, _) = (fields.iter().map(nullable_field).collect(), Layout::new(options)?);
        let descriptor = SchemaDescriptor::new(layout.message(&fields).map_err(Error::unsupported)?);
        if descriptor.columns().iter().any(|leaf| leaf.path().parts().len() >= DEEPEST_SCHEMA) {
            return Err(Error::unsupported(format_args!("a Parquet schema that is {DEEPEST_SCHEMA} levels deep")));
        }
        let stored = |field: &Field| {
            let array = layout.stored(&new_empty_array(&to_arrow(&field.data_type)), &field.data_type)?;
            Ok(ArrowField::new(&*field.name, array.data_type().clone(), true))
        };
        let stored = Arc::new(Schema::new(fields.iter().map(stored).collect::<Result<Vec<_>>>()?));
        let (compression, ending) = codec(options)?;
        let schema_json = type_json(&DataType::Struct(fields.clone().into()));
        let mut entries = layout.calendars.key_values(options.settings.text(&fulmen_common::settings::TIME_ZONE));
        entries.push((SPARK_SCHEMA_KEY, &schema_json));
        let entries = entries.into_iter().map(|(key, value)| KeyValue::new(key.to_owned(), value.to_owned()));
        let size = |key: &str| options.hadoop(key).and_then(|text| text.parse::<usize>().ok()).filter(|&size| size > 0);
        let is = |key: &str, value: &str| options.hadoop(key).is_some_and(|given| given.eq_ignore_ascii_case(value));
        let mut properties = WriterProperties::builder()
            .set_compression(compression)
            .set_key_value_metadata(Some(entries.collect()))
            .set_dictionary_enabled(!is("parquet.enable.dictionary", "false"))
            .set_dictionary_page_size_limit(size("parquet.dictionary.page.size").unwrap_or(DICTIONARY_BYTES))
            .set_data_page_size_limit(size("parquet.page.size").unwrap_or(1 << 20));
        if is("parquet.writer.version", "v2") || is("parquet.writer.version", "PARQUET_2_0") {
            properties = properties.set_writer_version(WriterVersion::PARQUET_2_0);
        }
        if options.values().keys().any(|key| key.starts_with("parquet.encryption.")) {
            return Err(Error::unsupported("encrypting Parquet files"));
        }
        for leaf in descriptor.columns() {
            let path = ColumnPath::clone(leaf.path());
            if is("parquet.bloom.filter.enabled", "true")
                || is(&format!("parquet.bloom.filter.enabled#{}", path.string()), "true")
            {
                properties = properties.set_column_bloom_filter_enabled(path.clone(), true);
            }
            // The format gives INT96 no order. Java orders NaN last where the format leaves it out, so Spark would
            // skip NaNs by the bounds of their page or chunk.
            if matches!(leaf.physical_type(), Physical::INT96) {
                properties = properties.set_column_statistics_enabled(path, EnabledStatistics::None);
            } else if matches!(leaf.physical_type(), Physical::FLOAT | Physical::DOUBLE) {
                properties = properties.set_column_statistics_enabled(path, EnabledStatistics::Chunk);
            }
        }
        let plain = properties.clone().set_dictionary_enabled(false).build().into();
        let plain =
            SerializedFileWriter::new(std::io::sink(), descriptor.root_schema_ptr(), plain).map_err(Error::internal)?;
        let plain = ArrowRowGroupWriterFactory::new(&plain, stored.clone());
        let (properties, extension) = (Arc::new(properties.build()), format!("{ending}.parquet"));
        let group_bytes = size("parquet.block.size").unwrap_or(GROUP_BYTES);
        Ok(Self(Arc::new(Shared { fields, layout, descriptor, stored, properties, plain, group_bytes, extension })))
    }

    /// The chunks of one row group, or none without rows.
    fn encode(
        &self,
        batches: &[RecordBatch],
        factory: &ArrowRowGroupWriterFactory,
        threads: usize,
    ) -> Result<Vec<Chunk>> {
        let Shared { fields, layout, descriptor, stored, properties, plain, .. } = &*self.0;
        if batches.is_empty() {
            return Ok(Vec::new());
        }
        let [coded, plain] = [factory, plain].map(|factory| factory.create_column_writers(0).map_err(Error::internal));
        let writers = coded?.into_iter().zip(plain?).enumerate();
        let mut by_field: Vec<_> = (0..fields.len()).map(|index| (index, Vec::new())).collect();
        writers.for_each(|(leaf, pair)| by_field[descriptor.get_column_root_idx(leaf)].1.push((leaf, pair)));
        let chunks = map_in_parallel(by_field, threads, |(index, writers)| {
            let (field, mut chunks) = (&fields[index], Vec::new());
            let arrays = batches.iter().map(|batch| layout.stored(batch.column(index), &field.data_type));
            let arrays: Vec<ArrayRef> = arrays.collect::<Result<_>>()?;
            let (holds_nan, is_varied) = (arrays.iter().any(has_nan), rarely_repeats(&arrays));
            let encode = || {
                let leaves = arrays.iter().map(|array| compute_leaves(stored.field(index), array));
                let leaves = leaves.collect::<Result<Vec<_>, _>>()?;
                for (ordinal, (leaf, (coded, plain))) in writers.into_iter().enumerate() {
                    let mut writer = if is_varied { plain } else { coded };
                    let column = descriptor.column(leaf);
                    chunks.push(if column.physical_type() == Physical::INT96 {
                        let (bytes, closed) = int96::encode(arrays.iter(), ordinal, column, properties.clone())?;
                        Chunk::Int96(bytes, closed)
                    } else {
                        leaves.iter().try_for_each(|of_batch| writer.write(&of_batch[ordinal]))?;
                        let mut chunk = writer.close()?;
                        if holds_nan {
                            let metadata = &mut chunk.close_mut().metadata;
                            *metadata = metadata.clone().into_builder().clear_statistics().build()?;
                        }
                        Chunk::Arrow(chunk)
                    });
                }
                Ok::<_, ParquetError>(())
            };
            encode().map_err(Error::internal)?;
            Ok(chunks)
        })?;
        Ok(chunks.into_iter().flatten().collect())
    }
}

/// Whether the first values suggest that a flat column's dictionary would have an entry for every other row.
fn rarely_repeats(arrays: &[ArrayRef]) -> bool {
    const SAMPLE: usize = 2048;
    let rows: usize = arrays.iter().map(|array| array.len() - array.null_count()).sum();
    let kind = arrays[0].data_type();
    let Ok(converter) = RowConverter::new(vec![SortField::new(kind.clone())]) else { return false };
    if rows < 4 * SAMPLE || kind.is_nested() {
        return false;
    }
    let (mut sample, mut values) = (converter.empty_rows(SAMPLE, 0), Vec::new());
    for array in arrays {
        let part = array.slice(0, array.len().min(SAMPLE - sample.num_rows()));
        values.extend((0..part.len()).filter(|&row| part.is_valid(row)).map(|row| sample.num_rows() + row));
        if converter.append(&mut sample, &[part]).is_err() || sample.num_rows() == SAMPLE {
            break;
        }
    }
    let repeats = values.len() - values.iter().map(|&row| sample.row(row)).collect::<HashSet<_>>().len();
    // A sample of n from d equally likely values has about n * n / 2d repeats.
    values.len() * values.len() / (2 * repeats + 1) > rows / 2
}

#[recursive::recursive]
fn has_nan(array: &ArrayRef) -> bool {
    match array.data_type() {
        Arrow::Float32 => array.as_primitive::<Float32Type>().values().iter().any(|value| value.is_nan()),
        Arrow::Float64 => array.as_primitive::<Float64Type>().values().iter().any(|value| value.is_nan()),
        Arrow::Struct(_) => array.as_struct().columns().iter().any(has_nan),
        _ => false,
    }
}

/// The codec, and how it shows in a file's name.
fn codec(options: &Options) -> Result<(Compression, &'static str)> {
    let setting = options.get_or_setting("parquet.compression", "spark.sql.parquet.compression.codec");
    let name = options.get("compression").or(setting).unwrap_or("snappy");
    let zstd_level = options.hadoop("parquet.compression.codec.zstd.level").and_then(|level| level.parse().ok());
    Ok(match name.to_lowercase().as_str() {
        "none" | "uncompressed" => (Compression::UNCOMPRESSED, ""),
        "snappy" => (Compression::SNAPPY, ".snappy"),
        "gzip" => (Compression::GZIP(GzipLevel::default()), ".gz"),
        "brotli" => (Compression::BROTLI(BrotliLevel::default()), ".br"),
        "lz4" => (Compression::LZ4, ".lz4hadoop"),
        "lz4_raw" => (Compression::LZ4_RAW, ".lz4raw"),
        "zstd" => {
            (Compression::ZSTD(ZstdLevel::try_new(zstd_level.unwrap_or(3)).map_err(Error::unsupported)?), ".zstd")
        }
        "lzo" => return Err(Error::unsupported("the codec lzo")),
        _ => {
            return Err(NO_SUCH_CODEC
                .error(format!("Parquet has no codec {name}; use none, brotli, gzip, lz4, lz4_raw, snappy, zstd.")));
        }
    })
}

impl Writer for ParquetWriter {
    fn extension(&self) -> String {
        self.0.extension.clone()
    }

    fn create(&self, output: Output, threads: usize) -> Result<Box<dyn FileWriter>> {
        let (path, shared) = (output.path().to_owned(), &self.0);
        let file = SerializedFileWriter::new(output, shared.descriptor.root_schema_ptr(), shared.properties.clone())
            .map_err(|cause| failure(&path, cause))?;
        Ok(Box::new(ParquetFile {
            writer: self.clone(),
            factory: Arc::new(ArrowRowGroupWriterFactory::new(&file, shared.stored.clone())),
            file,
            path,
            threads,
            chunker: Chunker::new(GROUP_ROWS * shared.group_bytes.div_ceil(GROUP_BYTES), shared.group_bytes),
            encoding: Ordered::new(threads),
        }))
    }
}

fn failure(path: &str, cause: ParquetError) -> Error {
    let ours = match &cause {
        ParquetError::External(inner) => {
            inner.downcast_ref::<std::io::Error>().and_then(|io| Error::find_in(io.get_ref()?))
        }
        _ => None,
    };
    ours.cloned().unwrap_or_else(|| write_error(path, cause))
}

struct ParquetFile {
    writer: ParquetWriter,
    factory: Arc<ArrowRowGroupWriterFactory>,
    file: SerializedFileWriter<Output>,
    path: String,
    threads: usize,
    chunker: Chunker,
    encoding: Ordered<Vec<Chunk>>,
}

impl ParquetFile {
    /// The work of encoding the buffered rows.
    fn row_group(&mut self, threads: usize) -> impl FnOnce() -> Result<Vec<Chunk>> + Send + use<> {
        let (writer, factory, batches) = (self.writer.clone(), self.factory.clone(), self.chunker.take());
        move || writer.encode(&batches, &factory, threads)
    }

    fn append(&mut self, groups: Vec<Vec<Chunk>>) -> Result<()> {
        let append = |chunks: Vec<Chunk>| {
            let mut group = self.file.next_row_group()?;
            for chunk in chunks {
                match chunk {
                    Chunk::Arrow(chunk) => chunk.append_to_row_group(&mut group)?,
                    Chunk::Int96(bytes, closed) => group.append_column(&bytes, closed)?,
                }
            }
            group.close().map(drop)
        };
        let outcome = groups.into_iter().filter(|chunks| !chunks.is_empty()).try_for_each(append);
        outcome.map_err(|cause| failure(&self.path, cause))
    }
}

impl FileWriter for ParquetFile {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if !self.chunker.push(batch) {
            return Ok(());
        }
        let job = self.row_group(1);
        let done = self.encoding.push(job)?;
        self.append(done)
    }

    fn buffered_bytes(&self) -> usize {
        self.chunker.bytes() + self.encoding.len() * self.writer.0.group_bytes / 2 + self.file.inner().buffered_bytes()
    }

    fn flush(&mut self) -> Result<()> {
        // No more row groups come to keep the other threads busy, so they share this one's columns.
        let job = self.row_group(if self.chunker.bytes() < SHARED_BYTES { 1 } else { self.threads });
        let done = self.encoding.drain(job)?;
        self.append(done)
    }

    fn finish(mut self: Box<Self>) -> Result<Output> {
        self.flush()?;
        self.file.into_inner().map_err(|cause| failure(&self.path, cause))
    }
}
