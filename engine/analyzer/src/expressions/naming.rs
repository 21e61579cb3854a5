//! The names that Spark gives to select items without an alias, such as `sum(x)` and `(a + 1)`.

use std::collections::HashMap;

use fulmen_ast::{self as ast, ExprKind, FrameBound, FrameUnits, Subquery};
use fulmen_common::{DataType, DayTimeField, Result};
use fulmen_functions::{FunctionKind, kind_of, literal_text};
use fulmen_plan::Expr;
use itertools::Itertools;

use super::columns::Source;
use super::{Binder, Clause, Expanded, literals};

/// What binding learns about nodes that their names depend on, by their addresses.
#[derive(Default)]
pub(crate) struct NameParts {
    pub arguments: HashMap<*const ast::Call, super::string_names::Arguments>,
    /// The column that each call of `window` or `session_window` stands for.
    pub time_windows: HashMap<*const ast::Call, Expr>,
    /// The grouping keys that call a SQL function with a subquery, by its name and arguments.
    pub routine_keys: HashMap<(ast::Name, Vec<Expr>), Expr>,
    pub routines: HashMap<*const ast::Call, crate::Routine>,
    pub fields: HashMap<*const ExprKind, String>,
    /// The bounds of frames that are cast to the type of their sort key.
    pub cast_bounds: std::collections::HashSet<*const FrameBound>,
    pub outer_columns: HashMap<*const ExprKind, String>,
    /// Of arithmetic on anything but two numbers, and of inequalities with a decimal.
    pub operand_types: HashMap<*const ast::Call, [DataType; 2]>,
}

/// Spark names arithmetic on dates and intervals after the function that it becomes.
fn temporal_text(operator: &str, types: [&DataType; 2], [left, right]: [&str; 2]) -> Option<String> {
    use DataType::{CalendarInterval, Date, DayTimeInterval, Null, Timestamp, TimestampNtz, YearMonthInterval};
    let is_interval =
        |data_type: &DataType| matches!(data_type, DayTimeInterval(..) | YearMonthInterval(..) | CalendarInterval);
    let is_moment = |data_type: &DataType| matches!(data_type, Date | Timestamp | TimestampNtz | DataType::String);
    Some(match (operator, types) {
        ("+", [amount, moment]) if is_moment(moment) && !is_moment(amount) => {
            return temporal_text(operator, [moment, amount], [right, left]);
        }
        ("+", [Date, DayTimeInterval(_, DayTimeField::Day)]) => {
            format!("date_add({left}, extractansiintervaldays({right}))")
        }
        ("-", [Date, DayTimeInterval(_, DayTimeField::Day)]) => {
            format!("date_add({left}, (- extractansiintervaldays({right})))")
        }
        ("+", [Date, days]) if days.is_integral() => format!("date_add({left}, {right})"),
        ("-", [Date, days]) if days.is_integral() => format!("date_sub({left}, {right})"),
        ("+", [Date | Timestamp | TimestampNtz, Null]) => format!("{left} + {right}"),
        ("+" | "-", [moment, shift]) if is_moment(moment) && is_interval(shift) => format!("{left} {operator} {right}"),
        ("+", [DayTimeInterval(..), DataType::Time(_)]) => format!("{right} + {left}"),
        ("+" | "-", [DataType::Time(_), _]) => format!("{left} {operator} {right}"),
        ("*", [CalendarInterval, _]) => format!("multiply_interval({left}, {right})"),
        ("*", [_, CalendarInterval]) => format!("multiply_interval({right}, {left})"),
        ("*", [_, interval]) if is_interval(interval) => format!("({right} * {left})"),
        _ => return None,
    })
}

