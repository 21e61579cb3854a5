//! Asks the engine itself what it can run, so that there is no second list to keep up to date.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fulmen_ast::Statement;
use fulmen_common::conditions::UNSUPPORTED_FEATURE;
use fulmen_common::{Error, Result};
use fulmen_plan::python::{PythonCall, PythonFunction, PythonShape, PythonValues};
use fulmen_plan::{FileFormat, Operation, Plan, WriteTarget};
use fulmen_session::{Arguments, Session};
use fulmen_storage::{format, is_delta, store};
use parking_lot::Mutex;

use super::application::Verdict;

#[derive(Clone, Copy)]
pub enum Operator {
    Aggregate,
    Expand,
    Filter,
    Generate,
    Join,
    Limit,
    Project,
    Python,
    Recursion,
    Sort,
    Transform,
    Union,
    Window,
    Write,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Native,
    DefaultRuntime,
    Unsupported,
    /// The engine knows all that the question names, but finds fault with it.
    Faulty,
}

pub struct Support {
    session: Arc<Session>,
    /// By query.
    answers: Mutex<HashMap<String, Answer>>,
}

impl Support {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session, answers: Mutex::default() }
    }

    pub fn session(&self) -> Arc<Session> {
        self.session.fork()
    }

    /// The verdict on a small example of the operator, which the report calls `name`.
    pub fn operator(&self, operator: Operator, name: &str) -> Verdict {
        let applied = |operation| placed(&Plan::one_row().apply(operation, Vec::new(), Vec::new()));
        let answer = match operator {
            Operator::Aggregate => self.ask("SELECT sum(id) FROM range(2) GROUP BY id"),
            Operator::Expand => self.ask("SELECT sum(id) FROM range(2) GROUP BY ROLLUP (id)"),
            Operator::Filter => self.ask("SELECT id FROM range(2) WHERE id > 0"),
            Operator::Generate => self.ask("SELECT explode(array(id)) FROM range(2)"),
            Operator::Join => self.ask("SELECT id FROM range(2) JOIN range(2) USING (id)"),
            Operator::Limit => self.ask("SELECT id FROM range(2) LIMIT 1"),
            Operator::Project => self.ask("SELECT id + 1 FROM range(2)"),
            Operator::Recursion => {
                self.ask("WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 2) SELECT n FROM r")
            }
            Operator::Sort => self.ask("SELECT id FROM range(2) ORDER BY id"),
            Operator::Transform => self.ask("SELECT TRANSFORM(id) USING 'cat' FROM range(2)"),
            Operator::Union => self.ask("SELECT 1 UNION ALL SELECT 2"),
            Operator::Window => self.ask("SELECT rank() OVER (ORDER BY id) FROM range(2)"),
            Operator::Python => applied(python_call()),
            Operator::Write => applied(parquet_write()),
        };
        answer.about(|| name.to_owned())
    }

    /// Any function that exists runs inside native operators.
    pub fn function(&self, name: &str) -> Verdict {
        // A few, such as `input_file_name`, are known only without arguments.
        let ask = |arguments: &str| self.ask(&format!("SELECT {}({arguments})", quoted(name)));
        match ask("NULL, NULL") == Answer::Unsupported && ask("") != Answer::Native {
            true => Verdict::Unsupported(format!("function {name}")),
            false => Verdict::Native,
        }
    }

    pub fn window_function(&self, name: &str) -> Verdict {
        match self.ask(&format!("SELECT {}(id) OVER (ORDER BY id) FROM range(2)", quoted(name))) {
            Answer::DefaultRuntime => Verdict::DefaultRuntime(format!("{name} over a window")),
            _ => self.function(name),
        }
    }

    pub fn table_function(&self, name: &str) -> Verdict {
        match self.ask(&format!("SELECT * FROM {}(NULL)", quoted(name))) {
            Answer::Unsupported => Verdict::Unsupported(format!("table function {name}")),
            _ => Verdict::Native,
        }
    }

    pub fn format(&self, name: &str) -> Verdict {
        match is_delta(name) || name.eq_ignore_ascii_case("noop") || format::named(name).is_ok() {
            true => Verdict::Native,
            false => Verdict::Unsupported(format!("data source {}", name.to_lowercase())),
        }
    }

    /// Only the scheme at the start of `location` is read.
    pub fn location(&self, location: &str) -> Verdict {
        match location.split_once(":/").filter(|(scheme, _)| *scheme != "file") {
            Some((scheme, _)) if store::normalize(&format!("{scheme}://bucket")).is_err() => {
                Verdict::Unsupported(format!("file system {scheme}"))
            }
            _ => Verdict::Native,
        }
    }

    /// The verdicts on those settings whose values Fulmen refuses.
    pub fn settings<'a>(&self, pairs: impl Iterator<Item = (&'a String, &'a String)>) -> Vec<Verdict> {
        let is_refused = |key: &str, value: &str| self.session().set(key, value).is_err_and(|error| is_missing(&error));
        let refused = pairs.filter(|(key, value)| key.starts_with("spark.sql.") && is_refused(key, value));
        refused.map(|(key, value)| Verdict::Unsupported(format!("setting {key}={value}"))).collect()
    }

    fn ask(&self, query: &str) -> Answer {
        if let Some(answer) = self.answers.lock().get(query) {
            return *answer;
        }
        let answer = match self.analyze(query) {
            Ok(answer) => answer,
            Err(error) if is_missing(&error) => Answer::Unsupported,
            Err(_) => Answer::Faulty,
        };
        self.answers.lock().insert(query.to_owned(), answer);
        answer
    }

    fn analyze(&self, query: &str) -> Result<Answer> {
        match self.session.parse(query, &Arguments::default())? {
            Statement::Query(relation) => Ok(placed(self.session.analyze(&relation)?.plan())),
            _ => Ok(Answer::Faulty),
        }
    }
}

