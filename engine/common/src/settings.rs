//! The settings table, and a session's values for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::conditions::INVALID_CONF_VALUE;

static CORES: std::sync::LazyLock<usize> =
    std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// Which optimizer and runtime a query uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standard,
    Lightning,
    Native,
}

/// The values that a setting accepts.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Boolean,
    Integer {
        minimum: i64,
    },
    /// A number that is not negative, and may have a fraction.
    Factor,
    /// A count of bytes with an optional `k`, `m`, `g` or `t`.
    Bytes,
    /// A count of milliseconds, or of the unit `s`, `m`, `h` or `d` that follows it.
    Duration,
    OneOf(&'static [&'static str]),
    Text,
}

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub key: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    pub doc: &'static str,
}

/// The settings that start with this are environment variables of Python workers.
pub const WORKER_ENVIRONMENT: &str = "spark.executorEnv.";

macro_rules! settings {
    ($($name:ident: $key:literal, $kind:expr, $default:literal, $doc:literal;)*) => {
        $(#[doc = $doc] pub const $name: Setting = Setting { key: $key, kind: $kind, default: $default, doc: $doc };)*
        pub const ALL: &[Setting] = &[$($name),*];
    };
}

settings! {
    ENGINE: "spark.dataproc.engine", Kind::OneOf(&["default", "lightningEngine"]), "lightningEngine",
        "`default` plans as Spark does; `lightningEngine` adds the cost-based optimizer.";
    RUNTIME: "spark.dataproc.lightningEngine.runtime", Kind::OneOf(&["default", "native"]), "native",
        "The operators that Lightning plans run on.";
    EXECUTION: "spark.fulmen.execution", Kind::OneOf(&["auto", "local", "staged"]), "auto",
        "Whether queries run in the driver or as stages on executors; `auto` stages large inputs.";
    STAGED_MIN_BYTES: "spark.fulmen.execution.stagedMinBytes", Kind::Bytes, "256m",
        "The input size from which `auto` uses executors.";
    PEER_TIMEOUT: "spark.fulmen.cluster.peerTimeout", Kind::Duration, "5s",
        "For how long a driver or executor may leave a ping unanswered before it counts as lost; read at start-up.";
    EXCLUDE_SKEWED: "spark.scheduler.excludeShuffleSkewExecutors", Kind::Boolean, "false",
        "An executor that has written a lopsided share of a shuffle gets no more of its map tasks.";
    SKEW_MIN_TASKS: "spark.scheduler.shuffleSkew.minFinishedTasks", Kind::Integer { minimum: 1 }, "10",
        "The map tasks of a stage that an executor must have finished to count as skewed.";
    SKEW_RATIO: "spark.scheduler.shuffleSkew.ratio", Kind::Factor, "1.5",
        "The multiple of the executors' average of finished map tasks that counts as skewed.";
    SKEW_MAX_EXECUTORS: "spark.scheduler.shuffleSkew.maxExecutorsNumber", Kind::Integer { minimum: 0 }, "5",
        "The most executors that are left out as skewed at one time.";
    SKEW_MAX_SHARE: "spark.scheduler.shuffleSkew.maxExecutorsRatio", Kind::Factor, "0.05",
        "The same limit as a share of all executors, rounded up.";
    PYTHON: "spark.pyspark.python", Kind::Text, "",
        "The Python that runs functions; by default `PYSPARK_PYTHON`, or `python3`.";
    PYTHON_MEMORY: "spark.executor.pyspark.memory", Kind::Bytes, "0",
        "The most memory that one Python worker may take; 0 means no limit.";
    ARROW_BATCH_ROWS: "spark.sql.execution.arrow.maxRecordsPerBatch", Kind::Integer { minimum: -1 }, "10000",
        "The most rows that a Python function is given at once, unless it takes whole groups.";
    PYTHON_SAFE_CASTS: "spark.sql.execution.pandas.convertToArrowArraySafely", Kind::Boolean, "true",
        "Whether a Python result that its type cannot hold is an error.";
    PYTHON_COLUMNS_BY_NAME: "spark.sql.legacy.execution.pandas.groupedMap.assignColumnsByName", Kind::Boolean, "true",
        "Whether the columns that a Python function returns are matched by name.";
    THREADS: "spark.fulmen.threads", Kind::Integer { minimum: 0 }, "0",
        "Cores for a query that runs in the driver; 0 means all.";
    DISABLED_RULES: "spark.fulmen.optimizer.disabledRules", Kind::Text, "",
        "Comma-separated names of optimizer rules to skip.";
    INSTRUCTION_SET: "spark.fulmen.native.instructionSet", Kind::OneOf(&["auto", "avx512", "avx2", "portable"]), "auto",
        "The widest vector instructions that the native runtime may use.";
    DRIVER_MEMORY: "spark.driver.memory", Kind::Bytes, "0",
        "The driver's memory limit, read at start-up; 0 sizes it from the host or its cgroup.";
    EXECUTOR_MEMORY: "spark.executor.memory", Kind::Bytes, "0",
        "An executor's memory limit, read at start-up; 0 sizes it from the host or its cgroup.";
    QUERY_MEMORY: "spark.fulmen.memory.queryLimit", Kind::Bytes, "0",
        "The memory beyond which a query, or each of its tasks, spills even if the pool has more; 0 means its fair share.";
    LOCAL_DIR: "spark.local.dir", Kind::Text, "",
        "Comma-separated folders for spill files, read at start-up; by default the temporary folder.";
    SPILL_COMPRESS: "spark.shuffle.spill.compress", Kind::Boolean, "false",
        "Spill files are compressed with LZ4, which trades processor time for disk.";
    SPILL_LIMIT: "spark.fulmen.spill.maxBytes", Kind::Bytes, "0",
        "The most that a query, or each of its tasks, may write to spill files before it fails; 0 means no limit.";
    MAX_RESULT_SIZE: "spark.driver.maxResultSize", Kind::Bytes, "1g",
        "The largest result that a query may return to a client; 0 means no limit.";
    ANSI: "spark.sql.ansi.enabled", Kind::Boolean, "true",
        "Overflow, division by zero and invalid casts raise errors instead of giving null or wrapping.";
    DECIMAL_PRECISION_LOSS: "spark.sql.decimalOperations.allowPrecisionLoss", Kind::Boolean, "true",
        "A decimal result that needs over 38 digits gives up fractional digits instead of whole ones.";
    DOUBLE_QUOTED_IDENTIFIERS: "spark.sql.ansi.doubleQuotedIdentifiers", Kind::Boolean, "false",
        "In ANSI mode, double quotes enclose names instead of strings.";
    RESERVED_KEYWORDS: "spark.sql.ansi.enforceReservedKeywords", Kind::Boolean, "false",
        "In ANSI mode, the SQL standard's reserved words need quotes to be names.";
    RELATION_PRECEDENCE: "spark.sql.ansi.relationPrecedence", Kind::Boolean, "false",
        "In ANSI mode, `JOIN` binds more tightly than a comma.";
    ESCAPED_STRINGS: "spark.sql.parser.escapedStringLiterals", Kind::Boolean, "false",
        "Backslashes in string literals stand for themselves.";
    REGEX_COLUMNS: "spark.sql.parser.quotedRegexColumnNames", Kind::Boolean, "false",
        "A quoted name in a select list is a regular expression over column names.";
    CONSECUTIVE_STRINGS: "spark.sql.legacy.consecutiveStringLiterals.enabled", Kind::Boolean, "false",
        "A doubled quote parts two string literals instead of standing for a quote.";
    EXPONENT_AS_DECIMAL: "spark.sql.legacy.exponentLiteralAsDecimal.enabled", Kind::Boolean, "false",
        "A number with an exponent is a decimal instead of a double.";
    BANG_EQUALS_NOT: "spark.sql.legacy.bangEqualsNot", Kind::Boolean, "false",
        "`!` may stand for `NOT` within a predicate, as in `a ! IN (1)`.";
    LEGACY_SET_PRECEDENCE: "spark.sql.legacy.setopsPrecedence.enabled", Kind::Boolean, "false",
        "`INTERSECT` binds no more tightly than `UNION` and `EXCEPT`.";
    HAVING_AS_WHERE: "spark.sql.legacy.parser.havingWithoutGroupByAsWhere", Kind::Boolean, "false",
        "`HAVING` without `GROUP BY` filters rows instead of aggregating them.";
    COUNT_TABLE_STAR: "spark.sql.legacy.allowStarWithSingleTableIdentifierInCount", Kind::Boolean, "false",
        "`count(t.*)` counts the rows that have no null in the table's columns.";
    CTE_PRECEDENCE: "spark.sql.legacy.ctePrecedencePolicy", Kind::OneOf(&["CORRECTED", "EXCEPTION", "LEGACY"]), "CORRECTED",
        "Whether an inner CTE hides an outer one of its name, is refused, or is hidden by it.";
    RECURSION_LEVELS: "spark.sql.cteRecursionLevelLimit", Kind::Integer { minimum: -1 }, "100",
        "The most levels of a recursive CTE; -1 is no limit.";
    RECURSION_ROWS: "spark.sql.cteRecursionRowLimit", Kind::Integer { minimum: -1 }, "1000000",
        "The most rows of a recursive CTE that no `LIMIT` ends; -1 is no limit.";
    GROUP_BY_ALIASES: "spark.sql.groupByAliases", Kind::Boolean, "true",
        "`GROUP BY` may use the select list's aliases.";
    GROUP_BY_ORDINAL: "spark.sql.groupByOrdinal", Kind::Boolean, "true",
        "An integer in `GROUP BY` is a position in the select list.";
    ORDER_BY_ORDINAL: "spark.sql.orderByOrdinal", Kind::Boolean, "true",
        "An integer in `ORDER BY` is a position in the select list.";
    CONCAT_BINARY_AS_STRING: "spark.sql.function.concatBinaryAsString", Kind::Boolean, "false",
        "`concat` of binary values gives a string.";
    ELT_AS_STRING: "spark.sql.function.eltOutputAsString", Kind::Boolean, "false",
        "`elt` of binary values gives a string.";
    PAD_ALWAYS_STRING: "spark.sql.legacy.lpadRpadAlwaysReturnString", Kind::Boolean, "false",
        "`lpad` and `rpad` of binary values give a string.";
    CHUNK_BASE64: "spark.sql.chunkBase64String.enabled", Kind::Boolean, "true",
        "`base64` breaks its result into lines of 76 characters.";
    BINARY_STYLE: "spark.sql.binaryOutputStyle", Kind::OneOf(&["HEX_DISCRETE", "HEX", "BASE64", "BASIC", "UTF-8"]), "HEX_DISCRETE",
        "How `show`, CSV and XML spell binary values.";
    CORRUPT_RECORD_COLUMN: "spark.sql.columnNameOfCorruptRecord", Kind::Text, "_corrupt_record",
        "The column that holds the text of malformed CSV, JSON and XML records.";
    CSV_COLUMN_PRUNING: "spark.sql.csv.parser.columnPruning.enabled", Kind::Boolean, "true",
        "A query that reads only some columns of CSV lines does not count their fields.";
    JSON_EXACT_STRINGS: "spark.sql.json.enableExactStringParsing", Kind::Boolean, "true",
        "A string column keeps the exact text of a number, an array or an object in a JSON file.";
    JSON_PARTIAL_RESULTS: "spark.sql.json.enablePartialResults", Kind::Boolean, "true",
        "A nested JSON object keeps the fields that fit the schema when others do not.";
    JSON_OMITS_NULLS: "spark.sql.jsonGenerator.ignoreNullFields", Kind::Boolean, "true",
        "Null fields are left out of written JSON.";
    JSON_EMPTY_STRINGS: "spark.sql.legacy.json.allowEmptyString.enabled", Kind::Boolean, "false",
        "An empty JSON string is null, not malformed, in most columns that are not strings.";
    CSV_NULL_AS_EMPTY: "spark.sql.legacy.nullValueWrittenAsQuotedEmptyStringCsv", Kind::Boolean, "false",
        "CSV writes a null as it writes an empty string.";
    VARIANT_DUPLICATE_KEYS: "spark.sql.variant.allowDuplicateKeys", Kind::Boolean, "false",
        "JSON that repeats a key becomes a variant with the last value instead of failing.";
    JAVA_CHARSETS: "spark.sql.legacy.javaCharsets", Kind::Boolean, "false",
        "`encode`, `decode` and text files take character sets beyond the seven standard ones.";
    REPLACE_CODING_ERRORS: "spark.sql.legacy.codingErrorAction", Kind::Boolean, "false",
        "`encode` and `decode` replace what the character set lacks instead of failing.";
    HASH_MAPS: "spark.sql.legacy.allowHashOnMapType", Kind::Boolean, "false",
        "`hash` and `xxhash64` take maps.";
    CASE_SENSITIVE: "spark.sql.caseSensitive", Kind::Boolean, "false",
        "Names of columns and tables match by exact letter case.";
    TIME_ZONE: "spark.sql.session.timeZone", Kind::Text, "UTC",
        "The zone in which timestamps are read and shown.";
    TIMESTAMP_TYPE: "spark.sql.timestampType", Kind::OneOf(&["TIMESTAMP_LTZ", "TIMESTAMP_NTZ"]), "TIMESTAMP_LTZ",
        "The type that `TIMESTAMP` stands for.";
    SUBSTITUTE_VARIABLES: "spark.sql.variable.substitute", Kind::Boolean, "true",
        "`${key}` in a statement stands for the value of that setting.";
    NANO_TIMESTAMPS: "spark.sql.timestampNanosTypes.enabled", Kind::Boolean, "false",
        "Timestamp literals and types may have 7 to 9 digits of a second.";
    TIME_TYPE: "spark.sql.timeType.enabled", Kind::Boolean, "false",
        "Allows casts to the type `TIME`, and its functions and arithmetic.";
    LEGACY_INTERVAL: "spark.sql.legacy.interval.enabled", Kind::Boolean, "false",
        "Interval literals, and differences of dates and timestamps, are calendar intervals.";
    TIME_PARSER_POLICY: "spark.sql.legacy.timeParserPolicy", Kind::OneOf(&["CORRECTED", "LEGACY", "EXCEPTION"]), "CORRECTED",
        "`LEGACY` reads date patterns as Spark 2 did; `EXCEPTION` fails on text that only Spark 2 could parse.";
    SHUFFLE_PARTITIONS: "spark.sql.shuffle.partitions", Kind::Integer { minimum: 1 }, "200",
        "The most partitions that a shuffle makes.";
    MAP_KEY_POLICY: "spark.sql.mapKeyDedupPolicy", Kind::OneOf(&["EXCEPTION", "LAST_WIN"]), "EXCEPTION",
        "`LAST_WIN` keeps the last value of a key that is given twice for a map.";
    SIZE_OF_NULL: "spark.sql.legacy.sizeOfNull", Kind::Boolean, "true",
        "With ANSI mode off, the `size` of null is -1.";
    LEGACY_ARRAY_INSERT: "spark.sql.legacy.negativeIndexInArrayInsert", Kind::Boolean, "false",
        "`array_insert` at -1 inserts before the last element instead of after it.";
    LEGACY_PERCENTILE_DISC: "spark.sql.legacy.percentileDiscCalculation", Kind::Boolean, "false",
        "`percentile_disc` gives the lower of the two values nearest to the percentile.";
    LEGACY_STATISTICS: "spark.sql.legacy.statisticalAggregate", Kind::Boolean, "false",
        "Statistics that divide by zero, such as the variance of one value, give NaN instead of null.";
    WAREHOUSE: "spark.sql.warehouse.dir", Kind::Text, "spark-warehouse",
        "The directory of the catalog and of managed tables, read at start-up.";
    DEFAULT_SOURCE: "spark.sql.sources.default", Kind::Text, "parquet",
        "The format of a table or a write that names none.";
    OVERWRITING_CTAS: "spark.sql.legacy.allowNonEmptyLocationInCTAS", Kind::Boolean, "false",
        "A new external table that is made from a query overwrites the files at its location.";
    STORE_ASSIGNMENT: "spark.sql.storeAssignmentPolicy", Kind::OneOf(&["ANSI", "LEGACY", "STRICT"]), "ANSI",
        "The casts that `INSERT` makes by itself: reasonable ones, any, or only those that lose nothing.";
    NULL_FOR_MISSING_DEFAULT: "spark.sql.defaultColumn.useNullsForMissingDefaultValues", Kind::Boolean, "true",
        "A column that has no default and that `INSERT` leaves out gets null instead of raising an error.";
    CHAR_AS_STRING: "spark.sql.legacy.charVarcharAsString", Kind::Boolean, "false",
        "New `CHAR` and `VARCHAR` columns are plain strings.";
    READ_SIDE_PADDING: "spark.sql.readSideCharPadding", Kind::Boolean, "true",
        "`CHAR` columns are padded when they are read, as well as when they are written.";
    VIEW_DEPTH: "spark.sql.view.maxNestedViewDepth", Kind::Integer { minimum: 1 }, "100",
        "How deeply views may be defined over views.";
    VIEW_COMPENSATION: "spark.sql.legacy.viewSchemaCompensation", Kind::Boolean, "true",
        "A new view has the schema mode `COMPENSATION` instead of `BINDING`.";
    VIEW_ALIASES_GENERATED: "spark.sql.legacy.allowAutoGeneratedAliasForView", Kind::Boolean, "false",
        "A persistent view may have computed columns without names.";
    VIEWS_USE_CURRENT_SETTINGS: "spark.sql.legacy.useCurrentConfigsForView", Kind::Boolean, "false",
        "Views follow the session's settings instead of those that they were defined with.";
    SHUFFLE_COMPRESS: "spark.shuffle.compress", Kind::Boolean, "true",
        "Text and nested values in shuffle blocks are compressed with LZ4 where that pays; numbers are always packed.";
    SHUFFLE_WRITER: "spark.fulmen.shuffle.writer", Kind::OneOf(&["auto", "sort", "hash"]), "auto",
        "`sort` fits any number of partitions; `hash` holds a buffer for each, and fails if they do not fit.";
    SHUFFLE_BUFFER: "spark.fulmen.shuffle.hash.bufferSize", Kind::Bytes, "32k",
        "The buffer that the `hash` shuffle writer holds for each partition; at least 1k.";
    SORT_BEFORE_REPARTITION: "spark.sql.execution.sortBeforeRepartition", Kind::Boolean, "true",
        "`repartition` without columns sorts rows by a hash before it deals them, instead of dealing them in order.";
    BROADCAST_THRESHOLD: "spark.sql.autoBroadcastJoinThreshold", Kind::Bytes, "10m",
        "The largest join side that is copied to every executor; -1 turns that off. Unless set, a larger one is too if that is cheaper than a shuffle.";
    ADAPTIVE: "spark.sql.adaptive.enabled", Kind::Boolean, "true",
        "Each stage is planned from the real sizes of those that it reads, instead of from estimates.";
    ADAPTIVE_BROADCAST_THRESHOLD: "spark.sql.adaptive.autoBroadcastJoinThreshold", Kind::Bytes, "10m",
        "If set, it replaces `spark.sql.autoBroadcastJoinThreshold` for stages that adapt; -1 turns broadcasts off.";
    ADVISORY_PARTITION_BYTES: "spark.sql.adaptive.advisoryPartitionSizeInBytes", Kind::Bytes, "64m",
        "How much of a shuffle one task should read; unless set, at most half of `spark.sql.files.maxPartitionBytes`.";
    COALESCE_PARTITIONS: "spark.sql.adaptive.coalescePartitions.enabled", Kind::Boolean, "true",
        "One task reads several small partitions of a shuffle.";
    INITIAL_PARTITIONS: "spark.sql.adaptive.coalescePartitions.initialPartitionNum", Kind::Integer { minimum: 1 }, "200",
        "If set, it replaces `spark.sql.shuffle.partitions` for shuffles that are coalesced.";
    MIN_PARTITION_BYTES: "spark.sql.adaptive.coalescePartitions.minPartitionSize", Kind::Bytes, "1m",
        "The least of a shuffle that a task reads to keep a core busy; unless set, at most 1/64 of the advisory size.";
    PARALLELISM_FIRST: "spark.sql.adaptive.coalescePartitions.parallelismFirst", Kind::Boolean, "true",
        "Tasks read less than the advisory size when cores would otherwise be idle.";
    SKEW_JOIN: "spark.sql.adaptive.skewJoin.enabled", Kind::Boolean, "true",
        "A skewed partition of a join's side is split among several tasks.";
    SKEW_FACTOR: "spark.sql.adaptive.skewJoin.skewedPartitionFactor", Kind::Factor, "5.0",
        "A skewed partition is more than this many times the size of the median one.";
    SKEW_BYTES: "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes", Kind::Bytes, "256m",
        "A skewed partition is also larger than this.";
    MAX_PARTITION_BYTES: "spark.sql.files.maxPartitionBytes", Kind::Bytes, "128m",
        "The most file bytes that one task reads.";
    OPEN_COST: "spark.sql.files.openCostInBytes", Kind::Bytes, "4m",
        "What each file counts for, besides its size, when files are packed into partitions.";
    PIVOT_MAX_VALUES: "spark.sql.pivotMaxValues", Kind::Integer { minimum: 0 }, "10000",
        "The most values that a DataFrame's pivot finds by itself.";
    TRANSPOSE_MAX_VALUES: "spark.sql.transposeMaxValues", Kind::Integer { minimum: 0 }, "500",
        "The most rows that a DataFrame can be transposed with.";
    DEFAULT_PARALLELISM: "spark.default.parallelism", Kind::Integer { minimum: 0 }, "0",
        "The number of partitions of a range or of local data; 0 means the driver's cores.";
    IGNORE_CORRUPT_FILES: "spark.sql.files.ignoreCorruptFiles", Kind::Boolean, "false",
        "A scan skips what it cannot read of a corrupt file instead of failing.";
    IGNORE_MISSING_FILES: "spark.sql.files.ignoreMissingFiles", Kind::Boolean, "false",
        "A scan skips files that have gone since they were listed instead of failing.";
    MAX_RECORDS_PER_FILE: "spark.sql.files.maxRecordsPerFile", Kind::Integer { minimum: -1 }, "0",
        "The most rows that a write puts in one file; 0 means no limit.";
    PARTITION_OVERWRITE_MODE: "spark.sql.sources.partitionOverwriteMode", Kind::OneOf(&["STATIC", "DYNAMIC"]), "STATIC",
        "`DYNAMIC` makes an overwrite replace only the partitions that get rows.";
    CONSOLE: "spark.ui.enabled", Kind::Boolean, "true",
        "Whether a server opens a port for its web console and metrics, read at start-up.";
    CONSOLE_PORT: "spark.ui.port", Kind::Integer { minimum: 0 }, "4040",
        "The first port that the console tries, read at start-up; 0 picks a free one.";
    CONSOLE_CANCELS: "spark.ui.killEnabled", Kind::Boolean, "true",
        "Whether the console may cancel queries, read at start-up.";
    RETAINED_QUERIES: "spark.sql.ui.retainedExecutions", Kind::Integer { minimum: 0 }, "500",
        "How many ended queries the console remembers, read at start-up; 0 records none.";
    LOG_LEVEL: "spark.log.level", Kind::Text, "",
        "What is logged instead of `FULMEN_LOG`, read at start-up; `spark.log.level.PACKAGE` sets it for one module.";
    PROGRESS_INTERVAL: "spark.connect.progress.reportInterval", Kind::Duration, "2s",
        "How often a running query tells its client how far it has come; 0 means never.";
    SESSION_TIMEOUT: "spark.connect.session.manager.defaultSessionTimeout", Kind::Duration, "60m",
        "How long a Spark Connect session may be idle before it is closed, read at start-up.";
    DETACHED_TIMEOUT: "spark.connect.execute.manager.detachedTimeout", Kind::Duration, "5m",
        "How long a query waits for its client to reattach before it is cancelled, read at start-up.";
}

/// The values that were set, over the table's defaults. Cheap to clone. Unknown keys are kept, as in Spark.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    values: Arc<BTreeMap<String, String>>,
}