/// Spark compares an integer with a decimal literal by rounding the literal, and names the result after that.
fn rounded_text(call: &ast::Call, types: &[DataType; 2], texts: [&str; 2]) -> Option<String> {
    let at = types.iter().position(DataType::is_decimal).filter(|at| types[1 - at].is_integral())?;
    let ExprKind::Literal(ast::Literal::Decimal { unscaled, scale, .. }) = call.args.get(at)?.kind else { return None };
    let (operator, unit) = (call.name.as_str(), 10i128.pow(scale.into()));
    let literal_is_lower = operator.starts_with('>') == (at == 1);
    if i64::try_from(unscaled / unit).is_err() {
        return Some((literal_is_lower == (unscaled < 0)).to_string());
    }
    let rounds_down = literal_is_lower != operator.ends_with('=');
    let rounded = (if rounds_down { unscaled.div_euclid(unit) } else { -(-unscaled).div_euclid(unit) }).to_string();
    let [left, right] = if at == 0 { [&rounded, texts[1]] } else { [texts[0], &rounded] };
    Some(format!("({left} {operator} {right})"))
}

/// The name of an alias, a column or a field.
pub(super) fn given_name(expr: &ast::Expr) -> Option<&str> {
    match &expr.kind {
        ExprKind::Alias { name, .. } => Some(name),
        ExprKind::Column { name, .. } => name.last().map(String::as_str),
        _ => None,
    }
}

