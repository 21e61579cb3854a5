//! Converts the fields of CSV records to the columns of a schema.

use fulmen_common::ErrorKind::Unsupported;
use fulmen_common::{Condition, DataType as T, Field, Result};
use fulmen_plan::kernels::variant::{Builder, Item};
use itertools::Itertools;

use super::split::{Layout, Record, Splitter};
use super::{MALFORMED_CSV, SpecialFloats};
use crate::column::Column;
use crate::faults::{Faults, MALFORMED_RECORD, excerpt, malformed};
use crate::scalars::{Scalars, boolean, exact_decimal};
use crate::{Options, RowParser, Rows};

const UNSUPPORTED_TYPE: Condition = Condition::new("UNSUPPORTED_DATATYPE", "0A000", Unsupported);

pub struct Parser {
    splitter: Splitter,
    /// Each with the place of its field in a record.
    columns: Vec<(usize, Column)>,
    faults: Faults,
    scalars: Scalars,
    special_floats: SpecialFloats,
    /// The names of a record's fields.
    names: Vec<String>,
    /// Whether a record with another number of fields is malformed.
    counts_fields: bool,
    expects_header: bool,
    /// Whether a header must have the schema's names, and by exact letter case.
    checks_header: Option<bool>,
    variants: Variants,
    /// The records that were pushed, and which of them stand for rows of nulls.
    pushed: String,
    null_rows: Vec<usize>,
}

/// Makes variants of fields.
struct Variants {
    /// Whether a whole record becomes one.
    are_whole: bool,
    prefers_date: bool,
    timestamp_type: T,
    /// For each field, how many of the types that are tried in turn have failed on it.
    failures: Vec<usize>,
    builder: Builder,
}

impl Parser {
    /// Reads the `wanted` ones of `fields`. The header is looked for only if `expects_header`.
    pub fn new(
        fields: &[Field],
        wanted: &[usize],
        layout: Layout,
        expects_header: bool,
        options: &Options,
    ) -> Result<Self> {
        if let Some(field) = fields.iter().find(|field| field.data_type.is_nested()) {
            return Err(UNSUPPORTED_TYPE.error(format!("CSV cannot hold the type \"{}\".", field.data_type.sql())));
        }
        let corrupt = fields.iter().position(|field| *field.name == *options.corrupt_column());
        let (faults, _) = Faults::new(&wanted.iter().map(|&index| fields[index].clone()).collect_vec(), options);
        let columns = wanted.iter().filter(|&&index| Some(index) != corrupt).map(|&index| {
            (index - usize::from(corrupt.is_some_and(|corrupt| corrupt < index)), Column::of(&fields[index]))
        });
        let (columns, names) = (columns.collect_vec(), Faults::new(fields, options).1);
        let prunes = layout == Layout::Lines && options.flag("session.columnPruning", true)?;
        let are_whole = options.variant_column().is_some();
        let variants = Variants {
            are_whole,
            prefers_date: options.flag("preferDate", true)?,
            timestamp_type: options.timestamp_type(),
            failures: Vec::new(),
            builder: Builder::default(),
        };
        let counts_fields = !are_whole && (columns.len() == names.len() || !options.flag("columnPruning", prunes)?);
        let mut splitter = Splitter::new(layout, options)?;
        if layout == Layout::Lines && !counts_fields && !are_whole {
            splitter.needed_fields = columns.iter().map(|(place, _)| place + 1).max().unwrap_or(0);
        }
        Ok(Self {
            splitter,
            counts_fields,
            columns,
            faults,
            scalars: Scalars::new(options, "session.csvFallback")?,
            special_floats: SpecialFloats::new(options),
            names: names.iter().filter(|_| !are_whole).map(|field| field.name.to_string()).collect(),
            expects_header: expects_header && options.flag("header", false)?,
            checks_header: (!options.flag("enforceSchema", true)?).then_some(options.case_sensitive()?),
            variants,
            pushed: String::new(),
            null_rows: Vec::new(),
        })
    }

    /// Whether a line is left out, being blank or a comment.
    pub fn ignores(&self, line: &str) -> bool {
        self.splitter.is_ignored(line)
    }

    /// Parses up to `max_rows` records of a file, and gives how much text was used. The rest must begin the next text.
    pub fn parse(&mut self, text: &str, is_last: bool, max_rows: usize) -> Result<(Rows, usize)> {
        self.splitter.max_records = max_rows;
        let used = self.splitter.split(text, 0, is_last)?;
        Ok((self.convert(text)?, used))
    }

    /// Whether records need the file's header for their meaning.
    pub fn needs_header(&self) -> bool {
        self.variants.are_whole
    }

    fn take_header(&mut self, text: &str) -> Result<()> {
        let header = self.splitter.records.remove(0);
        let found = self.splitter.fields(text, &header).into_iter().map(Option::unwrap_or_default).collect_vec();
        self.expects_header = false;
        if self.variants.are_whole {
            (self.names, self.counts_fields) = (found, true);
        } else if let Some(case_sensitive) = self.checks_header {
            let matches = |place: usize| {
                let (found, name) = (found.get(place).map_or("", String::as_str), &self.names[place]);
                found == name || (!case_sensitive && found.to_lowercase() == name.to_lowercase())
            };
            let is_same = match self.counts_fields {
                true => found.len() == self.names.len() && (0..found.len()).all(matches),
                false => self.columns.iter().all(|(place, _)| matches(*place)),
            };
            if !is_same {
                let (found, names) = (excerpt(&found.join(", ")), excerpt(&self.names.join(", ")));
                return Err(
                    MALFORMED_CSV.error(format!("The header has the names {found}, but the schema has {names}."))
                );
            }
        }
        Ok(())
    }

