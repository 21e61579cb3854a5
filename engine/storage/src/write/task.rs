//! Writes one stream of rows as files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::interleave;
use arrow::row::{RowConverter, SortField};
use fulmen_common::{Condition, DataType, Error, ErrorKind, Field, Result, Settings, settings};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::compact::compact;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::{Column, EvalMode, Expr, ExprKind, FunctionLibrary, OrFulmen, WriteTarget};

use super::{Manifest, directory};
use crate::format::{BATCH_ROWS, Chunker, FileWriter, Options, Writer, implementation, map_in_parallel};
use crate::store::{Store, join};

const NOT_NULL: Condition = Condition::new("NOT_NULL_ASSERT_VIOLATION", "42000", ErrorKind::Runtime);

/// Rows of several partitions are gathered up to this size before they are sorted out, so that each gets many.
const MIXED_BYTES: usize = 32 << 20;

/// Dropping it unfinished discards its files.
pub struct Task {
    files: Files,
    /// Empty for a table without partition columns.
    casts: Vec<Evaluator>,
    converter: RowConverter,
    /// Indices into `directories`, by the partition columns in Arrow's row format, and by their text.
    by_key: HashMap<Box<[u8]>, usize>,
    by_values: HashMap<Vec<Option<String>>, usize>,
    directories: Vec<Directory>,
    mixed: Chunker,
    finished: Vec<Manifest>,
}

/// What it takes to begin a file.
struct Files {
    target: Arc<WriteTarget>,
    store: Store,
    writer: Box<dyn Writer>,
    threads: usize,
    max_rows: u64,
    /// The number in the files' names.
    part: usize,
    /// Unique to this attempt at the task.
    attempt: String,
}

#[derive(Default)]
struct Directory {
    values: Vec<Option<String>>,
    /// The batch and row of each of its rows in [`Task::mixed`].
    waiting: Vec<(usize, usize)>,
    /// With its rows so far.
    open: Option<(Box<dyn FileWriter>, u64)>,
    finished: Vec<Manifest>,
}

pub(super) fn rows_per_file(options: &Options) -> Result<u64> {
    let limit = options.number::<i64>("maxRecordsPerFile", settings::MAX_RECORDS_PER_FILE.key)?;
    Ok(limit.filter(|&limit| limit > 0).map_or(u64::MAX, |limit| limit as u64))
}

impl Task {
    /// `part` is the number in the files' names.
    pub fn new(
        target: &Arc<WriteTarget>,
        part: usize,
        threads: usize,
        settings: &Settings,
        library: &dyn FunctionLibrary,
    ) -> Result<Self> {
        let options = Options::new(&target.options, settings);
        let mode = if settings.flag(&settings::ANSI) { EvalMode::Ansi } else { EvalMode::Legacy };
        let cast = |field: &Field| {
            let input = Column::new(field.name.clone(), field.data_type.clone(), true);
            let time_zone = Some(options.time_zone().into());
            let cast = ExprKind::Cast { input: input.expr().into(), mode, time_zone };
            Evaluator::new(&Expr::new(cast, DataType::String, true), &[input.id], library)
        };
        let keys = target.partition_fields().iter().map(|field| SortField::new(to_arrow(&field.data_type)));
        let (time, random) = (&target.job[..18], uuid::Uuid::new_v4().to_string());
        Ok(Self {
            casts: target.partition_fields().iter().map(cast).collect::<Result<_>>()?,
            converter: RowConverter::new(keys.collect()).or_fulmen()?,
            files: Files {
                target: target.clone(),
                store: Store::new(&options),
                writer: implementation(target.format)?.writer(&target.fields[..target.data_fields], &options)?,
                threads,
                max_rows: rows_per_file(&options)?,
                part,
                attempt: format!("{time}{}", &random[18..]),
            },
            by_key: HashMap::new(),
            by_values: HashMap::new(),
            directories: Vec::new(),
            mixed: Chunker::new(usize::MAX, MIXED_BYTES),
            finished: Vec::new(),
        })
    }

    /// Takes rows of the target's fields.
    pub fn write(&mut self, mut batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let mut columns = self.files.target.fields.iter().zip(batch.columns());
        if let Some((field, _)) = columns.find(|(field, column)| !field.nullable && column.logical_null_count() > 0) {
            return Err(NOT_NULL.error(format!("The column `{}` cannot be null.", field.name)));
        }
        if self.casts.is_empty() {
            self.directories.resize_with(1, Directory::default);
            return self.directories[0].write(batch, &self.files);
        }
        let columns: Vec<_> = self.casts.iter().map(|_| batch.remove_column(self.files.target.data_fields)).collect();
        let (keys, mut previous) = (self.converter.convert_columns(&columns).or_fulmen()?, None);
        for (row, key) in keys.iter().enumerate() {
            let known = previous.filter(|(last, _)| *last == key).map(|(_, index)| index);
            let index = match known.or_else(|| self.by_key.get(key.data()).copied()) {
                Some(index) => index,
                None => self.add_directory(key.data(), &columns, row)?,
            };
            self.directories[index].waiting.push((self.mixed.len(), row));
            previous = Some((key, index));
        }
        if self.mixed.push(batch) { self.sort_out(|_| Ok(())) } else { Ok(()) }
    }

