//! Calls with `OVER`, and their frames.

use fulmen_ast::{self as ast, ExprKind};
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::settings::TIME_ZONE;
use fulmen_common::{Condition, DataType, Result};
use fulmen_functions::{FunctionKind, Windowing, fold, kind_of};
use fulmen_plan::{Expr, Frame, FrameBound, FrameUnits, SortKey, Value, WindowCall};

use super::{Binder, Calls, Clause, Within, check_groupable, sort_key};
use crate::errors;
use crate::plans::reads;

const FRAME_MISMATCH: Condition = Condition::new("WINDOW_FUNCTION_AND_FRAME_MISMATCH", "42K0E", Analysis);
const NEEDS_WHOLE_PARTITION: Condition = Condition::new("INVALID_WINDOW_SPEC_FOR_AGGREGATION_FUNC", "42601", Analysis);

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// The calls that one window operator computes.
pub(crate) struct WindowGroup {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
}

impl Calls {
    /// The function's value. Equal calls are computed once.
    pub(super) fn add_window(&self, partition_by: Vec<Expr>, order_by: Vec<SortKey>, windowing: Windowing) -> Expr {
        let Windowing { calls, mut result } = windowing;
        let mut groups = self.windows.borrow_mut();
        let operands = || {
            partition_by
                .iter()
                .chain(order_by.iter().map(|key| &key.expr))
                .chain(calls.iter().flat_map(|call| &call.args))
        };
        // A call that reads another window's result has to come after it.
        let is_read = |group: &WindowGroup| {
            let results = group.calls.iter().map(|call| call.column.id).collect();
            operands().any(|operand| reads(operand, &results))
        };
        let first = groups.iter().rposition(is_read).map_or(0, |last| last + 1);
        let Some(group) =
            groups[first..].iter_mut().find(|group| group.partition_by == partition_by && group.order_by == order_by)
        else {
            groups.push(WindowGroup { partition_by, order_by, calls });
            return result;
        };
        for call in calls {
            let same = |other: &&WindowCall| {
                (&other.function, &other.args, &other.frame, &other.column.data_type)
                    == (&call.function, &call.args, &call.frame, &call.column.data_type)
            };
            match group.calls.iter().find(same) {
                Some(other) => result.substitute(&|id| (id == call.column.id).then(|| other.column.expr())),
                None => group.calls.push(call),
            }
        }
        result
    }
}

impl<'a> Binder<'a> {
    pub(super) fn window(&self, function: &ast::Expr, spec: &ast::WindowSpec) -> Result<Expr> {
        let calls = match (self.calls, self.clause) {
            _ if self.within == Within::Aggregate => {
                return Err(
                    errors::NESTED_AGGREGATE.error("An aggregate's argument cannot hold a window. Use a subquery.")
                );
            }
            (Some(calls), Clause::Select | Clause::OrderBy) => calls,
            (_, Clause::Where | Clause::Having) => {
                return Err(errors::WINDOW_IN_CLAUSE.error("WHERE and HAVING cannot hold a window function."));
            }
            _ => {
                return Err(
                    errors::MISPLACED_EXPRESSION.error("A window function stands only in a select list or ORDER BY.")
                );
            }
        };
        let call = match &function.kind {
            ExprKind::Call(call) if kind_of(&call.name) != Some(FunctionKind::Scalar) => call,
            ExprKind::Call(call) if !call.order_by.is_empty() => return self.bind(function),
            _ => {
                return Err(errors::NOT_A_WINDOW_FUNCTION
                    .error("OVER follows only a window function or an aggregate function."));
            }
        };
        let spec = self.definition(spec)?;
        if spec.order_by.is_empty() && kind_of(&call.name) == Some(FunctionKind::Window) {
            return Err(errors::WINDOW_NOT_ORDERED.error(format!("The window of `{}` needs an ORDER BY.", call.name)));
        }
        let inside = Self { within: Within::Window, ..*self };
        let partition_by = spec.partition_by.iter().map(|key| inside.bind_grouped(key)).collect::<Result<Vec<_>>>()?;
        partition_by.iter().try_for_each(check_groupable)?;
        let order_by = spec
            .order_by
            .iter()
            .map(|order| sort_key(inside.bind_grouped(&order.expr)?, order))
            .collect::<Result<Vec<_>>>()?;
        let frame = self.frame(spec.frame.as_ref(), &order_by)?;
        if let Some(function) = self.analyzer.python_function(call) {
            return inside.python_window(function, call, (partition_by, order_by, frame), calls);
        }
        let (args, modifiers) = inside.call_parts(call)?;
        let args = args.into_iter().map(|arg| self.grouped(arg)).collect::<Result<_>>()?;
        let windowing = self.analyzer.typer.window(&call.name, args, modifiers, &frame)?;
        check_frame_suits(call, spec, &frame)?;
        Ok(calls.add_window(partition_by, order_by, windowing))
    }