impl Binder<'_> {
    /// The output name of an expression that has been bound.
    pub fn name(&self, expr: &ast::Expr) -> Result<String> {
        let (named, cast) = match &expr.kind {
            ExprKind::Cast { input, .. } => (&**input, true),
            _ => (expr, false),
        };
        let is_column = match &named.kind {
            ExprKind::Column { name, plan_id } => match self.reference(name, *plan_id) {
                Ok(Some(found)) => !cast || found.fields.is_empty(),
                _ if let Some(at) = self.analyzer.metadata_position(name) => !cast || at + 1 == name.len(),
                Err(error) => return Err(error),
                Ok(None) => name.concat().eq_ignore_ascii_case("grouping__id") || !cast && self.is_variable(named),
            },
            _ => true,
        };
        given_name(named).filter(|_| is_column).map_or_else(|| self.text(expr), |name| Ok(name.to_owned()))
    }

    pub(super) fn texts<'e>(&self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        for expr in exprs {
            match &expr.kind {
                ExprKind::Star(star) => {
                    let text = |Expanded { name, expr, .. }| match (expr.as_column(), star.qualifier.last()) {
                        (None, Some(structure)) => format!("{structure}.{name} AS {name}"),
                        _ => name.to_string(),
                    };
                    texts.extend(self.star(star)?.into_iter().map(text));
                }
                _ => texts.push(self.text(expr)?),
            }
        }
        Ok(texts)
    }

    #[recursive::recursive]
    pub(super) fn text(&self, expr: &ast::Expr) -> Result<String> {
        Ok(match &expr.kind {
            ExprKind::Literal(literal) => {
                let typed = literals::literal(&self.analyzer.typer, literal)?;
                typed
                    .as_literal()
                    .map(|value| literal_text(&self.analyzer.typer, value, &typed.data_type))
                    .unwrap_or_default()
            }
            ExprKind::Column { name, plan_id: None } if let Some(text) = self.parameter_text(name) => text,
            ExprKind::Column { name, plan_id } => match self.reference(name, *plan_id) {
                Ok(Some(found)) => {
                    let column = name[name.len() - found.fields.len() - 1].clone();
                    let fields = self.fields_text(found.attribute.column.expr(), found.fields)?;
                    match found.source {
                        Source::Output
                            if self.clause == Clause::Select && self.analyzer.metadata_position(name).is_none() =>
                        {
                            format!("lateralAliasReference({column}{fields})")
                        }
                        Source::Outer => {
                            format!("outer({}){fields}", found.attribute.qualifier.iter().chain([&column]).join("."))
                        }
                        _ => column + &fields,
                    }
                }
                _ if let Some(at) = self.analyzer.metadata_position(name) => name[at..].join("."),
                _ if let Some(text) = self.variable_text(name) => text,
                _ => fulmen_functions::call_text(&name.join(".").replace("__", "_"), &[], false),
            },
            ExprKind::Call(call) if let Some(text) = self.sql_function_text(call)? => text,
            ExprKind::Call(call) => self.call_text(call)?,
            ExprKind::Cast { input, to, .. } if to.is_nested() => self.text(input)?,
            ExprKind::Cast { input, to, or_null } => {
                format!(
                    "{}CAST({} AS {})",
                    if *or_null { "TRY_" } else { "" },
                    self.text(input)?,
                    fulmen_functions::without_lengths(to).sql()
                )
            }
            ExprKind::Alias { input, name } => format!("{} AS {name}", self.text(input)?),
            ExprKind::Extract { input, key } => {
                match self.analyzer.name_parts.borrow().fields.get(&std::ptr::from_ref(&expr.kind)) {
                    Some(field) => format!("{}.{field}", self.text(input)?),
                    None => format!("{}[{}]", self.text(input)?, self.text(key)?),
                }
            }
            ExprKind::Window { function, spec } => self.window_text(function, self.definition(spec)?)?,
            ExprKind::Subquery { kind, .. } => {
                let outer = self
                    .analyzer
                    .name_parts
                    .borrow()
                    .outer_columns
                    .get(&std::ptr::from_ref(&expr.kind))
                    .cloned()
                    .unwrap_or_default();
                match kind {
                    Subquery::Scalar => format!("scalarsubquery({outer})"),
                    Subquery::Exists => format!("exists({outer})"),
                    Subquery::In(values) => {
                        let field = |(index, text): (usize, &String)| match given_name(&values[index]) {
                            Some(name) => format!("'{name}', {text}"),
                            None => format!("'_{index}', {text}"),
                        };
                        let value = match self.texts(values)?.as_slice() {
                            [only] => only.clone(),
                            several => format!("named_struct({})", several.iter().enumerate().map(field).join(", ")),
                        };
                        format!("({value} IN (listquery({outer})))")
                    }
                }
            }
            ExprKind::Shown { name, args, .. } => format!("{name}({})", self.texts(args)?.join(", ")),
            ExprKind::Named { value: input, .. } | ExprKind::MultiAlias { input, .. } => self.text(input)?,
            ExprKind::Star(_) | ExprKind::Table(_) | ExprKind::Lambda { .. } => String::new(),
        })
    }

    /// `.field` for a struct, and `[key]` for a map.
    fn fields_text(&self, mut input: Expr, fields: &[String]) -> Result<String> {
        let mut text = String::new();
        for field in fields {
            text += &match input.data_type {
                DataType::Map { .. } => format!("[{field}]"),
                _ => format!(".{field}"),
            };
            input = self.analyzer.typer.extract_value(input, super::string(field))?;
        }
        Ok(text)
    }

    fn call_text(&self, call: &ast::Call) -> Result<String> {
        if let Some(function) = self.analyzer.python_function(call) {
            return self.python_text(&function, call);
        }
        if let Some(call) = super::named_arguments::by_position(call)? {
            return self.call_text(&call);
        }
        if let Some(text) = self.higher_order_text(call)? {
            return Ok(text);
        }
        match call.name.as_str() {
            ":" => return Ok(format!("variant_get({})", self.texts(&call.args)?.join(", "))),
            ast::ROW => {
                let field = |(index, arg): (usize, &ast::Expr)| {
                    if let ExprKind::Star(star) = &arg.kind {
                        return Ok(self.star(star)?.iter().map(|each| format!("{0}, {0}", each.name)).join(", "));
                    }
                    let name = given_name(arg).map_or_else(|| format!("col{}", index + 1), str::to_owned);
                    Ok(format!("{name}, {}", self.text(arg)?))
                };
                let fields = call.args.iter().enumerate().map(field).collect::<Result<Vec<_>>>()?;
                return Ok(format!("named_struct({})", fields.join(", ")));
            }
            _ => {}
        }
        let args = match call.args.as_slice() {
            [ast::Expr { kind: ExprKind::Star(star), .. }]
                if call.name.eq_ignore_ascii_case("count")
                    && !call.distinct
                    && star.qualifier.is_empty()
                    && star.except.is_empty() =>
            {
                vec!["1".to_owned()]
            }
            args => self.texts(args)?,
        };
        if let Some(types) = self.analyzer.name_parts.borrow().operand_types.get(&std::ptr::from_ref(call))
            && let [left, right] = args.as_slice()
            && let Some(text) = temporal_text(&call.name, types.each_ref(), [left, right])
                .or_else(|| rounded_text(call, types, [left, right]))
        {
            return Ok(text);
        }
        let text = self.aggregate_text(call, &args, self.text_by_arguments(call, args.clone()))?;
        Ok(match &call.filter {
            Some(filter) => format!("{text} FILTER (WHERE {})", self.text(filter)?),
            None => text,
        })
    }

    fn window_text(&self, function: &ast::Expr, spec: &ast::WindowSpec) -> Result<String> {
        let mut parts = Vec::new();
        if !spec.partition_by.is_empty() {
            parts.push(format!("PARTITION BY {}", self.texts(&spec.partition_by)?.join(", ")));
        }
        if !spec.order_by.is_empty() {
            let key = |order: &ast::SortOrder| {
                let (direction, nulls) =
                    (if order.descending { "DESC" } else { "ASC" }, if order.nulls_first { "FIRST" } else { "LAST" });
                Ok(format!("{} {direction} NULLS {nulls}", self.text(&order.expr)?))
            };
            parts.push(format!("ORDER BY {}", spec.order_by.iter().map(key).collect::<Result<Vec<_>>>()?.join(", ")));
        }
        parts.push(match &spec.frame {
            Some(frame) => {
                let units = if frame.units == FrameUnits::Rows { "ROWS" } else { "RANGE" };
                format!("{units} BETWEEN {} AND {}", self.bound_text(&frame.start)?, self.bound_text(&frame.end)?)
            }
            None => self.default_frame_text(function, spec)?,
        });
        Ok(format!("{} OVER ({})", self.text(function)?, parts.join(" ")))
    }

    fn default_frame_text(&self, function: &ast::Expr, spec: &ast::WindowSpec) -> Result<String> {
        let ExprKind::Call(call) = &function.kind else { return Ok(String::new()) };
        let name = call.name.to_ascii_lowercase();
        if name == "lead" || name == "lag" {
            let offset = call.args.get(1).map_or_else(|| Ok("1".to_owned()), |offset| self.text(offset))?;
            let offset = match offset.parse::<i32>() {
                Ok(offset) if name == "lag" => (-i64::from(offset)).to_string(),
                _ => offset,
            };
            return Ok(format!("ROWS BETWEEN {offset} FOLLOWING AND {offset} FOLLOWING"));
        }
        let counts_rows = kind_of(&name) == Some(FunctionKind::Window) && name != "cume_dist" && name != "nth_value";
        Ok(match (counts_rows, spec.order_by.is_empty()) {
            (true, _) => "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW",
            (false, true) => "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
            (false, false) => "RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW",
        }
        .to_owned())
    }

    fn bound_text(&self, bound: &FrameBound) -> Result<String> {
        Ok(match bound {
            FrameBound::UnboundedPreceding => "UNBOUNDED PRECEDING".to_owned(),
            FrameBound::Preceding(distance)
                if self.analyzer.name_parts.borrow().cast_bounds.contains(&std::ptr::from_ref(bound)) =>
            {
                format!("(- {}) FOLLOWING", self.text(distance)?)
            }
            FrameBound::Preceding(distance) => format!("{} PRECEDING", self.text(distance)?),
            FrameBound::CurrentRow => "CURRENT ROW".to_owned(),
            FrameBound::Following(distance) => format!("{} FOLLOWING", self.text(distance)?),
            FrameBound::UnboundedFollowing => "UNBOUNDED FOLLOWING".to_owned(),
        })
    }
}
