//! What a job or a batch runs, in one form.

use fulmen_dataproc::records::Program;
use fulmen_dataproc::records::program::Kind;
use fulmen_dataproc::v1::batch::BatchConfig;
use fulmen_dataproc::v1::job::TypeJob;
use fulmen_dataproc::v1::spark_sql_job::Queries;
use fulmen_dataproc::v1::{LoggingConfig, spark_batch, spark_job};
use tonic::Status;

use super::properties::check_archive;
use super::{broken, required, within};
use crate::Result;
use crate::storage::Location;

/// For the arguments, and for a script's variables. The system limits what a process can be given.
const MAX_TEXT_BYTES: usize = 32 << 10;

/// The fields that every kind but SQL has under the same names.
macro_rules! program {
    ($kind:ident, $job:ident $(, $field:ident: $value:expr)*) => {
        Program {
            kind: Kind::$kind.into(),
            args: $job.args,
            files: $job.file_uris,
            archives: $job.archive_uris,
            $($field: $value,)*
            ..Program::default()
        }
    };
}

pub fn of_job(job: Option<TypeJob>) -> Result<(Program, Option<LoggingConfig>)> {
    let (program, logging) = match required("sparkSqlJob, pysparkJob, sparkJob or sparkRJob", job)? {
        TypeJob::PysparkJob(job) => (
            program!(Python, job, main_uri: job.main_python_file_uri, python_files: job.python_file_uris, jars: job.jar_file_uris),
            job.logging_config,
        ),
        TypeJob::SparkRJob(job) => (program!(R, job, main_uri: job.main_r_file_uri), job.logging_config),
        TypeJob::SparkJob(job) => {
            let (main_uri, main_class) = match required("mainJarFileUri or mainClass", job.driver)? {
                spark_job::Driver::MainJarFileUri(uri) => (uri, String::new()),
                spark_job::Driver::MainClass(class) => (String::new(), class),
            };
            (
                program!(Jar, job, main_uri: main_uri, main_class: main_class, jars: job.jar_file_uris),
                job.logging_config,
            )
        }
        TypeJob::SparkSqlJob(job) => {
            let (main_uri, queries) = match required("queryFileUri or queryList", job.queries)? {
                Queries::QueryFileUri(uri) => (uri, Vec::new()),
                Queries::QueryList(list) => (String::new(), list.queries),
            };
            (Program { main_uri, queries, variables: job.script_variables, ..Program::default() }, job.logging_config)
        }
        _ => return Err(unsupported("Hadoop, Hive, Pig, Presto, Trino and Flink jobs")),
    };
    Ok((check(program)?, logging))
}

pub fn of_batch(batch: Option<BatchConfig>) -> Result<Program> {
    check(match required("sparkSqlBatch, pysparkBatch, sparkBatch or sparkRBatch", batch)? {
        BatchConfig::PysparkBatch(job) => {
            program!(Python, job, main_uri: job.main_python_file_uri, python_files: job.python_file_uris, jars: job.jar_file_uris)
        }
        BatchConfig::SparkRBatch(job) => program!(R, job, main_uri: job.main_r_file_uri),
        BatchConfig::SparkBatch(job) => match required("mainJarFileUri or mainClass", job.driver)? {
            spark_batch::Driver::MainJarFileUri(uri) => program!(Jar, job, main_uri: uri, jars: job.jar_file_uris),
            spark_batch::Driver::MainClass(class) => program!(Jar, job, main_class: class, jars: job.jar_file_uris),
        },
        BatchConfig::SparkSqlBatch(job) => {
            Program { main_uri: job.query_file_uri, variables: job.query_variables, ..Program::default() }
        }
        BatchConfig::PysparkNotebookBatch(_) => return Err(unsupported("Notebook batches")),
    })
}

fn unsupported(what: &str) -> Status {
    Status::invalid_argument(format!("{what} are not supported. Fulmen runs Spark SQL, PySpark, Spark and SparkR."))
}

fn check(mut program: Program) -> Result<Program> {
    if program.main_class.is_empty() && program.queries.is_empty() {
        check_uri("The main file's URI", &mut program.main_uri)?;
    }
    let is_class = program.main_class.chars().all(|c| c.is_alphanumeric() || "._$".contains(c));
    if !is_class {
        return Err(broken("mainClass", &program.main_class, "the name of a class"));
    }
    let lists = [
        ("pythonFileUris", &mut program.python_files),
        ("jarFileUris", &mut program.jars),
        ("fileUris", &mut program.files),
        ("archiveUris", &mut program.archives),
    ];
    for (field, uris) in lists {
        uris.iter_mut().try_for_each(|uri| check_uri(field, uri))?;
    }
    let endings = [".jar", ".tar", ".tar.gz", ".tgz", ".zip"];
    program.archives.iter().try_for_each(|uri| check_archive("archiveUris", uri, &endings))?;
    if let Some(name) = program.variables.keys().find(|name| name.is_empty() || name.contains('=')) {
        return Err(broken("A variable's name", name, "text without '='"));
    }
    check_text("args", program.args.iter())?;
    check_text("the variables", program.variables.iter().flat_map(|(name, value)| [name, value]))?;
    Ok(program)
}

fn check_text<'a>(field: &str, texts: impl Iterator<Item = &'a String> + Clone) -> Result<()> {
    within(
        &format!("The size of {field} in bytes"),
        texts.clone().map(|text| text.len() + 1).sum(),
        0,
        MAX_TEXT_BYTES,
    )?;
    match texts.into_iter().find(|text| text.contains('\0')) {
        Some(text) => Err(broken(&format!("One of {field}"), text.escape_debug(), "without a NUL character")),
        None => Ok(()),
    }
}

/// Also drops the `#GENERATION` that gcloud appends, which Spark would take for another name of the file.
fn check_uri(field: &str, uri: &mut String) -> Result<()> {
    let valid = "a gs://BUCKET/NAME, or a file:// URI or absolute path on the master's host";
    let (file, alias) = uri.split_once('#').unwrap_or((uri, ""));
    if alias.contains(['/', '\0']) || matches!(alias, "." | "..") {
        return Err(broken(field, &uri, "followed by a plain name, if by '#'"));
    }
    if file.starts_with("gs://") {
        Location::parse(file)?;
        if alias.bytes().all(|byte| byte.is_ascii_digit()) {
            uri.truncate(file.len());
        }
    } else if !(file.starts_with("file:/") || file.starts_with('/')) || file.contains(char::is_control) {
        return Err(broken(field, uri.escape_debug(), valid));
    }
    Ok(())
}
