//! Turns what a user names into a [`Table`].

use std::collections::BTreeMap;
use std::path::Path;

use fulmen_common::{Condition, Error, ErrorKind, Field, Result, Settings, settings};
use fulmen_plan::{FileFormat, FunctionLibrary, Table};

use crate::listing::{list, local_path, patterns};
use crate::partitions::Discovery;
use crate::{names_match, parquet};

const INVALID_OPTION: Condition = Condition::new("INVALID_OPTIONS", "42K06", ErrorKind::IllegalArgument);
const DUPLICATE_COLUMN: Condition = Condition::new("COLUMN_ALREADY_EXISTS", "42711", ErrorKind::Analysis);

/// Reader options that would change the answer, with the session setting that each overrides and the value that
/// Fulmen implements.
const FIXED_OPTIONS: &[(&str, &str, &str)] = &[
    ("datetimeRebaseMode", "spark.sql.parquet.datetimeRebaseModeInRead", "CORRECTED"),
    ("int96RebaseMode", "spark.sql.parquet.int96RebaseModeInRead", "CORRECTED"),
    ("", "spark.sql.parquet.binaryAsString", "false"),
    ("", "spark.sql.parquet.fieldId.read.enabled", "false"),
    ("", "spark.sql.parquet.inferTimestampNTZ.enabled", "true"),
    ("", "spark.sql.parquet.int96TimestampConversion", "false"),
    ("modifiedAfter", "", ""),
    ("modifiedBefore", "", ""),
];

/// The arguments of `spark.read`, or of ``format.`path` `` in SQL.
#[derive(Clone, Debug, Default)]
pub struct TableSource {
    pub format: String,
    /// Paths, `file:` URLs, directories or globs. The option `path` counts when there are none.
    pub paths: Vec<String>,
    /// Keys have any letter case.
    pub options: BTreeMap<String, String>,
    /// Inferred if not given.
    pub schema: Option<Vec<Field>>,
}

/// Lists the files and infers what `source` leaves open. The table is named after its first path.
pub fn open_table(source: &TableSource, settings: &Settings, library: &dyn FunctionLibrary) -> Result<Table> {
    if !source.format.eq_ignore_ascii_case("parquet") {
        return Err(Error::unsupported(format_args!("the file format {}", source.format)));
    }
    let options: BTreeMap<_, _> =
        source.options.iter().map(|(key, value)| (key.to_lowercase(), value.clone())).collect();
    let option = |key: &str, setting: &str| {
        options.get(&key.to_lowercase()).map(String::as_str).or_else(|| settings.get(setting))
    };
    let flag = |key: &str, setting: &str| option(key, setting).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    for (key, setting, implemented) in FIXED_OPTIONS {
        if let Some(value) = option(key, setting).filter(|value| !value.eq_ignore_ascii_case(implemented)) {
            let name = if options.contains_key(&key.to_lowercase()) { key } else { setting };
            return Err(Error::unsupported(format_args!("reading files with {name}={value}")));
        }
    }

    let paths =
        if source.paths.is_empty() { options.get("path").cloned().into_iter().collect() } else { source.paths.clone() };
    let mut listing = list(&paths)?;
    if let Some(glob) = options.get("pathglobfilter") {
        let patterns = patterns(glob)?;
        listing.files.retain(|listed| patterns.iter().any(|pattern| pattern.matches(file_name(&listed.file.path))));
    }
    if let Some(base) = options.get("basepath") {
        let base = local_path(base)?;
        if let Some(outside) = listing.roots.iter().find(|root| !root.starts_with(&base)) {
            let (base, outside) = (base.display(), outside.display());
            return Err(INVALID_OPTION.error(format!("The option basePath is {base}, which does not hold {outside}.")));
        }
        listing.roots = vec![base];
    }
    let (partition_fields, mut files) = if flag("recursiveFileLookup", "") {
        (Vec::new(), listing.files.into_iter().map(|listed| listed.file).collect())
    } else {
        let declared = source.schema.as_deref().unwrap_or_default();
        Discovery { bases: &listing.roots, declared, settings, library }.run(listing.files)?
    };

    let case_sensitive = settings.flag(&settings::CASE_SENSITIVE);
    let mut fields = match &source.schema {
        Some(fields) => fields.iter().map(parquet::nullable_field).collect(),
        None => parquet::infer_fields(&files, flag("mergeSchema", "spark.sql.parquet.mergeSchema"), case_sensitive)?,
    };
    check_distinct(&fields, case_sensitive)?;
    check_distinct(&partition_fields, case_sensitive)?;
    let partition_field =
        |field: &Field| partition_fields.iter().find(|other| names_match(&field.name, &other.name, case_sensitive));
    if source.schema.is_some() {
        fields.retain(|field| partition_field(field).is_none());
    }
    // A column that both the files and their paths give stays, under the path's spelling, to mark its place.
    for field in &mut fields {
        field.name = partition_field(field).unwrap_or(field).name.clone();
    }
    let data_fields = fields.len();
    fields.extend(partition_fields);
    files.retain(|file| file.size > 0);
    let name = paths.first().map_or("parquet", |path| file_name(path)).into();
    Ok(Table { name, format: FileFormat::Parquet, fields, data_fields, case_sensitive, options, files })
}

/// The last part of a path that is not a glob.
fn file_name(path: &str) -> &str {
    let names = Path::new(path).iter().rev().filter_map(|name| name.to_str());
    names.into_iter().find(|name| !name.contains('*')).unwrap_or(path)
}

fn check_distinct(fields: &[Field], case_sensitive: bool) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    let key = |field: &Field| if case_sensitive { field.name.to_string() } else { field.name.to_lowercase() };
    match fields.iter().find(|field| !seen.insert(key(field))) {
        Some(field) => Err(DUPLICATE_COLUMN.error(format!("The table has two columns named `{}`.", field.name))),
        None => Ok(()),
    }
}