    fn convert(&mut self, text: &str) -> Result<Rows> {
        if self.expects_header && !self.splitter.records.is_empty() {
            self.take_header(text)?;
        }
        let Self { splitter, scalars, special_floats, variants, names, .. } = self;
        // Each malformed row, with the column that failed, if one did.
        let mut bad: Vec<(usize, Option<usize>)> = Vec::new();
        if self.counts_fields {
            let miscounted = splitter.records.iter().positions(|record| record.len() != names.len());
            bad.extend(miscounted.filter(|row| self.null_rows.binary_search(row).is_err()).map(|row| (row, None)));
        }
        for (index, (place, column)) in self.columns.iter_mut().enumerate() {
            let is_floating = column.data_type.is_floating();
            if column.data_type == T::Variant {
                splitter
                    .records
                    .iter()
                    .try_for_each(|it| variants.push(column, splitter, text, it, *place, names, scalars))?;
                continue;
            }
            column.reserve(splitter.records.len());
            for (row, record) in splitter.records.iter().enumerate() {
                match splitter.field(text, record, *place) {
                    Some(field) if is_floating && let Some(value) = special_floats.get(field) => {
                        column.push_float(value)
                    }
                    Some(field) if scalars.push(column, field)? => {}
                    None if *place >= record.len() => column.push_absent(),
                    field => {
                        column.push_null();
                        bad.extend(field.map(|_| (row, Some(index))));
                    }
                }
            }
        }
        bad.sort_unstable();
        bad.dedup_by_key(|(row, _)| *row);
        for (row, column) in bad {
            let record = &splitter.records[row];
            let cause = || match column.map(|index| &self.columns[index]) {
                Some((place, column)) => {
                    let field = excerpt(splitter.field(text, record, *place).unwrap_or_default());
                    format!("'{field}' in the column `{}` is not a \"{}\"", names[*place], column.data_type.sql())
                }
                None => format!("it has {} fields instead of {}", record.len(), names.len()),
            };
            let line = text[record.text.clone()].trim_end_matches(['\r', '\n']);
            // Spark keeps no text for a record without fields.
            self.faults.mark(row..row + record.len().min(1), line, || malformed(MALFORMED_RECORD, line, cause()))?;
        }
        let count = splitter.records.len();
        splitter.clear();
        self.null_rows.clear();
        self.faults.finish(self.columns.iter_mut().map(|(_, column)| column.finish()).try_collect()?, count)
    }
}

impl RowParser for Parser {
    fn push(&mut self, record: &str) -> Result<usize> {
        let (start, before) = (self.pushed.len(), self.splitter.records.len());
        self.pushed.push_str(record);
        self.splitter.split(&self.pushed, start, true)?;
        self.splitter.records.truncate(before + 1);
        if self.splitter.records.len() == before {
            self.splitter.push_empty();
        }
        Ok(1)
    }

    fn push_null(&mut self) {
        self.null_rows.push(self.splitter.records.len());
        self.splitter.push_empty();
    }

    fn finish(&mut self) -> Result<Rows> {
        let text = std::mem::take(&mut self.pushed);
        self.convert(&text)
    }
}

impl Variants {
    #[expect(clippy::too_many_arguments, reason = "they are the parser's parts, borrowed apart")]
    fn push(
        &mut self,
        column: &mut Column,
        splitter: &Splitter,
        text: &str,
        record: &Record,
        place: usize,
        names: &[String],
        scalars: &Scalars,
    ) -> Result<()> {
        self.builder.clear();
        if self.are_whole {
            let open = self.builder.open();
            for place in 0..if names.is_empty() { record.len() } else { record.len().min(names.len()) } {
                self.builder.key(&names.get(place).cloned().unwrap_or_else(|| format!("_c{place}")));
                self.push_field(splitter.field(text, record, place), place, scalars)?;
            }
            self.builder.close_object(open, false)?;
        } else if place < record.len() {
            self.push_field(splitter.field(text, record, place), place, scalars)?;
        } else {
            column.push_null();
            return Ok(());
        }
        column.push_variant(self.builder.finish()?);
        Ok(())
    }

    /// As in Spark, a type that has failed on a column is not tried on it again.
    fn push_field(&mut self, field: Option<&str>, place: usize, scalars: &Scalars) -> Result<()> {
        let Some(text) = field else { return self.builder.push(Item::Null) };
        self.failures.resize(self.failures.len().max(place + 1), 0);
        loop {
            let item = match self.failures[place] {
                0 => text.parse().ok().map(Item::Long),
                1 => scalars.localised(text, exact_decimal)?.map(|(unscaled, scale)| Item::Decimal(unscaled, scale)),
                2 if self.prefers_date && scalars.is_formatted_date(text)? => scalars.date(text)?.map(Item::Date),
                3 if self.timestamp_type == T::TimestampNtz => scalars.timestamp_ntz(text)?.map(Item::TimestampNtz),
                2 | 3 => None,
                4 => scalars.timestamp(text)?.map(Item::Timestamp),
                5 => boolean(text).map(Item::Boolean),
                _ => Some(Item::String(text)),
            };
            match item {
                Some(item) => return self.builder.push(item),
                None => self.failures[place] += 1,
            }
        }
    }
}
