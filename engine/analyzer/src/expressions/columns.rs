//! What a column's name refers to.

use fulmen_ast::PlanId;
use fulmen_common::Result;
use fulmen_plan::{ColumnId, Expr};

use super::{Binder, Clause, Within, string};
use crate::analyzer::Frame;
use crate::characters;
use crate::errors::{self, quoted};
use crate::relations::inline_outputs;
use crate::scope::{Attribute, unresolved_column};

/// Functions that may be called without parentheses.
const NILADIC: &[&str] =
    &["current_date", "current_time", "localtime", "current_timestamp", "current_user", "session_user", "user"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Input,
    /// A select item.
    Output,
    Outer,
}

pub(super) struct Reference<'r> {
    pub attribute: &'r Attribute,
    /// The struct fields to read from it.
    pub fields: &'r [String],
    pub source: Source,
}

impl Binder<'_> {
    pub(super) fn column(&self, name: &[String], plan_id: Option<PlanId>) -> Result<Expr> {
        let reference = self.reference(name, plan_id);
        if !matches!(reference, Ok(Some(_)))
            && let Some((expr, fields)) = self.analyzer.file_metadata(name, self.scope)?
        {
            return self.fields_of(expr, fields);
        }
        let Some(Reference { attribute, fields, source }) = reference? else {
            let aliased = |name: &str| {
                self.items.iter().find(|item| item.alias().is_some_and(|alias| self.analyzer.matcher.same(alias, name)))
            };
            return match name {
                [name] if let Some(item) = aliased(name) => item.bind(&self.with_aliases(&[])),
                [name] if NILADIC.contains(&name.to_lowercase().as_str()) => self.analyzer.typer.call(name, Vec::new()),
                [name] if name.eq_ignore_ascii_case("grouping__id") => self.grouping("grouping_id", &[]),
                _ if let Some(value) = self.variable(name)? => Ok(value),
                _ => {
                    let outputs =
                        self.outputs.iter().filter(|_| self.clause != Clause::Select).map(|output| &output.attribute);
                    Err(unresolved_column(name, outputs.chain(self.scope.attributes())))
                }
            };
        };
        let mut expr = attribute.column.expr();
        match (source, self.environment.outer) {
            (Source::Input, _) if self.within == Within::Nothing => {
                self.mentions.iter().for_each(|mentions| mentions.record(name, &mut expr));
            }
            (Source::Output, _)
                if self.within != Within::Nothing && self.clause == Clause::Select && !self.qualifying =>
            {
                let condition = match self.within {
                    Within::Aggregate => errors::LATERAL_ALIAS_IN_AGGREGATE,
                    _ => errors::LATERAL_ALIAS_IN_WINDOW,
                };
                return Err(
                    condition.error(format!("An aggregate or a window cannot read the alias {}.", quoted(name)))
                );
            }
            // These are computed beneath the select items.
            (Source::Output, _) if self.clause == Clause::Having || self.within != Within::Nothing => {
                inline_outputs(&mut expr, self.outputs)?;
            }
            (Source::Outer, Some(outer)) => inline_outputs(&mut expr, outer.outputs)?,
            _ => {}
        }
        self.fields_of(expr, fields)
    }

    /// The arguments of a call, with the padding that a comparison of `CHAR` columns needs.
    pub(super) fn padded(&self, function: &str, written: &[fulmen_ast::Expr], args: Vec<Expr>) -> Result<Vec<Expr>> {
        let has_strings = args
            .first()
            .is_some_and(|arg| arg.data_type == fulmen_common::DataType::String || arg.data_type.is_nested());
        if !has_strings || !characters::is_comparison(function) || written.len() != args.len() {
            return Ok(args);
        }
        let mut columns = Vec::new();
        for arg in written {
            columns.push(match &arg.kind {
                fulmen_ast::ExprKind::Column { name, plan_id } => self
                    .reference(name, *plan_id)
                    .ok()
                    .flatten()
                    .filter(|found| found.fields.is_empty())
                    .map(|found| &found.attribute.column),
                _ => None,
            });
        }
        characters::pad_operands(&self.analyzer.typer, function, args, &columns)
    }

    fn fields_of(&self, expr: Expr, fields: &[String]) -> Result<Expr> {
        fields.iter().try_fold(expr, |expr, field| self.analyzer.typer.extract_value(expr, string(field)))
    }

    /// What was found, unless it is ambiguous or lacks its fields. Spark then looks further.
    fn usable<'r>(&self, found: Result<Option<Reference<'r>>>) -> Option<Reference<'r>> {
        found.ok().flatten().filter(|found| self.fields_of(found.attribute.column.expr(), found.fields).is_ok())
    }

    pub(super) fn reference<'r>(
        &'r self,
        name: &'r [String],
        plan_id: Option<PlanId>,
    ) -> Result<Option<Reference<'r>>> {
        if let Some(plan_id) = plan_id {
            return self.frame_column(name, plan_id).map(Some);
        }
        let input = || self.input_column(name);
        let output = || self.output_column(name);
        let local = match self.clause {
            Clause::OrderBy if self.within != Within::Aggregate => output()?.or_else(|| self.usable(input())),
            Clause::Having if self.within == Within::Nothing => {
                let grouped = !self.mentions.is_some_and(|mentions| mentions.is_ungrouped(name));
                self.usable(input()).filter(|_| grouped).map_or_else(output, |found| Ok(Some(found)))?
            }
            _ => input()?.map_or_else(output, |found| Ok(Some(found)))?,
        };
        let outer = |outer: &'r Binder<'r>| {
            let alias = || outer.output_column(name).ok().flatten().filter(|_| outer.clause == Clause::Having);
            Some(Reference { source: Source::Outer, ..self.usable(outer.input_column(name)).or_else(alias)? })
        };
        Ok(local.or_else(|| outer(self.environment.outer?)))
    }

    /// How many of the scope's layers this clause can read.
    fn reach(&self) -> usize {
        if matches!(self.clause, Clause::Where | Clause::OrderBy) && self.groups.is_none() { usize::MAX } else { 1 }
    }

    fn input_column<'r>(&'r self, name: &'r [String]) -> Result<Option<Reference<'r>>> {
        for scope in self.scope.layers().take(self.reach()) {
            if let Some((attribute, fields)) = scope.find(self.analyzer.matcher, name)? {
                return Ok(Some(Reference { attribute, fields, source: Source::Input }));
            }
        }
        Ok(None)
    }

    fn output_column<'r>(&'r self, name: &'r [String]) -> Result<Option<Reference<'r>>> {
        let lateral = self.clause == Clause::Select;
        let candidates = self.outputs.iter().filter(|output| output.aliased || !lateral);
        match self.analyzer.matcher.find(candidates.map(|output| &output.attribute), name) {
            Ok(found) => Ok(found.map(|(attribute, fields)| Reference { attribute, fields, source: Source::Output })),
            Err(_) if lateral => {
                Err(errors::AMBIGUOUS_LATERAL_ALIAS.error(format!("Several items have the alias {}.", quoted(name))))
            }
            Err(error) => Err(error),
        }
    }

    /// What a DataFrame's column has become in this clause, if it is still there.
    pub(super) fn descendant(&self, mut id: ColumnId) -> Option<(&Attribute, Source)> {
        loop {
            let inputs = self.scope.layers().take(self.reach()).flat_map(|scope| scope.attributes());
            let outer = self.environment.outer.into_iter().flat_map(|outer| outer.scope.attributes());
            let mut all = (inputs.map(|attribute| (attribute, Source::Input)))
                .chain(self.outputs.iter().map(|output| (&output.attribute, Source::Output)))
                .chain(outer.map(|attribute| (attribute, Source::Outer)));
            if let Some(found) = all.find(|(attribute, _)| attribute.column.id == id) {
                return Some(found);
            }
            id = *self.analyzer.successors.borrow().get(&id)?;
        }
    }

    /// What `pick` finds in a DataFrame. Where that occurs on both sides of a join, a direct input wins.
    pub(super) fn in_frame<T>(
        &self,
        plan_id: PlanId,
        what: &str,
        pick: impl Fn(&Frame) -> Result<Option<T>>,
    ) -> Result<T> {
        let frames = self.analyzer.frames.borrow();
        let mut found = Vec::new();
        for frame in frames.get(&plan_id).into_iter().flatten() {
            found.extend(pick(frame)?.map(|picked| (frame.depth, picked)));
        }
        if found.len() > 1 {
            found.retain(|(depth, _)| *depth <= self.analyzer.depth.get());
            if found.len() != 1 {
                let message =
                    format!("{what} is on both sides of a join. Give the sides aliases, and qualify the name.");
                return Err(errors::AMBIGUOUS_COLUMN_REFERENCE.error(message));
            }
        }
        let missing =
            || errors::DATAFRAME_COLUMN.error(format!("{what} belongs to a DataFrame that does not supply it here."));
        found.pop().map(|(_, picked)| picked).ok_or_else(missing)
    }

    fn frame_column<'r>(&'r self, name: &'r [String], plan_id: PlanId) -> Result<Reference<'r>> {
        self.in_frame(plan_id, &quoted(name), |frame| {
            let (attribute, fields) = match frame.scope.find(self.analyzer.matcher, name)? {
                Some(found) => found,
                None => return Err(unresolved_column(name, frame.scope.attributes())),
            };
            Ok(self.descendant(attribute.column.id).map(|(attribute, source)| Reference { attribute, fields, source }))
        })
    }
}
