//! Parquet footers and their cache.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType as Arrow, TimeUnit};
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::DataFile;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as Physical;
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;

use super::calendar::Calendars;
use super::thrift::{LIST, Reader};
use super::{decode, schema};
use crate::listing::modified_nanos;
use crate::{io_error, names_match, open_file, read_error};

const CACHE_BYTES: usize = 256 << 20;
/// Decoding a schema recurses.
const DEEPEST_SCHEMA: usize = 128;
/// Fewer footers than this do not repay starting a thread.
const FOOTERS_PER_THREAD: usize = 8;

#[derive(Debug)]
pub struct Footer {
    /// Its row counts agree, and every column chunk lies within the file.
    pub metadata: Arc<ParquetMetaData>,
    /// The file's columns as the general reader decodes them.
    pub(super) decoded: ArrowReaderMetadata,
    pub(super) calendars: Calendars,
    /// The decoded type of each leaf column.
    leaf_types: Vec<Arrow>,
}

impl Footer {
    fn read(file: &DataFile) -> Result<Self> {
        let handle = open_file(file)?;
        decode(file, || {
            let metadata = Arc::new(read_metadata(&handle, file.size)?);
            check_layout(&metadata, file.size).map_err(|fault| ParquetError::General(fault.to_owned()))?;
            let (schema, leaf_types) = schema::decoded_schema(metadata.file_metadata().schema_descr())?;
            let decoded =
                ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new().with_schema(schema))?;
            let calendars = Calendars::of(|key| key_value(&metadata, key));
            Ok::<_, ParquetError>(Self { metadata, decoded, calendars, leaf_types })
        })
    }

    /// The leaf column index of the top-level primitive that has the field's name and is not repeated.
    pub fn flat_column(&self, field: &Field, case_sensitive: bool) -> Option<usize> {
        let leaves = self.metadata.file_metadata().schema_descr().columns().iter().enumerate();
        let mut named = leaves.filter(|(_, leaf)| {
            leaf.path().parts().first().is_some_and(|root| names_match(root, &field.name, case_sensitive))
        });
        let (index, leaf) = named.next()?;
        (named.next().is_none() && leaf.path().parts().len() == 1 && leaf.max_rep_level() == 0).then_some(index)
    }

    /// Whether the file has a top-level column of the field's name.
    pub fn has_column(&self, field: &Field, case_sensitive: bool) -> bool {
        self.decoded.schema().fields().iter().any(|stored| names_match(stored.name(), &field.name, case_sensitive))
    }

    /// Whether the stored values are values of `data_type` as they are, perhaps in fewer bytes: they need no
    /// rebasing, rescaling or change of unit or sign.
    pub fn is_verbatim(&self, leaf: usize, data_type: &DataType) -> bool {
        use DataType as Spark;
        let Some(stored) = self.leaf_types.get(leaf) else { return false };
        match (stored, data_type) {
            (Arrow::Boolean, Spark::Boolean)
            | (Arrow::Int8, Spark::Byte)
            | (Arrow::Int8 | Arrow::Int16, Spark::Short)
            | (Arrow::Int8 | Arrow::Int16 | Arrow::Int32, Spark::Int | Spark::Long)
            | (Arrow::Int32, Spark::YearMonthInterval(..))
            | (Arrow::Int64, Spark::Long | Spark::DayTimeInterval(..))
            | (Arrow::Float32, Spark::Float)
            | (Arrow::Float64, Spark::Double)
            | (Arrow::Utf8View, Spark::String | Spark::Binary)
            | (Arrow::BinaryView, Spark::Binary) => true,
            (Arrow::Decimal128(stored_precision, stored_scale), Spark::Decimal(precision, scale)) => {
                stored_precision <= precision && *stored_scale == *scale as i8
            }
            (Arrow::Date32, Spark::Date) => !self.calendars.legacy,
            (Arrow::Timestamp(TimeUnit::Microsecond, _), Spark::Timestamp | Spark::TimestampNtz) => {
                let physical = self.metadata.file_metadata().schema_descr().column(leaf).physical_type();
                physical == Physical::INT64 && !self.calendars.legacy
            }
            _ => false,
        }
    }

    /// The offset that [`DataFile::range`] is compared with.
    pub fn row_group_start(&self, index: usize) -> u64 {
        self.metadata.row_group(index).columns().first().map_or(0, |chunk| chunk.byte_range().0)
    }
}

fn read_metadata(file: &File, size: u64) -> Result<ParquetMetaData, ParquetError> {
    let fault = |fault: &str| ParquetError::General(fault.to_owned());
    let before = |end: u64, len: usize| {
        let start = end.checked_sub(len as u64).ok_or_else(|| fault("the file is too short for its footer"))?;
        file.get_bytes(start, len)
    };
    let tail = FooterTail::try_from(&before(size, FOOTER_SIZE)?[..])?;
    if tail.is_encrypted_footer() {
        return Err(fault("its footer is encrypted"));
    }
    let bytes = before(size - FOOTER_SIZE as u64, tail.metadata_length())?;
    match schema_depth(&bytes).ok_or_else(|| fault("its footer is malformed"))? {
        ..=DEEPEST_SCHEMA => ParquetMetaDataReader::decode_metadata(&bytes),
        _ => Err(fault(&format!("its schema is nested over {DEEPEST_SCHEMA} levels deep"))),
    }
}

