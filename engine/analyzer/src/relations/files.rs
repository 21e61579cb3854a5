//! `_metadata`, `input_file_name` and their kin: facts about the file that a row came from.
//!
//! An expression reads such a fact as a column that nothing defines yet. Once its relation is complete, the scan
//! beneath gains that column, and the operators in between pass it on.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use fulmen_common::{Condition, DataType, Error, ErrorKind, Field, Result};
use fulmen_plan::{
    Column, ColumnId, DataFile, Expr, FileFormat, NamedExpr, Node, Plan, ROW_INDEX, Scan, ScanColumn, Value, to_uri,
};

use crate::analyzer::Analyzer;
use crate::plans::{extend, pass_through};
use crate::scope::{Attribute, Bound, Scope};

const SEVERAL_SOURCES: Condition =
    Condition::new("MULTI_SOURCES_UNSUPPORTED_FOR_EXPRESSION", "42K0E", ErrorKind::Analysis);
const METADATA: &str = "_metadata";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fact {
    Url,
    Path,
    Name,
    Size,
    Start,
    Modified,
    RowIndex,
}

/// A file counts as one block.
const FUNCTIONS: [(&str, Fact); 3] =
    [("input_file_name", Fact::Url), ("input_file_block_start", Fact::Start), ("input_file_block_length", Fact::Size)];
const FIELDS: [(&str, Fact); 7] = [
    ("file_path", Fact::Path),
    ("file_name", Fact::Name),
    ("file_size", Fact::Size),
    ("file_block_start", Fact::Start),
    ("file_block_length", Fact::Size),
    ("file_modification_time", Fact::Modified),
    ("row_index", Fact::RowIndex),
];

impl Fact {
    fn data_type(self) -> DataType {
        match self {
            Self::Url | Self::Path | Self::Name => DataType::String,
            Self::Size | Self::Start | Self::RowIndex => DataType::Long,
            Self::Modified => DataType::Timestamp,
        }
    }

    fn of(self, file: &DataFile) -> Value {
        match self {
            Self::Url => Value::String(to_uri(&file.path, "file://").into()),
            Self::Path => Value::String(to_uri(&file.path, "file:").into()),
            Self::Name => Value::String(to_uri(&file.path, "").rsplit('/').next().unwrap_or_default().into()),
            Self::Size => Value::Integer(file.size as i64),
            Self::Start | Self::RowIndex => Value::Integer(0),
            Self::Modified => Value::Integer(file.modified_micros()),
        }
    }
}

#[derive(Clone)]
struct Request {
    column: Column,
    fact: Fact,
    /// For `_metadata`: a column of the table that is meant, where a join has two.
    anchor: Option<ColumnId>,
}

#[derive(Default)]
pub(crate) struct FileFacts {
    /// The columns that have been read and are not yet defined.
    pending: RefCell<Vec<Request>>,
    /// The format behind each relation that comes straight from files, by its first column.
    formats: RefCell<HashMap<ColumnId, FileFormat>>,
}

impl FileFacts {
    fn request(&self, name: &str, fact: Fact, anchor: Option<ColumnId>) -> Expr {
        let mut pending = self.pending.borrow_mut();
        if let Some(known) = pending.iter().find(|known| *known.column.name == *name && known.anchor == anchor) {
            return known.column.expr();
        }
        let column = Column::new(name, fact.data_type(), false);
        pending.push(Request { column: column.clone(), fact, anchor });
        column.expr()
    }

    /// The call of a function without arguments, if it is one of these.
    pub fn function(&self, name: &str) -> Option<Expr> {
        FUNCTIONS.iter().find(|(own, _)| *own == name).map(|&(name, fact)| self.request(name, fact, None))
    }

    /// Defines the columns that a relation has asked for.
    pub fn complete(&self, mut bound: Bound) -> Result<Bound> {
        for request in self.pending.take() {
            if !supply_readers(&mut bound.plan, &request)? {
                self.pending.borrow_mut().push(request);
            }
        }
        let format = format_of(&bound.plan);
        self.formats.borrow_mut().extend(bound.scope.columns().next().map(|column| column.id).zip(format));
        Ok(bound)
    }
}

impl Analyzer<'_> {
    pub fn metadata_position(&self, name: &[String]) -> Option<usize> {
        name.iter().position(|part| self.matcher.same(part, METADATA))
    }

    /// What a name that no column has means, if it is or lies in a table's `_metadata`; and its further parts.
    pub fn file_metadata<'n>(&self, name: &'n [String], scope: &Scope) -> Result<Option<(Expr, &'n [String])>> {
        let Some(at) = self.metadata_position(name) else { return Ok(None) };
        let formats = self.files.formats.borrow();
        let source = |attribute: &Attribute| {
            let format = formats.get(&attribute.column.id)?;
            self.matcher.qualifies(&attribute.qualifier, &name[..at]).then_some((attribute.column.id, *format))
        };
        let Some((anchor, format)) = scope.layers().flat_map(Scope::attributes).find_map(source) else {
            return Ok(None);
        };
        let fields = FIELDS.iter().filter(|(_, fact)| *fact != Fact::RowIndex || format == FileFormat::Parquet);
        let read = |&(name, fact): &(&str, Fact)| self.files.request(name, fact, Some(anchor));
        if let [first, rest @ ..] = &name[at + 1..]
            && let Some(field) = fields.clone().find(|(own, _)| self.matcher.same(own, first))
        {
            return Ok(Some((read(field), rest)));
        }
        let pair = |field: &(&str, Fact)| [Expr::literal(Value::String(field.0.into()), DataType::String), read(field)];
        Ok(Some((self.typer.call("named_struct", fields.flat_map(pair).collect())?, &name[at + 1..])))
    }
}

