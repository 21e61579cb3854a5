//! Finds the analysis of each [`Transformation`].

use fulmen_ast::{self as ast, Transformation};
use fulmen_common::{Error, Result};
use fulmen_plan::Operation;
use fulmen_plan::partitions::{Arrangement, Step};

use super::partitions::{arranged, partition_count, partitioning_hint};
use super::schemas::with_metadata;
use crate::analyzer::{Analyzer, Environment};
use crate::scope::Bound;

impl Analyzer<'_> {
    pub(super) fn transform(
        &self,
        input: Bound,
        transformation: &Transformation,
        environment: Environment<'_>,
    ) -> Result<Bound> {
        use Transformation as T;
        match transformation {
            T::Slices(count) => Ok(arranged(input, Arrangement::Slices(partition_count(*count)?), Vec::new())),
            T::Repartition { partitions, keys } => self.repartition(input, *partitions, keys, environment),
            T::RepartitionByRange { partitions, order } => {
                self.repartition_by_range(input, *partitions, order, environment)
            }
            T::RepartitionById { partitions, id } => self.repartition_by_id(input, *partitions, id, environment),
            T::Coalesce(count) => Ok(arranged(input, Arrangement::Coalesce(partition_count(*count)?), Vec::new())),
            T::SortWithinPartitions(_) => Err(Error::internal("A sort is analyzed with its input")),
            T::PartitioningHint { name, parameters } => {
                self.transform(input, &partitioning_hint(name, parameters)?, environment)
            }
            T::Broadcast => Ok(arranged(input, Arrangement::Broadcast, Vec::new())),
            T::Sample(sample) => self.sample(input, sample),
            T::Tail(rows) => {
                let tail = Step::Tail(self.row_count("TAIL", &ast::Literal::Int(*rows).into(), &input.scope)?);
                Ok(Bound { plan: input.plan.apply(Operation::Partitionwise(tail), Vec::new(), Vec::new()), ..input })
            }
            T::Metadata(metadata) => Ok(with_metadata(input, metadata)),
            T::ToSchema(fields) => self.conform(input, fields),
            T::FillNulls { columns, values } => self.fill_nulls(input, columns, values),
            T::DropNulls { columns, least } => self.drop_nulls(input, columns, *least),
            T::Replace { columns, replacements } => self.replace(input, columns, replacements),
            T::Summary { columns, statistics } => self.summary(input, columns, statistics),
            T::GroupedPivot { groups, pivot } => self.grouped_pivot(input, groups, pivot, environment),
            T::Melt(melt) => self.melt(input, melt, environment),
            T::AsOfJoin(join) => self.as_of_join(input, join, environment),
            T::Zip(other) => self.zip(input, self.relation(other, environment)?),
        }
    }
}
