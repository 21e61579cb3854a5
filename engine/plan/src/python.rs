//! Python functions, as clients send them and as plans call them.

use std::fmt;
use std::sync::Arc;

use fulmen_common::{DataType, Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonFunction {
    pub name: String,
    pub shape: PythonShape,
    pub values: PythonValues,
    /// It takes an iterator of batches instead of one batch.
    pub iterates: bool,
    /// The function, or a table function's class, as the client pickled it.
    pub pickled: Arc<[u8]>,
    /// The client's Python, such as `3.11`.
    pub version: String,
    /// A table function may leave this to its `analyze` method.
    pub result: Option<DataType>,
    pub deterministic: bool,
}

/// Which rows a function is given, and how many it gives back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PythonShape {
    /// A value for each row.
    Scalar,
    /// A value for each group or window frame.
    Aggregate,
    /// Any rows for each partition.
    Map,
    /// Any rows for each group.
    GroupMap,
    /// Any rows for each pair of groups.
    CogroupMap,
    /// Any rows for each row, and more at the end.
    Table,
}

/// What a function takes and gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PythonValues {
    /// Objects. A result of the wrong type is null.
    Objects,
    /// Objects. A result of the wrong type is converted as Arrow would, or is an error.
    CheckedObjects,
    Pandas,
    Arrow,
}

/// The form of function that PySpark's `PythonEvalType` stands for, and whether it iterates.
pub fn python_form(eval_type: i32) -> Result<(PythonShape, PythonValues, bool)> {
    use PythonShape::{Aggregate, CogroupMap, GroupMap, Map, Scalar, Table};
    use PythonValues::{Arrow, CheckedObjects, Objects, Pandas};
    Ok(match eval_type {
        100 => (Scalar, Objects, false),
        101 => (Scalar, CheckedObjects, false),
        200 | 204 => (Scalar, Pandas, eval_type == 204),
        250 | 251 => (Scalar, Arrow, eval_type == 251),
        202 | 217 => (Aggregate, Pandas, eval_type == 217),
        252 | 254 => (Aggregate, Arrow, eval_type == 254),
        205 => (Map, Pandas, true),
        207 => (Map, Arrow, true),
        201 | 216 => (GroupMap, Pandas, eval_type == 216),
        209 | 215 => (GroupMap, Arrow, eval_type == 215),
        206 => (CogroupMap, Pandas, false),
        210 => (CogroupMap, Arrow, false),
        300 => (Table, Objects, false),
        301 => (Table, CheckedObjects, false),
        302 => (Table, Arrow, false),
        other => return Err(Error::unsupported(format_args!("Python functions of the evaluation type {other}"))),
    })
}

/// What a session has added for its Python functions. Workers serve one environment only.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonEnvironment {
    /// Differs between sessions, and changes when one adds an artifact.
    pub id: String,
    /// By name: `pyfiles/`, `files/` or `archives/`, then a relative path.
    pub artifacts: Vec<(String, Arc<[u8]>)>,
}

/// One use of a function. The operator's arguments are the group's keys, the sort keys, and then the function's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonCall {
    pub function: Arc<PythonFunction>,
    pub environment: Arc<PythonEnvironment>,
    /// With `Some`, rows arrive in whole groups by this many keys.
    pub group_keys: Option<usize>,
    /// For each sort key within a group, whether it descends and whether its nulls come first.
    pub order: Vec<(bool, bool)>,
    pub arguments: Vec<PythonArgument>,
    /// What a table function's `analyze` returned, pickled and in base 64.
    pub analysis: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PythonArgument {
    Positional,
    /// A keyword argument, or a column of the frame that a map is given.
    Named(String),
    /// A column of a cogroup's second frame.
    Other(String),
    /// Whether the row belongs to a cogroup's second frame.
    IsOther,
    /// A struct that holds a row of a table argument, with its keyword if it has one.
    Row(Option<String>),
    /// The first and the last row of a window frame, counted from 1 within the group.
    FrameStart,
    FrameEnd,
    /// The number of the row's partition. It comes last.
    Partition,
    /// An array of structs that hold a group's arguments, which have these keywords.
    Group(Vec<Option<String>>),
}

impl PythonCall {
    pub fn new(
        function: Arc<PythonFunction>,
        environment: Arc<PythonEnvironment>,
        arguments: Vec<PythonArgument>,
    ) -> Self {
        Self { function, environment, group_keys: None, order: Vec::new(), arguments, analysis: None }
    }

    /// Whether it gives exactly one row for each, in order.
    pub fn is_one_to_one(&self) -> bool {
        matches!(self.function.shape, PythonShape::Scalar | PythonShape::Aggregate) && self.group_keys.is_none()
    }

    pub fn keeps_input(&self) -> bool {
        matches!(self.function.shape, PythonShape::Scalar | PythonShape::Aggregate | PythonShape::Table)
    }

    /// Whether it sees a whole partition as one stream, and may keep state from batch to batch.
    pub fn is_stream(&self) -> bool {
        match self.function.shape {
            PythonShape::Scalar => self.function.iterates,
            PythonShape::Map | PythonShape::Table => true,
            PythonShape::Aggregate | PythonShape::GroupMap | PythonShape::CogroupMap => false,
        }
    }

    pub fn is_row_wise(&self) -> bool {
        self.is_one_to_one() && self.function.deterministic
    }
}

impl fmt::Display for PythonCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Python{:?} {}", self.function.shape, self.function.name)
    }
}