    /// Follows names to their definition in the `WINDOW` clause.
    pub(super) fn definition<'s>(&self, mut spec: &'s ast::WindowSpec) -> Result<&'s ast::WindowSpec>
    where
        'a: 's,
    {
        for _ in 0..=self.named_windows.len() {
            let Some(name) = &spec.reference else { return Ok(spec) };
            match self.named_windows.iter().find(|(defined, _)| self.analyzer.matcher.same(defined, name)) {
                Some((_, definition)) => spec = definition,
                None => break,
            }
        }
        Err(errors::MISSING_WINDOW.error(format!("No WINDOW clause defines {}.", errors::quoted(&spec.reference))))
    }

    fn frame(&self, frame: Option<&ast::Frame>, order_by: &[SortKey]) -> Result<Frame> {
        use ast::FrameBound::{UnboundedFollowing, UnboundedPreceding};
        let whole = Frame { units: FrameUnits::Rows, start: FrameBound::Unbounded, end: FrameBound::Unbounded };
        let Some(frame) = frame else {
            let running = Frame { units: FrameUnits::Range, start: FrameBound::Unbounded, end: FrameBound::CurrentRow };
            return Ok(if order_by.is_empty() { whole } else { running });
        };
        let units = match (frame.units, &frame.start, &frame.end) {
            (_, UnboundedFollowing, _) | (_, _, UnboundedPreceding) => {
                return Err(
                    errors::FRAME_BOUND.error("A frame cannot start after the last row or end before the first.")
                );
            }
            (_, UnboundedPreceding, UnboundedFollowing) => return Ok(whole),
            (ast::FrameUnits::Rows, ..) => FrameUnits::Rows,
            _ if order_by.is_empty() => {
                return Err(errors::RANGE_FRAME_WITHOUT_ORDER.error("A RANGE frame needs an ORDER BY."));
            }
            _ => FrameUnits::Range,
        };
        let (start, end) =
            (self.frame_bound(&frame.start, units, order_by)?, self.frame_bound(&frame.end, units, order_by)?);
        let position = |bound| position(bound, order_by.first().is_some_and(|key| key.descending));
        if position(&start).zip(position(&end)).is_some_and(|(start, end)| start > end) {
            return Err(errors::FRAME_COMPARISON.error("The frame starts after it ends."));
        }
        Ok(Frame { units, start, end })
    }

    fn frame_bound(&self, bound: &ast::FrameBound, units: FrameUnits, order_by: &[SortKey]) -> Result<FrameBound> {
        let (distance, follows) = match bound {
            ast::FrameBound::UnboundedPreceding | ast::FrameBound::UnboundedFollowing => {
                return Ok(FrameBound::Unbounded);
            }
            ast::FrameBound::CurrentRow => return Ok(FrameBound::CurrentRow),
            ast::FrameBound::Preceding(distance) => (self.bind(distance)?, false),
            ast::FrameBound::Following(distance) => (self.bind(distance)?, true),
        };
        let distance = match (units, order_by) {
            (FrameUnits::Rows, _) if distance.data_type == DataType::Int => constant(&distance)?,
            (FrameUnits::Rows, _) => {
                return Err(errors::FRAME_BOUND_TYPE.error("The bounds of a ROWS frame are integers."));
            }
            (FrameUnits::Range, [key]) if let Some(bound) = self.calendar_bound(&distance, key, follows)? => {
                return Ok(bound);
            }
            (FrameUnits::Range, [key]) => {
                if key.expr.data_type.is_numeric() && key.expr.data_type != distance.data_type {
                    self.analyzer.name_parts.borrow_mut().cast_bounds.insert(bound);
                }
                self.range_distance(distance, &key.expr.data_type)?
            }
            (FrameUnits::Range, _) => {
                return Err(
                    errors::RANGE_FRAME_MULTI_ORDER.error("A RANGE frame with a distance needs exactly one sort key.")
                );
            }
        };
        let (magnitude, negative) = match distance {
            Value::Integer(value) => (Value::Integer(value.saturating_abs()), value < 0),
            Value::Decimal(value) => (Value::Decimal(value.saturating_abs()), value < 0),
            Value::Float(value) => (Value::float(value.get().abs()), value.get() < 0.0),
            _ => {
                return Err(
                    errors::FRAME_BOUND_TYPE.error("A frame's bound must be a number or an interval, and not null.")
                );
            }
        };
        Ok(if follows == negative { FrameBound::Preceding(magnitude) } else { FrameBound::Following(magnitude) })
    }

    /// The bound for a distance whose length depends on the calendar: months, or days in a time zone.
    fn calendar_bound(&self, distance: &Expr, key: &SortKey, follows: bool) -> Result<Option<FrameBound>> {
        use DataType::{CalendarInterval, Date, DayTimeInterval, Timestamp, TimestampNtz, YearMonthInterval};
        let amount = match (&key.expr.data_type, &distance.data_type) {
            (Date | Timestamp | TimestampNtz, YearMonthInterval(..))
            | (Timestamp | TimestampNtz, CalendarInterval)
            | (Timestamp, DayTimeInterval(..)) => constant(distance)?,
            _ => return Ok(None),
        };
        let (months, days, micros) = match (amount, &distance.data_type) {
            (Value::Integer(months), YearMonthInterval(..)) => (months as i32, 0, 0),
            (Value::Integer(micros), _) if micros.unsigned_abs() >= MICROS_PER_DAY as u64 => {
                (0, micros / MICROS_PER_DAY, micros % MICROS_PER_DAY)
            }
            (Value::CalendarInterval { months, days, micros }, _) => (months, days.into(), micros),
            _ => return Ok(None),
        };
        let sign: i32 = if follows == key.descending { -1 } else { 1 };
        let time_zone = (key.expr.data_type == Timestamp).then(|| self.analyzer.settings.text(&TIME_ZONE).into());
        let [days, micros] = [days, micros].map(|amount: i64| amount.saturating_mul(sign.into()));
        Ok(Some(FrameBound::Calendar { months: months.saturating_mul(sign), days, micros, time_zone }))
    }

    /// The distance in the units of the key's own values.
    fn range_distance(&self, distance: Expr, key: &DataType) -> Result<Value> {
        use DataType::{Date, DayTimeInterval, Timestamp, TimestampNtz, YearMonthInterval};
        match (key, &distance.data_type) {
            (_, given) if key.is_numeric() && (given.is_numeric() || *given == DataType::String) => {
                constant(&self.analyzer.typer.cast(distance, key)?)
            }
            (Date, given) if given.is_integral() => constant(&distance),
            (Timestamp | TimestampNtz | DayTimeInterval(..), DayTimeInterval(..))
            | (YearMonthInterval(..), YearMonthInterval(..)) => constant(&distance),
            (Date, DayTimeInterval(..)) => match constant(&distance)? {
                Value::Integer(micros) if micros % MICROS_PER_DAY == 0 => Ok(Value::Integer(micros / MICROS_PER_DAY)),
                _ => Err(errors::RANGE_FRAME_TYPE.error("The distance between dates is a whole number of days.")),
            },
            (_, given)
                if matches!(key, DataType::String | DataType::Boolean)
                    || (!given.is_numeric() && !given.to_string().starts_with("interval")) =>
            {
                Err(errors::FRAME_BOUND_TYPE.error("The bounds of a RANGE frame are numbers or intervals."))
            }
            (_, given) => Err(errors::RANGE_FRAME_TYPE.error(format!(
                "A {} is no distance between values of {}.",
                given.sql(),
                key.sql()
            ))),
        }
    }
}

