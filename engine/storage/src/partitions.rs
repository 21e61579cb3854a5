//! Columns that `name=value` directories give to the files under them.

use std::collections::HashSet;
use std::fmt::Write;

use fulmen_common::{Condition, DataType, ErrorKind, Field, Result};
use fulmen_plan::eval::Evaluator;
use fulmen_plan::kernels::parse::with_ascii_digits;
use fulmen_plan::scalar::{to_array, value_at};
use fulmen_plan::{Column, DataFile, EvalMode, Expr, ExprKind, FunctionLibrary, Value};

use crate::format::Options;
use crate::listing::{ListedFile, list_existing};
use crate::names_match;
use crate::partition_types::Inference;
use crate::store::{Store, ancestors, file_name, normalize, parent, relative};

const CONFLICTING_DIRECTORIES: Condition =
    Condition::new("CONFLICTING_DIRECTORY_STRUCTURES", "KD009", ErrorKind::Runtime);
const CONFLICTING_NAMES: Condition = Condition::new("CONFLICTING_PARTITION_COLUMN_NAMES", "KD009", ErrorKind::Runtime);
const INVALID_VALUE: Condition = Condition::new("INVALID_PARTITION_VALUE", "42846", ErrorKind::Runtime);
pub(crate) const NULL_DIRECTORY: &str = "__HIVE_DEFAULT_PARTITION__";

/// A partition that a catalog knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Cast to strings.
    pub values: Vec<Option<String>>,
    pub location: String,
}

pub fn can_partition_by(data_type: &DataType) -> bool {
    use DataType::{CalendarInterval, Collated, Null, Spatial, Variant};
    !data_type.is_nested() && !matches!(data_type, CalendarInterval | Collated(_) | Null | Spatial(_) | Variant)
}

/// The directories of a partition below its table, such as `a=1/b=x%2Fy`.
pub fn partition_path(names: &[String], values: &[Option<String>]) -> String {
    let directory = |(name, value): (&String, &Option<String>)| match value.as_deref() {
        None | Some("") => format!("{}={NULL_DIRECTORY}", escape(name)),
        Some(value) => format!("{}={}", escape(name), escape(value)),
    };
    names.iter().zip(values).map(directory).collect::<Vec<_>>().join("/")
}

fn escape(text: &str) -> String {
    text.chars().fold(String::new(), |mut escaped, character| {
        match character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) {
            true => drop(write!(escaped, "%{:02X}", character as u32)),
            false => escaped.push(character),
        }
        escaped
    })
}

/// As in Hive, each escape is a character, not a byte of one.
pub(crate) fn unescape(text: &str) -> String {
    let mut pieces = text.split('%');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |mut plain, piece| {
        let digits = piece.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let code = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        plain.push(code.map_or('%', char::from));
        plain + &piece[code.map_or(0, |_| 2)..]
    })
}

/// The column in a directory's name, and its value, still escaped.
fn column_of(directory: &str) -> Option<(String, Option<&str>)> {
    let (name, value) = directory.split_once('=').filter(|(name, _)| !name.is_empty())?;
    Some((unescape(name), (value != NULL_DIRECTORY).then_some(value)))
}

/// The partitions by `names` that hold files under a table's location.
pub fn find_partitions(location: &str, names: &[String], options: &Options) -> Result<Vec<Partition>> {
    let root = normalize(location)?;
    let partition = |listed: &ListedFile| {
        let directories: Vec<_> = relative(parent(&listed.file.path)?, &root)?.split('/').take(names.len()).collect();
        let value = |(index, wanted): (usize, &String)| {
            let (name, value) = column_of(directories.get(index)?)?;
            names_match(&name, wanted, options.case_sensitive()).then(|| value.map(unescape))
        };
        let values = names.iter().enumerate().map(value).collect::<Option<_>>()?;
        Some(Partition { values, location: format!("{root}/{}", directories.join("/")) })
    };
    let listing = list_existing(std::slice::from_ref(&root), &Store::new(options))?;
    let mut partitions: Vec<_> = listing.files.iter().filter_map(partition).collect();
    partitions.dedup();
    Ok(partitions)
}

pub(crate) struct Discovery<'a> {
    /// Directory names at and above these are not columns.
    pub bases: HashSet<&'a str>,
    /// Types that the user gave.
    pub declared: &'a [Field],
    pub options: &'a Options,
    pub library: &'a dyn FunctionLibrary,
}

/// What the directories above one file say.
struct Location {
    base: String,
    names: Vec<String>,
    /// Still escaped.
    values: Vec<Option<String>>,
}

