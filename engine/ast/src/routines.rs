//! Session variables, dynamic statements and SQL functions.

use std::sync::Arc;

use fulmen_common::DataType;

use crate::{Expr, Name, Relation};

#[derive(Clone, Debug)]
pub enum RoutineStatement {
    /// It has a type, a default or both.
    Declare {
        names: Vec<Name>,
        or_replace: bool,
        data_type: Option<DataType>,
        default: Option<Expr>,
    },
    DropVariable {
        name: Name,
        if_exists: bool,
    },
    /// `SET VAR`, from a query with a column for each name and at most one row.
    Assign {
        names: Vec<Name>,
        query: Relation,
    },
    /// `EXECUTE IMMEDIATE`. An argument is named by its alias, or after the variable that it is.
    Execute {
        text: Expr,
        into: Vec<Name>,
        using: Vec<Expr>,
    },
    CreateFunction {
        name: Name,
        or_replace: bool,
        if_not_exists: bool,
        temporary: bool,
        function: Arc<SqlFunction>,
    },
    DropFunction {
        name: Name,
        if_exists: bool,
        temporary: bool,
    },
}

#[derive(Clone, Debug)]
pub struct SqlFunction {
    /// All that follows the name in its `CREATE FUNCTION`.
    pub text: String,
    pub parameters: Vec<Declaration>,
    pub body: FunctionBody,
    pub body_text: String,
    pub comment: Option<String>,
    pub deterministic: Option<bool>,
    /// `READS SQL DATA` or `CONTAINS SQL`.
    pub reads_data: Option<bool>,
}

/// A function's parameter or column.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: String,
    pub data_type: DataType,
    /// With its text.
    pub default: Option<(Expr, String)>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug)]
pub enum FunctionBody {
    Scalar {
        returns: Option<DataType>,
        value: Expr,
    },
    /// The query names the columns if none are declared.
    Table {
        columns: Vec<Declaration>,
        query: Relation,
    },
}