impl Answer {
    fn about(self, name: impl FnOnce() -> String) -> Verdict {
        match self {
            Self::Native => Verdict::Native,
            Self::DefaultRuntime => Verdict::DefaultRuntime(name()),
            Self::Unsupported | Self::Faulty => Verdict::Unsupported(name()),
        }
    }
}

pub fn is_missing(error: &Error) -> bool {
    let conditions = [&*UNSUPPORTED_FEATURE.name, "UNRESOLVED_ROUTINE", "UNRESOLVABLE_TABLE_VALUED_FUNCTION"];
    conditions.contains(&&*error.condition().name)
}

fn placed(plan: &Plan) -> Answer {
    let mut is_native = true;
    plan.visit(&mut |node| is_native &= fulmen_native::supports(node).is_ok());
    if is_native { Answer::Native } else { Answer::DefaultRuntime }
}

/// A plain name stays as it is, because some, such as `cast`, are syntax.
fn quoted(name: &str) -> String {
    match name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        true => name.to_owned(),
        false => format!("`{}`", name.replace('`', "``")),
    }
}

fn python_call() -> Operation {
    let function = PythonFunction {
        name: String::new(),
        shape: PythonShape::Scalar,
        values: PythonValues::Objects,
        iterates: false,
        pickled: Arc::default(),
        version: String::new(),
        result: None,
        deterministic: true,
    };
    let (environment, order, arguments) = Default::default();
    let function = Arc::new(function);
    Operation::Python(PythonCall { function, environment, group_keys: None, order, arguments, analysis: None })
}

fn parquet_write() -> Operation {
    let (root, staging, job, fields) = Default::default();
    let (format, locations, options) = (FileFormat::Parquet, BTreeMap::new(), BTreeMap::new());
    let target = WriteTarget { format, root, staging, job, fields, data_fields: 0, locations, options };
    Operation::Write { target: Arc::new(target), task: 0 }
}