    fn add_directory(&mut self, key: &[u8], columns: &[ArrayRef], row: usize) -> Result<usize> {
        let text = |(cast, column): (&Evaluator, &ArrayRef)| {
            let texts = cast.evaluate(&[column.slice(row, 1)], 1)?;
            Ok(texts
                .as_string_view()
                .iter()
                .flatten()
                .find(|text| !["", crate::partitions::NULL_DIRECTORY].contains(text))
                .map(str::to_owned))
        };
        let values: Vec<_> = self.casts.iter().zip(columns).map(text).collect::<Result<_>>()?;
        let index = *self.by_values.entry(values.clone()).or_insert(self.directories.len());
        if index == self.directories.len() {
            self.directories.push(Directory { values, ..Directory::default() });
        }
        self.by_key.insert(key.into(), index);
        Ok(index)
    }

    /// Hands each directory its waiting rows, and `then` acts on it.
    fn sort_out(&mut self, then: impl Fn(&mut Directory) -> Result<()> + Sync) -> Result<()> {
        let (batches, files) = (self.mixed.take(), &self.files);
        let pieces = |column| batches.iter().map(|batch| batch.column(column).as_ref()).collect();
        let columns: Vec<Vec<&dyn Array>> = (0..files.target.data_fields).map(pieces).collect();
        let work = |directory: &mut Directory| {
            for rows in std::mem::take(&mut directory.waiting).chunks(BATCH_ROWS) {
                let arrays = columns.iter().map(|pieces| interleave(pieces, rows).and_then(compact));
                let arrays = arrays.collect::<Result<_, _>>().or_fulmen()?;
                directory.write(RecordBatch::try_new(batches[0].schema(), arrays).or_fulmen()?, files)?;
            }
            then(directory)
        };
        map_in_parallel(self.directories.iter_mut().collect(), files.threads, work).map(drop)
    }

    /// About how much memory holds rows.
    pub fn buffered_bytes(&self) -> usize {
        self.mixed.bytes() + self.directories.iter().map(Directory::buffered_bytes).sum::<usize>()
    }

    /// Frees memory, at the cost of smaller row groups, or of more files if that is not enough.
    pub fn release(&mut self) -> Result<()> {
        let before = self.buffered_bytes();
        self.sort_out(|directory| directory.open.iter_mut().try_for_each(|(writer, _)| writer.flush()))?;
        if self.directories.len() > 1 && self.buffered_bytes() > before / 2 {
            self.sort_out(Directory::close)
        } else {
            Ok(())
        }
    }

    /// Ends the open files. Further rows go to files with the number `part`.
    pub fn begin_part(&mut self, part: usize) -> Result<()> {
        if part != self.files.part {
            self.close_all()?;
            self.files.part = part;
        }
        Ok(())
    }

    fn close_all(&mut self) -> Result<()> {
        self.sort_out(Directory::close)?;
        self.finished.extend(self.directories.drain(..).flat_map(|directory| directory.finished));
        self.by_key.clear();
        self.by_values.clear();
        Ok(())
    }

    /// The manifests. As in Spark, the first task of a table without partition columns makes a file even for no
    /// rows, which keeps the schema.
    pub fn finish(mut self, is_first: bool) -> Result<Vec<String>> {
        if is_first && self.casts.is_empty() && self.directories.is_empty() && self.finished.is_empty() {
            let mut directory = Directory::default();
            directory.open = Some((directory.create(&self.files)?, 0));
            self.directories.push(directory);
        }
        self.close_all()?;
        std::mem::take(&mut self.finished)
            .iter()
            .map(|file| serde_json::to_string(file).map_err(Error::internal))
            .collect()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let finished = self.directories.iter().flat_map(|directory| &directory.finished).chain(&self.finished);
        self.files.store.discard(finished.map(|manifest| &manifest.file));
    }
}

impl Directory {
    fn create(&self, files: &Files) -> Result<Box<dyn FileWriter>> {
        let Files { target, part, attempt, writer, .. } = files;
        let separator = if self.values.is_empty() { '-' } else { '.' };
        let name = format!("part-{part:05}-{attempt}{separator}c{:03}{}", self.finished.len(), writer.extension());
        let output = files.store.create(join(&directory(target, &self.values), &name), &target.staging)?;
        writer.create(output, files.threads)
    }

    fn write(&mut self, mut batch: RecordBatch, files: &Files) -> Result<()> {
        while batch.num_rows() > 0 {
            let (mut writer, rows) = self.open.take().map_or_else(|| Ok::<_, Error>((self.create(files)?, 0)), Ok)?;
            let taken = (files.max_rows - rows).min(batch.num_rows() as u64) as usize;
            writer.write(batch.slice(0, taken))?;
            batch = batch.slice(taken, batch.num_rows() - taken);
            self.open = Some((writer, rows + taken as u64));
            if rows + taken as u64 == files.max_rows {
                self.close()?;
            }
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        if let Some((writer, rows)) = self.open.take() {
            self.finished.push(Manifest { file: writer.finish()?.finish()?, rows, partition: self.values.clone() });
        }
        Ok(())
    }

    fn buffered_bytes(&self) -> usize {
        size_of_val(&self.waiting[..]) + self.open.as_ref().map_or(0, |(writer, _)| writer.buffered_bytes())
    }
}
