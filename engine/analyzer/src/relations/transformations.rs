//! Finds the analysis of each [`Transformation`].

use fulmen_ast::{self as ast, Transformation};
use fulmen_common::{Error, Result};
use fulmen_plan::Operation;
use fulmen_plan::partitions::{Arrangement, Step};

use super::partitions::{arranged, partition_count, partitioning_hint};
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
            T::SortWithinPartitions(order) => self.sort_within_partitions(input, order, environment),
            T::PartitioningHint { name, parameters } => {
                self.transform(input, &partitioning_hint(name, parameters)?, environment)
            }
            T::Broadcast => Ok(arranged(input, Arrangement::Broadcast, Vec::new())),
            T::Sample(sample) => self.sample(input, sample),
            T::Tail(rows) => {
                let tail = Step::Tail(self.row_count("TAIL", &ast::Literal::Int(*rows).into())?);
                Ok(Bound { plan: input.plan.apply(Operation::Partitionwise(tail), Vec::new(), Vec::new()), ..input })
            }
            _ => Err(Error::unsupported("this DataFrame operation")),
        }
    }
}
