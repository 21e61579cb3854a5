//! Turns what a user names into a [`Table`].

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use fulmen_common::{DataType, Error, Field, Result, Settings};
use fulmen_plan::{DataFile, FileFormat, FunctionLibrary, Table, Value};

use crate::format::{self, Options, check_types, implementation};
use crate::globs::patterns;
use crate::listing::{Listing, list, list_existing};
use crate::partitions::{Discovery, Partition, parse_text_rows, parse_texts};
use crate::store::{Store, file_name, hadoop_properties, is_local, normalize, parent, relative};
use crate::types::{check_distinct, nullable_field};
use crate::{delta, names_match};

/// Spark reads larger files first. In a table up to this size, where people look at the order, so does Fulmen.
const SMALL_TABLE_BYTES: u64 = 4 << 20;

/// The arguments of `spark.read`, or of ``format.`path` `` in SQL.
#[derive(Clone, Default)]
pub struct TableSource {
    pub format: String,
    /// Paths, URLs, directories or globs. The option `path` counts when there are none.
    pub paths: Vec<String>,
    /// Keys have any letter case.
    pub options: BTreeMap<String, String>,
    /// Inferred if not given.
    pub schema: Option<Vec<Field>>,
}

impl TableSource {
    pub(crate) fn locations(&self, options: &Options) -> Vec<String> {
        if self.paths.is_empty() {
            options.get("path").map(str::to_owned).into_iter().collect()
        } else {
            self.paths.clone()
        }
    }
}

/// Lists the files and infers what `source` leaves open. The table is named after its first path.
pub fn open_table(source: &TableSource, settings: &Settings, library: &dyn FunctionLibrary) -> Result<Table> {
    let options = Options::new(&source.options, settings);
    if delta::is_delta(&source.format) {
        return delta::open(source, options, library);
    }
    let format = format::named(&source.format)?;
    let (store, locations) = (Store::new(&options), source.locations(&options));
    let mut listing = list(&locations, &store)?;
    filter_files(&mut listing, &options, library)?;
    if let Some(base) = options.get("basePath").map(normalize).transpose()? {
        if let Some(outside) = listing.roots.iter().find(|root| relative(root, &base).is_none()) {
            return Err(options.invalid("basePath", "", &format!("a directory that holds {outside}")));
        }
        listing.roots = vec![base];
    }
    let (partition_fields, files) = if options.flag("recursiveFileLookup", "", false)? {
        (Vec::new(), listing.files.into_iter().map(|listed| listed.file).collect())
    } else {
        let declared = source.schema.as_deref().unwrap_or_default();
        let bases = listing.roots.iter().map(String::as_str).collect();
        Discovery { bases, declared, options: &options, library }.run(listing.files)?
    };
    Parts { format, options, partition_fields, files, keeps_places: false }.into_table(source, &store)
}

/// Opens a table whose columns and partitions a catalog knows. Directories that are missing hold no rows.
pub fn open_partitioned(
    source: &TableSource,
    partition_by: &[String],
    partitions: &[Partition],
    settings: &Settings,
    library: &dyn FunctionLibrary,
) -> Result<Table> {
    if delta::is_delta(&source.format) {
        return open_table(source, settings, library);
    }
    let (format, options) = (format::named(&source.format)?, Options::new(&source.options, settings));
    let store = Store::new(&options);
    let mut roots = source.locations(&options).iter().map(|root| normalize(root)).collect::<Result<Vec<_>>>()?;
    let directories = partitions.iter().map(|partition| normalize(&partition.location)).collect::<Result<Vec<_>>>()?;
    let is_outside = |path: &&String| roots.iter().all(|root| relative(path, root).is_none());
    roots.extend(directories.iter().filter(is_outside).cloned().collect::<Vec<_>>());
    let mut listing = list_existing(&roots, &store)?;
    filter_files(&mut listing, &options, library)?;

    let declared = |name: &String| {
        let field =
            source.schema.iter().flatten().find(|field| names_match(&field.name, name, options.case_sensitive()));
        field.map(nullable_field).ok_or_else(|| Error::internal(format_args!("The schema lacks the column {name}")))
    };
    let partition_fields = partition_by.iter().map(declared).collect::<Result<Vec<_>>>()?;
    let mut files = Vec::new();
    if partition_by.is_empty() {
        let is_recursive = options.flag("recursiveFileLookup", "", false)?;
        files.extend(
            listing.files.into_iter().filter(|listed| is_recursive || !listed.nested).map(|listed| listed.file),
        );
    } else {
        let mut by_directory: HashMap<&str, BTreeMap<&str, &DataFile>> = HashMap::new();
        for file in listing.files.iter().map(|listed| &listed.file) {
            by_directory.entry(parent(&file.path).unwrap_or_default()).or_default().insert(&file.path, file);
        }
        let text = |row: usize, field: usize| partitions[row].values.get(field)?.as_deref();
        let rows = parse_text_rows(&partition_fields, partitions.len(), text, &options, library)?;
        for (directory, values) in directories.iter().zip(rows) {
            let inside = by_directory.get(directory.as_str()).into_iter().flat_map(BTreeMap::values);
            files.extend(inside.map(|&file| DataFile { partition_values: values.clone(), ..file.clone() }));
        }
    }
    Parts { format, options, partition_fields, files, keeps_places: false }.into_table(source, &store)
}

