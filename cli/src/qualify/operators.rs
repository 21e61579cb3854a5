//! Translates each of Spark's physical operators into a question for [`Support`].

use super::application::Verdict;
use super::calls;
use super::events::PlanNode;
use super::support::{Operator, Support};

/// These wrap other operators, or move rows between them.
const PLUMBING: &[&str] = &[
    "AQEShuffleRead",
    "AdaptiveSparkPlan",
    "BroadcastExchange",
    "Coalesce",
    "CollectMetrics",
    "ColumnarToRow",
    "CommandResult",
    "CustomShuffleReader",
    "EmptyRelation",
    "InputAdapter",
    "ReusedExchange",
    "ReusedSubquery",
    "RowToColumnar",
    "Subquery",
    "SubqueryAdaptiveBroadcast",
    "SubqueryBroadcast",
    "WholeStageCodegen",
    "WriteFiles",
];

/// How the names of commands on the catalog and the session begin.
const COMMAND_VERBS: &[&str] = &[
    "AddArchive",
    "AddFile",
    "Alter",
    "Analyze",
    "Cache",
    "ClearCache",
    "Create",
    "Describe",
    "Drop",
    "Explain",
    "Refresh",
    "Repair",
    "Reset",
    "Set",
    "Show",
    "Truncate",
    "Uncache",
];

/// Writes through a catalog's plug-in, which is never one of the `FILE_SOURCES`.
const CATALOG_WRITES: [&str; 6] =
    ["AppendData", "Atomic", "CreateTableAsSelect", "Overwrite", "ReplaceTableAsSelect", "WriteToDataSourceV2"];

/// The sources that are recognised by their classes' names.
const PLUG_IN_SOURCES: [&str; 7] = ["bigquery", "iceberg", "hudi", "jdbc", "kafka", "noop", "delta"];
const FILE_SOURCES: [&str; 5] = ["parquet", "avro", "orc", "json", "csv"];

/// The verdicts on an operator and on all that it uses. `plan_text` describes the whole plan.
pub fn judge(node: &PlanNode<'_>, plan_text: &str, support: &Support) -> Vec<Verdict> {
    let mut words = node.node_name.strip_prefix("Execute ").unwrap_or(&node.node_name).split([' ', '(']);
    let (name, subject) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let (text, named) = (node.simple_string.as_str(), |operator| support.operator(operator, name));
    let write = |source: Option<&str>| match source {
        Some(source) => vec![support.format(source), support.operator(Operator::Write, "Write")],
        None => vec![Verdict::Unsupported(name.to_owned())],
    };
    let operator = match name {
        _ if PLUMBING.contains(&name) || name.ends_with("QueryStage") => return Vec::new(),
        "Scan" | "FileScan" => return scan(node, subject, support),
        "BatchScan" => return vec![batch_scan(text, support)],
        "InsertIntoHadoopFsRelationCommand" => return file_write(text, support),
        "SaveIntoDataSourceCommand" => return write(source_in(provider(text, plan_text))),
        _ if CATALOG_WRITES.iter().any(|start| name.starts_with(start)) => {
            return write(source_in(text).filter(|source| !FILE_SOURCES.contains(source)));
        }
        "CreateFunctionCommand" => return vec![Verdict::Unsupported("JVM function".into())],
        "Exchange" | "Project" | "Range" | "LocalTableScan" | "InMemoryTableScan" | "InMemoryRelation" => {
            Operator::Project
        }
        "Filter" | "Sample" => Operator::Filter,
        "HashAggregate" | "ObjectHashAggregate" | "SortAggregate" | "UpdatingSessions" | "MergingSessions" => {
            Operator::Aggregate
        }
        "BroadcastHashJoin" | "ShuffledHashJoin" | "SortMergeJoin" | "BroadcastNestedLoopJoin" | "CartesianProduct" => {
            Operator::Join
        }
        "Sort" | "TakeOrderedAndProject" => Operator::Sort,
        "CollectLimit" | "CollectTail" | "GlobalLimit" | "LocalLimit" => Operator::Limit,
        "Window" | "WindowGroupLimit" => Operator::Window,
        "Expand" => Operator::Expand,
        "Generate" => Operator::Generate,
        "Union" => Operator::Union,
        "UnionLoop" | "UnionLoopRef" => Operator::Recursion,
        "ScriptTransformation" | "SparkScriptTransformation" | "HiveScriptTransformation" => Operator::Transform,
        // The calls in these are the application's own functions.
        _ if is_python(name) => return vec![named(Operator::Python)],
        _ if COMMAND_VERBS.iter().any(|verb| name.starts_with(verb)) && !name.contains("Hive") => return Vec::new(),
        _ => return vec![Verdict::Unsupported(name.to_owned())],
    };
    let functions = calls::in_text(text).into_iter().map(|function| match operator {
        Operator::Window => support.window_function(function),
        _ => support.function(function),
    });
    let hive = calls::has_hive_function(text).then(|| Verdict::Unsupported("Hive function".into()));
    functions.chain(hive).chain([named(operator)]).collect()
}

