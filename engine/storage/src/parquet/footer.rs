//! Parquet footers and their cache.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType as Arrow, TimeUnit};
use bytes::Bytes;
use fulmen_common::conditions::FAILED_READ_FILE;
use fulmen_common::{DataType, Field, Mode, Result};
use fulmen_plan::scratch::memory_limit;
use fulmen_plan::{DataFile, nested};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as Physical;
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;

use super::calendar::{Calendars, Rebase};
use super::schema;
use super::thrift::{LIST, Reader};
use crate::format::{InputFile, Options, map_in_parallel};
use crate::store::local::modified_nanos;
use crate::store::{PARALLEL_REQUESTS, Store, is_local};
use crate::{UNREADABLE_FOOTER, changed_error, decode, names_match};

const CACHE_BYTES: usize = 256 << 20;
/// Nor does the cache take more than this part of the process's memory.
const CACHES_PER_LIMIT: usize = 16;
/// Decoding a schema recurses.
pub(super) const DEEPEST_SCHEMA: usize = 128;
/// Fewer footers than this do not repay starting a thread.
const FOOTERS_PER_THREAD: usize = 8;
/// One request for this much of an object's end usually holds the footer, and all of a small file.
const TAIL_BYTES: std::ops::Range<u64> = 8 << 10..128 << 10;

/// A file's size, modification time and entity tag.
type Version = (u64, i64, Option<Arc<str>>);

#[derive(Debug)]
pub struct Footer {
    /// Its row counts agree, and every column chunk lies within the file.
    pub metadata: Arc<ParquetMetaData>,
    /// The file's columns as the general reader decodes them.
    pub(super) decoded: ArrowReaderMetadata,
    pub(super) calendars: Calendars,
    /// The decoded type of each leaf column.
    leaf_types: Vec<Arrow>,
    /// A small object, which came whole with its footer.
    pub(crate) content: Option<Bytes>,
}

fn starts_with(names: &[String], path: &[&str], case_sensitive: bool) -> bool {
    names.len() >= path.len() && names.iter().zip(path).all(|(name, wanted)| names_match(name, wanted, case_sensitive))
}

impl Footer {
    fn read(input: &InputFile, tail_bytes: u64) -> Result<Self> {
        let file = input.file();
        let tail = file.size.saturating_sub(tail_bytes)..file.size;
        let input = input.opened()?.fetching(vec![tail.clone()], true)?;
        let content = (tail.start == 0 && !is_local(&file.path)).then(|| input.read_range(tail)).transpose()?;
        let footer = decode(&input, || {
            let metadata = Arc::new(read_metadata(&input, file.size)?);
            check_layout(&metadata, file.size).map_err(|fault| ParquetError::General(fault.to_owned()))?;
            let (schema, leaf_types) = schema::decoded_schema(metadata.file_metadata().schema_descr())?;
            let decoded =
                ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new().with_schema(schema))?;
            let calendars = Calendars::of(|key| key_value(&metadata, key));
            Ok::<_, ParquetError>(Self { metadata, decoded, calendars, leaf_types, content })
        });
        footer.map_err(|error| match *error.condition() == FAILED_READ_FILE {
            true => UNREADABLE_FOOTER.error(error.message()),
            false => error,
        })
    }

    /// The leaf column index of the field, if that is a primitive outside any array or map.
    pub fn flat_column(&self, field: &Field, case_sensitive: bool) -> Option<usize> {
        let &[index] = &self.leaves(field, case_sensitive)[..] else { return None };
        let (leaf, path) = (self.metadata.file_metadata().schema_descr().column(index), nested::path(field));
        let names = leaf.path().parts();
        (names.len() == path.len() && starts_with(names, &path, case_sensitive) && leaf.max_rep_level() == 0)
            .then_some(index)
    }

    /// The leaf columns to read for the field. Where the file's struct lacks it, they are all of that column's.
    pub(super) fn leaves(&self, field: &Field, case_sensitive: bool) -> Vec<usize> {
        let (leaves, path) = (self.metadata.file_metadata().schema_descr().columns(), nested::path(field));
        let under = |path: &[&str]| -> Vec<usize> {
            (0..leaves.len()).filter(|&leaf| starts_with(leaves[leaf].path().parts(), path, case_sensitive)).collect()
        };
        Some(under(&path)).filter(|found| !found.is_empty()).unwrap_or_else(|| under(&path[..1]))
    }

    /// Whether the file has the top-level column that is the field, or would hold it.
    pub fn has_column(&self, field: &Field, case_sensitive: bool) -> bool {
        let name = nested::path(field)[0];
        self.decoded.schema().fields().iter().any(|stored| names_match(stored.name(), name, case_sensitive))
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
            (Arrow::Date32, Spark::Date) => self.calendars.datetime != Some(Rebase::Legacy),
            (Arrow::Timestamp(TimeUnit::Microsecond, _), Spark::Timestamp | Spark::TimestampNtz) => {
                let physical = self.metadata.file_metadata().schema_descr().column(leaf).physical_type();
                physical == Physical::INT64 && self.calendars.datetime != Some(Rebase::Legacy)
            }
            _ => false,
        }
    }

    /// The offset that [`DataFile::range`] is compared with, as in Spark.
    pub fn row_group_middle(&self, index: usize) -> u64 {
        let mut chunks = self.metadata.row_group(index).columns().iter().map(|chunk| chunk.byte_range()).peekable();
        let start = chunks.peek().map_or(0, |&(start, _)| start);
        start.saturating_add(chunks.fold(0, |sum: u64, (_, length)| sum.saturating_add(length)) / 2)
    }
}