impl Discovery<'_> {
    /// The partition fields and the table's files. As in Spark, a partitioned table has no files outside its
    /// partitions, and any other table has none in subdirectories.
    pub fn run(&self, listed: Vec<ListedFile>) -> Result<(Vec<Field>, Vec<DataFile>)> {
        let locations: Vec<_> = listed.iter().map(|listed| self.locate(&listed.file.path)).collect();
        let Some(first) = locations.iter().find(|location| !location.names.is_empty()) else {
            let files = listed.into_iter().filter(|listed| !listed.nested).map(|listed| listed.file);
            return Ok((Vec::new(), files.collect()));
        };
        let ignores_others =
            self.options.flag("ignoreInvalidPartitionPaths", "spark.sql.files.ignoreInvalidPartitionPaths", false)?;
        let mut checked = locations.iter().filter(|location| !(ignores_others && location.names.is_empty()));
        checked.try_for_each(|location| check_agreement(first, location))?;
        let (mut files, rows): (Vec<_>, Vec<_>) = listed
            .into_iter()
            .zip(&locations)
            .filter(|(_, location)| !location.names.is_empty())
            .map(|(listed, location)| (listed.file, &location.values))
            .unzip();
        let mut fields = Vec::new();
        for (index, name) in first.names.iter().enumerate() {
            let escaped = || rows.iter().map(|row| row[index].as_deref());
            let field = self.field(name, escaped().flatten())?;
            let plain = |text: &str| match unescape(text) {
                // Spark leaves these escaped.
                _ if field.data_type == DataType::Binary => text.to_owned(),
                number if field.data_type.is_numeric() => with_ascii_digits(&number).into_owned(),
                other => other,
            };
            let texts: Vec<_> = escaped().map(|text| text.map(plain)).collect();
            let texts: Vec<_> = texts.iter().map(Option::as_deref).collect();
            for (file, value) in files.iter_mut().zip(parse_texts(&field, &texts, self.options, self.library)?) {
                file.partition_values.push(value);
            }
            fields.push(field);
        }
        Ok((fields, files))
    }

    fn locate(&self, file: &str) -> Location {
        let directory = parent(file).unwrap_or(file);
        let mut location = Location { base: directory.to_owned(), names: Vec::new(), values: Vec::new() };
        for current in ancestors(directory).take_while(|current| !self.bases.contains(current)) {
            match column_of(file_name(current)) {
                Some((name, value)) => {
                    location.names.insert(0, name);
                    location.values.insert(0, value.map(str::to_owned));
                    location.base = parent(current).unwrap_or(current).to_owned();
                }
                None if location.names.is_empty() => {}
                None => break,
            }
        }
        location
    }

    fn field<'v>(&self, name: &str, escaped: impl Iterator<Item = &'v str>) -> Result<Field> {
        let case_sensitive = self.options.case_sensitive();
        if let Some(declared) = self.declared.iter().find(|field| names_match(&field.name, name, case_sensitive)) {
            return Ok(crate::types::nullable_field(declared));
        }
        let inference = self.options.settings.get("spark.sql.sources.partitionColumnTypeInference.enabled");
        let data_type = match inference.is_some_and(|value| value.eq_ignore_ascii_case("false")) {
            true => DataType::String,
            false => Inference::new(self.options)?.column_type(escaped),
        };
        Ok(Field::new(name, data_type, true))
    }
}

/// For each of `rows`, the values of `fields`. `text` gives the one of a row and a field as it was written.
pub(crate) fn parse_text_rows<'a>(
    fields: &[Field],
    rows: usize,
    text: impl Fn(usize, usize) -> Option<&'a str>,
    options: &Options,
    library: &dyn FunctionLibrary,
) -> Result<Vec<Vec<Value>>> {
    let mut parsed = vec![Vec::new(); rows];
    for (index, field) in fields.iter().enumerate() {
        let texts: Vec<_> = (0..rows).map(|row| text(row, index)).collect();
        parsed.iter_mut().zip(parse_texts(field, &texts, options, library)?).for_each(|(row, value)| row.push(value));
    }
    Ok(parsed)
}

/// The values of a column that were written as `texts`.
pub(crate) fn parse_texts(
    field: &Field,
    texts: &[Option<&str>],
    options: &Options,
    library: &dyn FunctionLibrary,
) -> Result<Vec<Value>> {
    let strings: Vec<_> =
        texts.iter().map(|text| text.map_or(Value::Null, |text| Value::String(text.into()))).collect();
    if field.data_type.is_string() || field.data_type == DataType::Null {
        return Ok(strings);
    }
    let input = Column::new(field.name.clone(), DataType::String, true);
    let time_zone = Some(options.time_zone().into());
    let cast = ExprKind::Cast { input: input.expr().into(), mode: EvalMode::Try, time_zone };
    let evaluator = Evaluator::new(&Expr::new(cast, field.data_type.clone(), true), &[input.id], library)?;
    let parsed = evaluator.evaluate(&[to_array(&strings, &DataType::String)?], strings.len())?;
    let validates = options.flag("", "spark.sql.sources.validatePartitionColumns", true)?;
    let value = |(row, text): (usize, &Option<&str>)| match (value_at(&parsed, row, &field.data_type)?, text) {
        (Value::Null, Some(text)) if validates => Err(INVALID_VALUE.error(format!(
            "The value '{text}' of the partition column `{}` is not a valid {}.",
            field.name,
            field.data_type.sql()
        ))),
        (value, _) => Ok(value),
    };
    texts.iter().enumerate().map(value).collect()
}

fn check_agreement(first: &Location, other: &Location) -> Result<()> {
    if first.base != other.base {
        return Err(CONFLICTING_DIRECTORIES.error(format!(
            "The files belong to tables in both {} and {}. Set the option basePath, or read them separately.",
            first.base, other.base
        )));
    }
    let same_names = first.names.len() == other.names.len()
        && first.names.iter().zip(&other.names).all(|(left, right)| names_match(left, right, false));
    if !same_names && !other.names.is_empty() {
        return Err(CONFLICTING_NAMES.error(format!(
            "Under {}, some files are partitioned by ({}) and others by ({}).",
            first.base,
            first.names.join(", "),
            other.names.join(", ")
        )));
    }
    Ok(())
}