impl Settings {
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        if let Some(expected) = declared(key).and_then(|setting| setting.kind.objection(value.trim())) {
            return Err(INVALID_CONF_VALUE.error(format!("The value '{value}' of \"{key}\" must be {expected}.")));
        }
        Arc::make_mut(&mut self.values).insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    pub fn unset(&mut self, key: &str) {
        Arc::make_mut(&mut self.values).remove(key);
    }

    /// The value that was set, or else the table's default.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).or_else(|| declared(key).map(|setting| setting.default))
    }

    /// The values that were set.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn text(&self, setting: &Setting) -> &str {
        self.values.get(setting.key).map_or(setting.default, |value| value.trim())
    }

    /// Whether a [`Kind::OneOf`] setting has the value `choice`.
    pub fn is(&self, setting: &Setting, choice: &str) -> bool {
        self.text(setting).eq_ignore_ascii_case(choice)
    }

    pub fn flag(&self, setting: &Setting) -> bool {
        self.is(setting, "true")
    }

    /// The value of a [`Kind::Integer`] or [`Kind::Bytes`] setting, which `set` has validated.
    pub fn number(&self, setting: &Setting) -> i64 {
        parse_bytes(self.text(setting)).unwrap_or_default()
    }

    pub fn factor(&self, setting: &Setting) -> f64 {
        self.text(setting).parse().unwrap_or_default()
    }

    /// As [`Self::number`], but not the table's default.
    pub fn given(&self, setting: &Setting) -> Option<i64> {
        self.values.contains_key(setting.key).then(|| self.number(setting))
    }

    pub fn duration(&self, setting: &Setting) -> Duration {
        parse_duration(self.text(setting)).unwrap_or_default()
    }

    pub fn mode(&self) -> Mode {
        match (self.is(&ENGINE, "default"), self.is(&RUNTIME, "native")) {
            (true, _) => Mode::Standard,
            (false, false) => Mode::Lightning,
            (false, true) => Mode::Native,
        }
    }

    /// How many partitions Spark gives a source that has no count of its own.
    pub fn default_parallelism(&self) -> u32 {
        let of_leaves = self.get("spark.sql.leafNodeDefaultParallelism").and_then(|count| count.trim().parse().ok());
        let given = [of_leaves.unwrap_or(0), self.number(&DEFAULT_PARALLELISM)].into_iter().find(|count| *count > 0);
        given.unwrap_or(*CORES as i64).min(1 << 20) as u32
    }

    /// Whether a shuffle that was given no count has its small partitions merged.
    pub fn merges_small_partitions(&self) -> bool {
        self.flag(&ADAPTIVE) && self.flag(&COALESCE_PARTITIONS)
    }

    pub fn threads(&self) -> usize {
        match self.number(&THREADS) {
            0 => *CORES,
            threads => (threads as usize).min(*CORES * 16),
        }
    }
}

