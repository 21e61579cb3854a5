//! What names mean above a relation.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use fulmen_common::{DataType, Error, Result};
use fulmen_functions::contains;
use fulmen_plan::{Column, NamedExpr, Plan};
use itertools::Itertools;

use crate::errors::{self, quoted};

#[derive(Clone, Copy)]
pub(crate) struct Matcher {
    pub case_sensitive: bool,
}

impl Matcher {
    pub fn same(self, left: &str, right: &str) -> bool {
        if self.case_sensitive {
            left == right
        } else if left.is_ascii() {
            left.eq_ignore_ascii_case(right)
        } else {
            left.to_lowercase() == right.to_lowercase()
        }
    }

    /// The first name that occurs twice.
    pub fn duplicate<'n>(self, names: impl Iterator<Item = &'n str>) -> Option<&'n str> {
        names.duplicates_by(|name| if self.case_sensitive { name.to_string() } else { name.to_lowercase() }).next()
    }

    /// Whether `given` is the end of `qualifier`.
    pub fn qualifies(self, qualifier: &[String], given: &[String]) -> bool {
        given.len() <= qualifier.len() && qualifier.iter().rev().zip(given.iter().rev()).all(|(a, b)| self.same(a, b))
    }

    /// The attribute that starts `name`, and the struct fields that follow. The longest qualifier wins.
    pub fn find<'a, 'n>(
        self,
        attributes: impl Iterator<Item = &'a Attribute> + Clone,
        name: &'n [String],
    ) -> Result<Option<(&'a Attribute, &'n [String])>> {
        for (at, column) in name.iter().enumerate().rev() {
            let named = |attribute: &&Attribute| {
                self.same(&attribute.column.name, column) && self.qualifies(&attribute.qualifier, &name[..at])
            };
            let mut matches = attributes.clone().filter(named);
            let Some(first) = matches.next() else { continue };
            if matches.any(|other| other.column != first.column && !other.repeats) {
                let choices = attributes.filter(named).map(Attribute::quoted).join(", ");
                return Err(errors::AMBIGUOUS_REFERENCE.error(format!("{} could be any of [{choices}].", quoted(name))));
            }
            return Ok(Some((first, &name[at + 1..])));
        }
        Ok(None)
    }
}

/// A column with the name and nullability that it has in a scope.
#[derive(Clone)]
pub(crate) struct Attribute {
    pub column: Column,
    pub qualifier: Rc<[String]>,
    /// It began as a second mention of a column, and so leaves its name to the first.
    pub repeats: bool,
}

impl From<Column> for Attribute {
    fn from(column: Column) -> Self {
        Self { column, qualifier: Rc::new([]), repeats: false }
    }
}

impl Attribute {
    pub fn quoted(&self) -> String {
        quoted(self.qualifier.iter().map(String::as_str).chain([&*self.column.name]))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Scope {
    /// What `*` gives. A column may occur more than once.
    pub visible: Vec<Attribute>,
    /// The keys that a `USING` join merged away, which the plan still outputs and qualified names reach.
    pub hidden: Vec<Attribute>,
    /// The scope beneath a projection, whose columns a filter or a sort may still ask for.
    pub beneath: Option<Rc<Scope>>,
}

impl Scope {
    pub fn of(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { visible: columns.into_iter().map(Attribute::from).collect(), ..Self::default() }
    }

    /// The scope of a projection of this one.
    pub fn covered_by(self, visible: Vec<Attribute>) -> Self {
        Self { visible, hidden: Vec::new(), beneath: Some(self.into()) }
    }

    pub fn attributes(&self) -> impl Iterator<Item = &Attribute> + Clone {
        self.visible.iter().chain(&self.hidden)
    }

    /// This scope and those beneath it, nearest first.
    pub fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.beneath.as_deref())
    }

    pub fn find<'n>(&self, matcher: Matcher, name: &'n [String]) -> Result<Option<(&Attribute, &'n [String])>> {
        match matcher.find(self.visible.iter(), name)? {
            None => Ok(matcher.find(self.hidden.iter(), name)?.filter(|(_, fields)| fields.len() + 1 < name.len())),
            found => Ok(found),
        }
    }

    /// Notes the columns that are mentioned twice, before each mention gets a column of its own.
    pub fn mark_repeats(&mut self) {
        let mut seen = HashSet::new();
        self.visible.iter_mut().for_each(|attribute| attribute.repeats |= !seen.insert(attribute.column.id));
    }

    /// The scope of a plan that has a column for each of this one's, in which the same columns are one.
    pub fn over(&self, plan: Plan) -> Bound {
        let mut first = HashMap::new();
        let attribute = |(column, model): (Column, &Attribute)| {
            let id = *first.entry(model.column.id).or_insert(column.id);
            Attribute { repeats: model.repeats, ..Column { id, ..column }.into() }
        };
        let visible = plan.output().into_iter().zip(&self.visible).map(attribute).collect();
        Bound { plan, scope: Self { visible, ..Self::default() } }
    }

    pub fn make_nullable(&mut self) {
        self.visible.iter_mut().chain(&mut self.hidden).for_each(|attribute| attribute.column.nullable = true);
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.visible.iter().map(|attribute| &attribute.column)
    }
}

pub(crate) fn unresolved_column<'a>(name: &[String], attributes: impl Iterator<Item = &'a Attribute>) -> Error {
    let wanted = quoted(name);
    let offered =
        |attribute: &Attribute| if name.len() > 1 { attribute.quoted() } else { quoted([&attribute.column.name]) };
    let suggestion = errors::suggest(&wanted, attributes.map(offered));
    let condition = if suggestion.is_empty() { errors::UNRESOLVED_COLUMN_ALONE } else { errors::UNRESOLVED_COLUMN };
    condition.error(format!("There is no column named {wanted}.{suggestion}"))
}

pub(crate) fn holds_variant(data_type: &DataType) -> bool {
    contains(data_type, &|part| *part == DataType::Variant)
}

/// An analyzed relation.
pub(crate) struct Bound {
    pub plan: Plan,
    pub scope: Scope,
}

impl From<Plan> for Bound {
    fn from(plan: Plan) -> Self {
        Self { scope: Scope::of(plan.output()), plan }
    }
}

impl Bound {
    /// A plan that outputs exactly the visible columns, under their names.
    pub fn into_plan(self) -> Plan {
        let described = |column: &Column| (column.id, column.name.clone(), column.nullable, column.metadata.0.clone());
        let output = self.plan.output();
        if output.iter().map(described).eq(self.scope.columns().map(described)) {
            return self.plan;
        }
        let mut unused: HashSet<_> = output.iter().map(described).collect();
        let named = |column: &Column| match unused.remove(&described(column)) {
            true => NamedExpr::pass_through(column),
            false => NamedExpr::alias(column.name.clone(), column),
        };
        self.plan.project(self.scope.columns().map(named).collect())
    }
}
