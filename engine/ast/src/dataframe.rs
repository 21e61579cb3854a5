//! The relations that arrange partitions, and those that only DataFrames have.

use fulmen_common::Field;

use crate::{Expr, ExprKind, JoinKind, Literal, Pivot, Relation, RelationKind, SortOrder};

const BROADCAST_HINTS: [&str; 3] = ["broadcast", "broadcastjoin", "mapjoin"];
const PARTITIONING_HINTS: [&str; 4] = ["coalesce", "rebalance", "repartition", "repartition_by_range"];

#[derive(Clone, Debug)]
pub enum Transformation {
    /// The number of partitions of a `Range` input.
    Slices(i32),
    /// By the hash of the keys, or in turn if there are none.
    Repartition {
        partitions: Option<i32>,
        keys: Vec<Expr>,
    },
    RepartitionByRange {
        partitions: Option<i32>,
        order: Vec<SortOrder>,
    },
    RepartitionById {
        partitions: Option<i32>,
        id: Expr,
    },
    Coalesce(i32),
    SortWithinPartitions(Vec<SortOrder>),
    /// One of the hints that repartition, in lower case.
    PartitioningHint {
        name: String,
        parameters: Vec<Expr>,
    },
    Broadcast,
    Sample(Sample),
    Tail(i32),
    /// JSON objects for the columns that have these names.
    Metadata(Vec<(String, String)>),
    /// Picks, orders and casts columns and their fields by name.
    ToSchema(Vec<Field>),
    /// One value for all the columns of its kind, or one for each column.
    FillNulls {
        columns: Vec<String>,
        values: Vec<Expr>,
    },
    /// Keeps the rows with at least `least` values among the columns; without it, those with all.
    DropNulls {
        columns: Vec<String>,
        least: Option<i32>,
    },
    Replace {
        columns: Vec<String>,
        replacements: Vec<(Expr, Expr)>,
    },
    /// A row for each statistic of the columns, or of all that have statistics.
    Summary {
        columns: Vec<String>,
        statistics: Vec<String>,
    },
    /// The pivot's own input is not read.
    GroupedPivot {
        groups: Vec<Expr>,
        pivot: Box<Pivot>,
    },
    Melt(Melt),
    AsOfJoin(Box<AsOfJoin>),
    /// The columns of another projection of the same rows.
    Zip(Relation),
}

/// Keeps the rows whose random number lies in `bounds`.
#[derive(Clone, Debug)]
pub struct Sample {
    pub bounds: (f64, f64),
    pub with_replacement: bool,
    pub seed: Option<i64>,
    /// Sorts each partition first, so that samples with one seed do not overlap.
    pub sorted: bool,
}

/// `DataFrame.unpivot`
#[derive(Clone, Debug)]
pub struct Melt {
    pub ids: Vec<Expr>,
    /// All other columns if not given.
    pub values: Option<Vec<Expr>>,
    pub label_name: String,
    pub value_name: String,
}

/// Joins each row with the one row of `right` whose key is next to its own.
#[derive(Clone, Debug)]
pub struct AsOfJoin {
    pub right: Relation,
    pub kind: JoinKind,
    pub keys: (Expr, Expr),
    pub condition: Option<Expr>,
    pub using: Vec<String>,
    pub tolerance: Option<Expr>,
    pub allow_exact_matches: bool,
    pub direction: AsOfDirection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsOfDirection {
    Backward,
    Forward,
    Nearest,
}

impl Relation {
    pub fn transform(self, transformation: Transformation) -> Self {
        RelationKind::Transform { input: self.into(), transformation: transformation.into() }.into()
    }

    pub fn repartition(self, partitions: Option<i32>, keys: Vec<Expr>) -> Self {
        self.transform(Transformation::Repartition { partitions, keys })
    }

    pub fn sort_within_partitions(self, order: Vec<SortOrder>) -> Self {
        self.transform(Transformation::SortWithinPartitions(order))
    }

    pub fn sample(self, fraction: f64, seed: Option<i64>) -> Self {
        self.transform(Transformation::Sample(Sample {
            bounds: (0.0, fraction),
            with_replacement: false,
            seed,
            sorted: false,
        }))
    }

    /// A hint that neither broadcasts nor repartitions changes nothing.
    pub fn hint(mut self, name: String, parameters: Vec<Expr>) -> Self {
        let name = name.to_lowercase();
        if PARTITIONING_HINTS.contains(&name.as_str()) {
            return self.transform(Transformation::PartitioningHint { name, parameters });
        }
        if BROADCAST_HINTS.contains(&name.as_str()) {
            if parameters.is_empty() {
                return self.transform(Transformation::Broadcast);
            }
            self.broadcast_tables(&parameters.iter().filter_map(table_name).collect::<Vec<_>>());
        }
        self
    }

    /// Marks the tables of this query's own `FROM` clause that have one of the names.
    fn broadcast_tables(&mut self, names: &[&str]) {
        let is_named =
            |name: &[String]| name.last().is_some_and(|last| names.iter().any(|n| n.eq_ignore_ascii_case(last)));
        let mut pending = vec![self];
        while let Some(relation) = pending.pop() {
            if matches!(&relation.kind, RelationKind::Table(name) | RelationKind::Alias { name, .. } if is_named(name))
            {
                let table = std::mem::replace(relation, RelationKind::OneRow.into());
                *relation = table.transform(Transformation::Broadcast);
                continue;
            }
            match &mut relation.kind {
                RelationKind::Select(select) => pending.push(&mut select.input),
                RelationKind::Join(join) => pending.extend([&mut join.left, &mut join.right]),
                RelationKind::Filter { input, .. }
                | RelationKind::Distinct { input, .. }
                | RelationKind::Transform { input, .. } => pending.push(input),
                _ => {}
            }
        }
    }
}

fn table_name(parameter: &Expr) -> Option<&str> {
    match &parameter.kind {
        ExprKind::Column { name, .. } => name.last().map(String::as_str),
        ExprKind::Literal(Literal::String(name)) => Some(name),
        _ => None,
    }
}