fn read_metadata(file: &InputFile, size: u64) -> Result<ParquetMetaData, ParquetError> {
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
    version: Version,
    bytes: usize,
    used: u64,
}

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

impl Cache {
    fn get(&mut self, path: &str, version: &Version) -> Option<Arc<Footer>> {
        let entry = self.entries.get_mut(path).filter(|entry| entry.version == *version)?;
        self.clock += 1;
        entry.used = self.clock;
        Some(entry.footer.clone())
    }

    fn insert(&mut self, path: Arc<str>, version: Version, footer: Arc<Footer>) {
        let bytes = footer.metadata.memory_size() + footer.content.as_ref().map_or(0, Bytes::len);
        self.clock += 1;
        self.bytes += bytes;
        if let Some(old) = self.entries.insert(path, Entry { footer, version, bytes, used: self.clock }) {
            self.bytes -= old.bytes;
        }
        // Dropping the older half at once keeps insertion cheap on average.
        while self.bytes > CACHE_BYTES.min(memory_limit() / CACHES_PER_LIMIT) {
            let mut ages: Vec<_> = self.entries.values().map(|entry| entry.used).collect();
            let middle = (ages.len() - 1) / 2;
            let median = *ages.select_nth_unstable(middle).1;
            self.entries.retain(|_, entry| entry.used > median);
            self.bytes = self.entries.values().map(|entry| entry.bytes).sum();
        }
    }
}

/// The version of a local file as it is now, since a view may have listed it long ago. That of an object is the
/// listed one, which every read of it insists on.
fn current_version(input: &InputFile) -> Result<Version> {
    let file = input.file();
    if !is_local(&file.path) {
        return Ok((file.size, file.modified_nanos, file.version.clone()));
    }
    let metadata = std::fs::metadata(&*file.path).map_err(|cause| input.io_error(cause))?;
    match metadata.len() == file.size {
        true => Ok((file.size, modified_nanos(&metadata), None)),
        false => Err(changed_error(file)),
    }
}

pub fn footer(input: &InputFile, options: &Options) -> Result<Arc<Footer>> {
    footer_from_tail(input, TAIL_BYTES.end, options)
}

fn footer_from_tail(input: &InputFile, tail_bytes: u64, options: &Options) -> Result<Arc<Footer>> {
    let (path, version) = (&input.file().path, current_version(input)?);
    // Like Spark, standard mode asks an object store afresh for each query.
    if !is_local(path) && options.settings.mode() == Mode::Standard {
        return Footer::read(input, FOOTER_SIZE as u64).map(Arc::new);
    }
    if let Some(footer) = CACHE.lock().get(path, &version) {
        return Ok(footer);
    }
    let footer = Arc::new(Footer::read(input, tail_bytes)?);
    CACHE.lock().insert(path.clone(), version, footer.clone());
    Ok(footer)
}

/// The footer of each file, or `None` if the options say to skip it. Many that are not cached are read in parallel.
pub fn footers(files: &[&DataFile], store: &Store, options: &Options) -> Result<Vec<Option<Arc<Footer>>>> {
    let uncached = {
        let cache = CACHE.lock();
        files.iter().filter(|file| !cache.entries.contains_key(&file.path)).count()
    };
    let threads = match options.settings.mode() {
        _ if files.iter().all(|file| is_local(&file.path)) => {
            (uncached / FOOTERS_PER_THREAD).min(options.settings.threads())
        }
        Mode::Standard => options.settings.threads(),
        _ => uncached.min(PARALLEL_REQUESTS),
    };
    // Small objects stay in memory with their footers, so the more there are, the smaller they must be.
    let tail = ((CACHE_BYTES / 2 / files.len().max(1)) as u64).clamp(TAIL_BYTES.start, TAIL_BYTES.end);
    map_in_parallel(files.to_vec(), threads, |file| {
        options.tolerate(footer_from_tail(&store.input(file)?, tail, options))
    })
}