fn filter_files(listing: &mut Listing, options: &Options, library: &dyn FunctionLibrary) -> Result<()> {
    if let Some(glob) = options.get("pathGlobFilter") {
        let patterns = patterns(glob)?;
        listing.files.retain(|listed| patterns.iter().any(|pattern| pattern.matches(file_name(&listed.file.path))));
    }
    for (key, sign) in [("modifiedAfter", 1), ("modifiedBefore", -1)] {
        let Some(text) = options.get(key) else { continue };
        let parsed = parse_texts(&Field::new(key, DataType::Timestamp, true), &[Some(text)], options, library);
        let Ok(&[Value::Integer(micros)]) = parsed.as_deref() else {
            return Err(options.invalid(key, "", "a timestamp such as 2024-06-01T13:00:00"));
        };
        listing.files.retain(|listed| (listed.file.modified_micros().cmp(&micros) as i8) == sign);
    }
    Ok(())
}

/// A table but for its data fields.
pub(crate) struct Parts {
    pub format: FileFormat,
    pub options: Options,
    pub partition_fields: Vec<Field>,
    pub files: Vec<DataFile>,
    /// Whether partition columns stand where a declared schema has them, instead of last.
    pub keeps_places: bool,
}

impl Parts {
    pub fn into_table(self, source: &TableSource, store: &Store) -> Result<Table> {
        let Self { format, options, partition_fields, mut files, keeps_places } = self;
        let (implementation, case_sensitive) = (implementation(format)?, options.case_sensitive());
        let fields = match &source.schema {
            Some(fields) => fields.clone(),
            None => {
                let inputs = files.iter().map(|file| store.input(file)).collect::<Result<Vec<_>>>()?;
                implementation.infer_schema(&inputs, &options)?
            }
        };
        let mut fields: Vec<_> = fields.iter().map(nullable_field).collect();
        check_distinct(&fields, case_sensitive)?;
        check_distinct(&partition_fields, case_sensitive)?;
        let partition_field =
            |field: &Field| partition_fields.iter().find(|other| names_match(&field.name, &other.name, case_sensitive));
        if source.schema.is_some() && !keeps_places {
            fields.retain(|field| partition_field(field).is_none());
        }
        check_types(format, &fields)?;
        if format != FileFormat::Parquet {
            implementation.reader(&fields, &(0..fields.len()).collect::<Vec<_>>(), &options)?;
        }
        // A column that both the files and their paths give stays, under the path's spelling, to mark its place.
        for field in &mut fields {
            field.name = partition_field(field).unwrap_or(field).name.clone();
        }
        let data_fields = fields.len();
        fields.extend(partition_fields);
        files.retain(|file| file.size > 0);
        if files.iter().map(|file| file.size).sum::<u64>() <= SMALL_TABLE_BYTES {
            files.sort_by_key(|file| Reverse(file.size));
        }
        // The optimizer reads footers without the session's settings at hand.
        let is_remote = files.iter().any(|file| !is_local(&file.path));
        let access = hadoop_properties(&options.settings).filter(|_| is_remote);
        let locations = source.locations(&options).iter().map(|path| normalize(path)).collect::<Result<Vec<_>>>()?;
        let name = locations.first().map_or(format.to_string(), |path| table_name(path).into()).into();
        let options = access.chain(options.values().clone()).collect();
        Ok(Table { name, locations, format, fields, data_fields, case_sensitive, options, files })
    }
}

/// The last part of a path that is not a glob.
fn table_name(path: &str) -> &str {
    path.rsplit('/').find(|name| !name.is_empty() && !name.contains('*')).unwrap_or(path)
}
