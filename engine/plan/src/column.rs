//! Columns, which are known by id because Spark allows duplicate names.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fulmen_common::{DataType, Field, Metadata};
use serde::{Deserialize, Serialize};

use crate::{Expr, ExprKind};

/// Unique within the process that plans. Exactly one node of a plan defines each id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnId(pub u64);

pub type ColumnSet = BTreeSet<ColumnId>;

pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Two columns are equal when their ids are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    /// For display only.
    pub name: Arc<str>,
    pub data_type: DataType,
    /// Spark's nullability where the column is used. Runtimes accept nulls regardless.
    pub nullable: bool,
    pub metadata: Metadata,
}

impl Column {
    /// A column with a fresh id.
    pub fn new(name: impl Into<Arc<str>>, data_type: DataType, nullable: bool) -> Self {
        Self { id: ColumnId(next_id()), name: name.into(), data_type, nullable, metadata: Metadata::default() }
    }

    /// A column with a fresh id, and all that a field declares.
    pub fn of(field: &Field) -> Self {
        Self {
            metadata: field.metadata.clone(),
            ..Self::new(field.name.clone(), field.data_type.clone(), field.nullable)
        }
    }

    /// The same name and type under a fresh id.
    pub fn renewed(&self) -> Self {
        Self { id: ColumnId(next_id()), ..self.clone() }
    }

    pub fn expr(&self) -> Expr {
        Expr::new(ExprKind::Column(self.id, self.name.clone().into()), self.data_type.clone(), self.nullable)
    }

    pub fn field(&self) -> Field {
        Field {
            metadata: self.metadata.clone(),
            ..Field::new(self.name.clone(), self.data_type.clone(), self.nullable)
        }
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Column {}

impl Hash for Column {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// A name shown in plans, which takes no part in comparing or hashing them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Label(pub Arc<str>);

impl From<Arc<str>> for Label {
    fn from(name: Arc<str>) -> Self {
        Self(name)
    }
}

impl PartialEq for Label {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Label {}

impl Hash for Label {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