fn format_of(mut plan: &Plan) -> Option<FileFormat> {
    loop {
        match &plan.node {
            Node::Scan(scan) => return Some(scan.table.format),
            _ if passes_rows_on(plan) => plan = plan.children().pop()?,
            _ => return None,
        }
    }
}

/// Whether each row of a node of one input stems from one row of that.
fn passes_rows_on(plan: &Plan) -> bool {
    match &plan.node {
        Node::Project { .. } | Node::Filter { .. } | Node::Sort { .. } | Node::Limit { .. } | Node::Window(_) => true,
        Node::Apply(apply) => apply.operation.keeps_input(),
        _ => false,
    }
}

/// Has the input of each node that reads the requested column give it. Says whether there was such a node.
#[recursive::recursive]
fn supply_readers(plan: &mut Plan, request: &Request) -> Result<bool> {
    let mut found = false;
    for child in plan.children_mut() {
        found |= supply_readers(child, request)?;
    }
    let reads = plan.expressions().iter().any(|expr| expr.any(&|part| part.as_column() == Some(request.column.id)));
    if reads && let Some(input) = source_input(plan, request)? {
        supply(input, request)?;
    }
    Ok(found || reads)
}

/// The input from which a node's rows get their file.
fn source_input<'p>(plan: &'p mut Plan, request: &Request) -> Result<Option<&'p mut Plan>> {
    let mut inputs = plan.children_mut();
    if inputs.len() > 1 {
        let is_meant = |input: &Plan| {
            let mut found = false;
            input.visit(&mut |plan| {
                found |= match request.anchor {
                    Some(anchor) => plan.output().iter().any(|column| column.id == anchor),
                    None => matches!(plan.node, Node::Scan(_) | Node::CteRef { .. }),
                }
            });
            found
        };
        match inputs.iter().map(|input| is_meant(input)).collect::<Vec<_>>()[..] {
            [true, true] => {
                return Err(SEVERAL_SOURCES
                    .error(format!("`{}` cannot tell which side of a join is meant.", request.column.name)));
            }
            [true, false] => inputs.truncate(1),
            _ => {}
        }
    }
    Ok(inputs.pop())
}

/// Makes the plan output the requested column.
#[recursive::recursive]
fn supply(plan: &mut Plan, request: &Request) -> Result<()> {
    let column = &request.column;
    if plan.output().contains(column) {
        return Ok(());
    }
    let is_passing = passes_rows_on(plan);
    match &mut plan.node {
        Node::Scan(scan) => add_to_scan(scan, request),
        Node::Project { input, exprs } => {
            supply(input, request)?;
            exprs.push(NamedExpr::pass_through(column));
        }
        Node::With { body, .. } => supply(body, request)?,
        Node::Union { inputs, columns } => {
            for input in inputs {
                let (mut output, own) = (input.output(), Request { column: column.renewed(), ..request.clone() });
                supply(input, &own)?;
                output.push(own.column);
                *input = input.take().project(pass_through(&output));
            }
            columns.push(column.clone());
        }
        node if is_passing || matches!(node, Node::Join(_)) => {
            source_input(plan, request)?.map(|input| supply(input, request)).transpose()?;
        }
        node if request.anchor.is_none() && !matches!(node, Node::CteRef { .. }) => {
            let nothing = if request.fact == Fact::Url { Value::String("".into()) } else { Value::Integer(-1) };
            let expr = Expr::literal(nothing, column.data_type.clone());
            *plan = extend(plan.take(), vec![NamedExpr { column: column.clone(), expr }]);
        }
        _ => {}
    }
    match plan.output().contains(column) {
        true => Ok(()),
        false => Err(Error::unsupported(format_args!("`{}` this far from its table", column.name))),
    }
}

/// A fact that holds for a whole file becomes one more of the values that its path gives.
fn add_to_scan(scan: &mut Scan, request: &Request) {
    let table = Arc::make_mut(&mut scan.table);
    let field = if request.fact == Fact::RowIndex {
        let field = table.data_fields;
        table.fields.insert(field, Field::new(ROW_INDEX, DataType::Long, true));
        table.data_fields += 1;
        scan.columns.iter_mut().filter(|scanned| scanned.field >= field).for_each(|scanned| scanned.field += 1);
        field
    } else {
        table.fields.push(request.column.field());
        for file in &mut table.files {
            let value = request.fact.of(file);
            file.partition_values.push(value);
        }
        table.fields.len() - 1
    };
    scan.columns.push(ScanColumn { column: request.column.clone(), field });
}