/// Some functions have a frame of their own, and those that sort their values take only whole partitions.
fn check_frame_suits(call: &ast::Call, spec: &ast::WindowSpec, frame: &Frame) -> Result<()> {
    let name = call.name.to_ascii_lowercase();
    let has_bounds = |units, end| spec.frame.is_none() || *frame == Frame { units, start: FrameBound::Unbounded, end };
    let suits = match name.as_str() {
        "lead" | "lag" => spec.frame.is_none(),
        "cume_dist" => has_bounds(FrameUnits::Range, FrameBound::CurrentRow),
        "nth_value" | "mode" => true,
        _ if name == "median" || !call.order_by.is_empty() => {
            if spec.order_by.is_empty() && has_bounds(FrameUnits::Rows, FrameBound::Unbounded) {
                return Ok(());
            }
            return Err(NEEDS_WHOLE_PARTITION.error(format!("The window of `{name}` can have no ORDER BY or frame.")));
        }
        _ => kind_of(&name) != Some(FunctionKind::Window) || has_bounds(FrameUnits::Rows, FrameBound::CurrentRow),
    };
    if suits {
        Ok(())
    } else {
        Err(FRAME_MISMATCH.error(format!("`{name}` has a frame of its own, and takes no other.")))
    }
}

fn constant(distance: &Expr) -> Result<Value> {
    fold(distance)?.ok_or_else(|| errors::FRAME_NOT_CONSTANT.error("A frame's bound must be constant."))
}

/// Where a distance lies from the current row, roughly.
fn position(bound: &FrameBound, descending: bool) -> Option<f64> {
    let (value, sign) = match bound {
        FrameBound::Preceding(value) => (value, -1.0),
        FrameBound::Following(value) => (value, 1.0),
        FrameBound::Calendar { months, days, micros, .. } => {
            let later = (30.0 * f64::from(*months) + *days as f64) * MICROS_PER_DAY as f64 + *micros as f64;
            return Some(if descending { -later } else { later });
        }
        _ => return None,
    };
    match value {
        Value::Integer(value) => Some(sign * *value as f64),
        Value::Decimal(value) => Some(sign * *value as f64),
        Value::Float(value) => Some(sign * value.get()),
        _ => None,
    }
}