/// The schema is stored as a flat list in which each group says how many children follow.
fn schema_depth(footer: &[u8]) -> Option<usize> {
    const SCHEMA: usize = 2;
    const CHILDREN: usize = 5;
    let mut deepest = 0;
    Reader::new(footer).numbers(&mut |reader, id, kind| {
        if (id, kind) != (SCHEMA, LIST) {
            return reader.skip(kind);
        }
        // For each open group, the children that are still to come.
        let mut open: Vec<usize> = Vec::new();
        for _ in 0..reader.list()?.0 {
            open.last_mut().into_iter().for_each(|children| *children -= 1);
            open.push(reader.flat_numbers()?[CHILDREN].unwrap_or(0));
            deepest = deepest.max(open.len());
            while open.pop_if(|children| *children == 0).is_some() {}
        }
        Some(())
    })?;
    Some(deepest)
}

pub(super) fn key_value<'a>(metadata: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    let entry = metadata.file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == key)?;
    Some(entry.value.as_deref().unwrap_or_default())
}

fn check_layout(metadata: &ParquetMetaData, file_size: u64) -> Result<(), &'static str> {
    let mut rows = 0i128;
    for group in metadata.row_groups() {
        rows += i128::from(u64::try_from(group.num_rows()).map_err(|_| "a row group has a negative row count")?);
        for chunk in group.columns() {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            let size = chunk.compressed_size();
            if start < 0 || size < 0 || start as u64 + size as u64 > file_size {
                return Err("a column chunk lies outside the file");
            }
            if chunk.column_descr().max_rep_level() == 0 && chunk.num_values() != group.num_rows() {
                return Err("a column chunk and its row group differ in length");
            }
        }
    }
    match rows == i128::from(metadata.file_metadata().num_rows()) {
        true => Ok(()),
        false => Err("the row groups do not add up to the file's row count"),
    }
}

#[derive(Default)]
struct Cache {
    entries: HashMap<Arc<str>, Entry>,
    bytes: usize,
    clock: u64,
}

struct Entry {
    footer: Arc<Footer>,
    /// The file's size and modification time.
    version: (u64, i64),
    bytes: usize,
    used: u64,
}

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

impl Cache {
    fn get(&mut self, path: &str, version: (u64, i64)) -> Option<Arc<Footer>> {
        let entry = self.entries.get_mut(path).filter(|entry| entry.version == version)?;
        self.clock += 1;
        entry.used = self.clock;
        Some(entry.footer.clone())
    }

    fn insert(&mut self, path: Arc<str>, version: (u64, i64), footer: Arc<Footer>) {
        let bytes = footer.metadata.memory_size();
        self.clock += 1;
        self.bytes += bytes;
        if let Some(old) = self.entries.insert(path, Entry { footer, version, bytes, used: self.clock }) {
            self.bytes -= old.bytes;
        }
        // Dropping the older half at once keeps insertion cheap on average.
        while self.bytes > CACHE_BYTES {
            let mut ages: Vec<_> = self.entries.values().map(|entry| entry.used).collect();
            let middle = (ages.len() - 1) / 2;
            let median = *ages.select_nth_unstable(middle).1;
            self.entries.retain(|_, entry| entry.used > median);
            self.bytes = self.entries.values().map(|entry| entry.bytes).sum();
        }
    }
}

/// The version of the file as it is now, since a view may have listed it long ago.
fn current_version(file: &DataFile) -> Result<(u64, i64)> {
    let metadata = std::fs::metadata(&*file.path).map_err(|cause| io_error(file, cause))?;
    if metadata.len() != file.size {
        return Err(read_error(file, "it has changed since it was listed, so define its view or DataFrame again"));
    }
    Ok((file.size, modified_nanos(&metadata)))
}

pub fn footer(file: &DataFile) -> Result<Arc<Footer>> {
    let version = current_version(file)?;
    if let Some(footer) = CACHE.lock().get(&file.path, version) {
        return Ok(footer);
    }
    let footer = Arc::new(Footer::read(file)?);
    CACHE.lock().insert(file.path.clone(), version, footer.clone());
    Ok(footer)
}

/// The footer of each file. Many that are not yet cached are read in parallel.
pub fn footers(files: &[&DataFile]) -> Result<Vec<Arc<Footer>>> {
    let read = |files: &[&DataFile]| files.iter().map(|file| footer(file)).collect::<Result<Vec<_>>>();
    let uncached = {
        let cache = CACHE.lock();
        files.iter().filter(|file| !cache.entries.contains_key(&file.path)).count()
    };
    if uncached < 2 * FOOTERS_PER_THREAD {
        return read(files);
    }
    let threads = (uncached / FOOTERS_PER_THREAD).min(std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| {
        let workers: Vec<_> =
            files.chunks(files.len().div_ceil(threads)).map(|part| scope.spawn(move || read(part))).collect();
        let mut footers = Vec::with_capacity(files.len());
        for worker in workers {
            footers.extend(worker.join().map_err(|panic| Error::from_panic(&*panic))??);
        }
        Ok(footers)
    })
}
