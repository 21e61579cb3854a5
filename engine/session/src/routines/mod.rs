//! Session variables, statements with parameters, and SQL functions.

mod dynamic;
mod functions;
mod substitution;
mod variables;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

pub use dynamic::Arguments;
use fulmen_ast::{self as ast, RoutineStatement};
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, Result};

use self::functions::TemporaryFunction;
use self::variables::Variable;
use crate::Query;
use crate::catalog::Context;
use crate::errors::{self, quoted};

macro_rules! conditions {
    ($($constant:ident: $name:literal, $sqlstate:literal;)*) => {
        $(const $constant: Condition = Condition::new($name, $sqlstate, Analysis);)*
    };
}

conditions! {
    ARITY_MISMATCH: "ASSIGNMENT_ARITY_MISMATCH", "42802";
    ASSIGNED_TWICE: "DUPLICATE_ASSIGNMENTS", "42701";
    CHAR_TYPE: "UNSUPPORTED_CHAR_OR_VARCHAR_AS_STRING", "0A000";
    CYCLE: "CYCLIC_FUNCTION_REFERENCE", "42887";
    DATA_ACCESS: "INVALID_SQL_FUNCTION_DATA_ACCESS", "42K0E";
    DECLARED_TWICE: "DUPLICATE_VARIABLE_NAME_INSIDE_DECLARE", "42734";
    DEFAULT_POSITION: "USER_DEFINED_FUNCTIONS.NOT_A_VALID_DEFAULT_PARAMETER_POSITION", "42601";
    DUPLICATE_ALIASES: "EXEC_IMMEDIATE_DUPLICATE_ARGUMENT_ALIASES", "42701";
    DUPLICATE_COLUMNS: "DUPLICATE_ROUTINE_RETURNS_COLUMNS", "42711";
    DUPLICATE_PARAMETERS: "DUPLICATE_ROUTINE_PARAMETER_NAMES", "42734";
    FORBIDDEN: "FORBIDDEN_OPERATION", "42809";
    IDENTIFIER_NOT_CONSTANT: "NOT_A_CONSTANT_STRING.NOT_CONSTANT", "42601";
    IDENTIFIER_NULL: "NOT_A_CONSTANT_STRING.NULL", "42601";
    IDENTIFIER_TYPE: "NOT_A_CONSTANT_STRING.WRONG_TYPE", "42601";
    INTO_WITHOUT_QUERY: "INVALID_STATEMENT_FOR_EXECUTE_INTO", "07501";
    INVALID_ARGUMENT: "INVALID_SQL_ARG", "42K08";
    NULL_STATEMENT: "NULL_QUERY_STRING_EXECUTE_IMMEDIATE", "22004";
    SET_WITHOUT_VAR: "UNSUPPORTED_FEATURE.SET_VARIABLE_USING_SET", "0A000";
    STATEMENT_TYPE: "INVALID_EXPR_TYPE_FOR_QUERY_EXECUTE_IMMEDIATE", "42K09";
    SUBQUERY_IN_DEFAULT: "INVALID_DEFAULT_VALUE.SUBQUERY_EXPRESSION", "42623";
    TOO_COMPLEX: "FAILED_TO_PARSE_TOO_COMPLEX", "54001";
    UNNAMED_COLUMNS: "USER_DEFINED_FUNCTIONS.SQL_TABLE_UDF_MISSING_COLUMN_NAMES", "42601";
    UNRESOLVED_VARIABLE: "UNRESOLVED_VARIABLE", "42883";
    UNSUPPORTED_ARGUMENT: "UNSUPPORTED_EXPR_FOR_PARAMETER", "42K0E";
    VARIABLE_EXISTS: "VARIABLE_ALREADY_EXISTS", "42723";
    VARIABLE_NOT_FOUND: "VARIABLE_NOT_FOUND", "42883";
}

/// A session's variables and temporary functions, by normalised name. Cheap to clone.
#[derive(Clone, Default)]
pub(crate) struct Routines {
    variables: Arc<BTreeMap<String, Arc<Variable>>>,
    functions: Arc<BTreeMap<String, Arc<TemporaryFunction>>>,
}

/// What the definition of a view or a function turns out to use.
#[derive(Default)]
pub(crate) struct Trace {
    /// The full name of the function that is being defined, which may not call itself.
    function: Option<ast::Name>,
    /// A variable or a temporary function.
    temporary: RefCell<Option<String>>,
    pub reads_data: Cell<bool>,
}

impl Trace {
    pub fn note_temporary_function(&self, name: &str) {
        self.temporary.replace(Some(format!("the temporary function `{name}`")));
    }

    /// Checks that the definition can outlive the session.
    pub fn check_lasting(&self, name: &[String]) -> Result<()> {
        let outlives = |used| errors::TEMPORARY_REFERENCE.error(format!("{} would outlive {used}.", quoted(name)));
        self.temporary.take().map(outlives).map_or(Ok(()), Err)
    }
}

/// The last part of a name that can be that of something temporary.
fn session_name(name: &[String]) -> Option<&str> {
    let (last, qualifier) = name.split_last()?;
    let expected = ["system", "session"].iter().rev();
    let matches = qualifier.iter().rev().zip(expected).all(|(given, expected)| given.eq_ignore_ascii_case(expected));
    (matches && qualifier.len() <= 2).then_some(last)
}

impl Context<'_> {
    pub(crate) fn routine_statement(&self, statement: RoutineStatement) -> Result<Query> {
        match statement {
            RoutineStatement::Execute { text, into, using } => return self.execute_immediate(text, into, using, 0),
            RoutineStatement::Declare { names, or_replace, data_type, default } => {
                self.declare(&names, or_replace, data_type, default)
            }
            RoutineStatement::DropVariable { name, if_exists } => self.drop_variable(&name, if_exists),
            RoutineStatement::Assign { names, query } => self.assign(&names, query),
            RoutineStatement::CreateFunction { name, or_replace, temporary: true, function, .. } => {
                self.create_temporary_function(&name, function, or_replace)
            }
            RoutineStatement::CreateFunction { name, or_replace, if_not_exists, function, .. } => {
                self.create_function(&name, &function.text, or_replace, if_not_exists)
            }
            RoutineStatement::DropFunction { name, if_exists, temporary } => {
                self.drop_function(&name, if_exists, temporary)
            }
        }?;
        Ok(Query::constant(&[], Vec::new()))
    }

    fn change_routines(&self, change: impl FnOnce(&mut Routines) -> Result<()>) -> Result<()> {
        change(&mut self.session.state.lock().routines)?;
        self.session.note_change();
        Ok(())
    }
}