fn is_python(name: &str) -> bool {
    ["Python", "InPandas", "InArrow"].iter().any(|word| name.contains(word)) && !name.contains("State")
}

fn scan(node: &PlanNode<'_>, subject: &str, support: &Support) -> Vec<Verdict> {
    let location = node.metadata.get("Location").and_then(|location| location.split_once('['));
    match node.metadata.get("Format") {
        Some(format) => {
            let name = format.split('@').next().unwrap_or_default();
            let format = support.format(source_in(name).unwrap_or(name));
            [format].into_iter().chain(location.map(|(_, paths)| support.location(paths))).collect()
        }
        // The stages tell whose RDD it is.
        None if subject.starts_with("ExistingRDD") || subject.starts_with("OneRowRelation") => vec![Verdict::Native],
        None if subject == "In-memory" => vec![Verdict::Native],
        None if subject == "hive" => vec![support.format(subject)],
        None => {
            let class = subject.split(['(', '[', '@']).next().unwrap_or_default();
            vec![
                source_in(class)
                    .map_or_else(|| Verdict::Unsupported(format!("Scan {class}")), |name| support.format(name)),
            ]
        }
    }
}

/// The source follows the table's name and columns.
fn batch_scan(text: &str, support: &Support) -> Verdict {
    let description = text.split_once("] ").map_or(text, |(_, description)| description);
    let class = description.split_whitespace().next().filter(|class| class.contains("Scan"));
    class.and_then(source_in).map_or_else(|| Verdict::Unsupported("BatchScan".into()), |name| support.format(name))
}

/// `Execute COMMAND PATH, IF_NOT_EXISTS, [PARTITIONS], FORMAT, [OPTIONS], ..`
fn file_write(text: &str, support: &Support) -> Vec<Verdict> {
    let path = text.splitn(3, ' ').nth(2).unwrap_or_default();
    let after_flag = path.split_once(", false, ").or_else(|| path.split_once(", true, ")).unwrap_or_default().1;
    let is_format = |word: &&str| word.starts_with(char::is_alphabetic) && !word.contains(['#', '[', ']', ' ']);
    let format = after_flag.split(", ").find(is_format).and_then(|word| word.split('@').next());
    let format = format.map(|name| support.format(source_in(name).unwrap_or(name)));
    format.into_iter().chain([support.location(path), support.operator(Operator::Write, "Write")]).collect()
}

/// The command prints its source, as `CLASS@HASH`, only in the plan's description.
fn provider<'a>(text: &'a str, plan_text: &'a str) -> &'a str {
    plan_text.lines().find_map(|line| line.split_once('@')).map_or(text, |(class, _)| class)
}

fn source_in(class: &str) -> Option<&'static str> {
    let class = class.to_lowercase();
    let begins_a_word =
        |source: &&str| class.split(|c: char| !c.is_alphanumeric()).any(|word| word.starts_with(source));
    PLUG_IN_SOURCES.into_iter().chain(FILE_SOURCES).find(begins_a_word)
}