pub fn declared(key: &str) -> Option<&'static Setting> {
    ALL.iter().find(|setting| setting.key == key)
}

impl Kind {
    /// What was expected, if `value` is not it.
    fn objection(self, value: &str) -> Option<String> {
        match self {
            Self::Boolean => Self::OneOf(&["true", "false"]).objection(value),
            Self::Integer { minimum } => (!value.parse::<i64>().is_ok_and(|number| number >= minimum))
                .then(|| format!("an integer of at least {minimum}")),
            Self::Factor => (!value.parse::<f64>().is_ok_and(|factor| factor >= 0.0))
                .then(|| "a number that is not negative".to_owned()),
            Self::Bytes => parse_bytes(value).is_none().then(|| "a size such as 512m or 4g".to_owned()),
            Self::Duration => parse_duration(value).is_none().then(|| "a time such as 30s or 5m".to_owned()),
            Self::OneOf(choices) => (!choices.iter().any(|choice| choice.eq_ignore_ascii_case(value)))
                .then(|| format!("one of {}", choices.join(", "))),
            Self::Text => None,
        }
    }
}

fn parse_bytes(text: &str) -> Option<i64> {
    let text = text.to_ascii_lowercase();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match &text[digits.len()..] {
        "" | "b" => 0,
        "k" | "kb" => 10,
        "m" | "mb" => 20,
        "g" | "gb" => 30,
        "t" | "tb" => 40,
        _ => return None,
    };
    digits.parse::<i64>().ok()?.checked_mul(1 << shift)
}

fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.to_ascii_lowercase();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let millis = match &text[digits.len()..] {
        "" | "ms" => 1,
        "s" => 1000,
        "m" | "min" => 60_000,
        "h" => 3_600_000,
        "d" => 86_400_000,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(millis).map(Duration::from_millis)
}
