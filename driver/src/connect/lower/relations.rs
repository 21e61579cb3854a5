//! Relations.

use fulmen_analyzer::embed_plan;
use fulmen_ast::{self as ast, Literal, RelationKind, SetOperator, Transformation};
use fulmen_common::settings::DEFAULT_SOURCE;
use fulmen_common::{Error, Result};
use itertools::Itertools;

use super::literals::literal;
use super::{Lowering, plan_id_of, table_name};
use crate::connect::conditions::{invalid_plan, no_mllib, no_streaming, required, unsupported_variant};
use crate::connect::proto;
use crate::connect::proto::expression::ExprType;
use crate::connect::proto::read::ReadType;
use crate::connect::proto::relation::RelType;
use crate::connect::proto::set_operation::SetOpType;
use crate::connect::types::{from_proto, into_fields, parse_session_type};

const DESCRIBED: [&str; 5] = ["count", "mean", "stddev", "min", "max"];
const SUMMARISED: [&str; 8] = ["count", "mean", "stddev", "min", "25%", "50%", "75%", "max"];

type Input = Option<Box<proto::Relation>>;

impl<'a> Lowering<'a> {
    pub(super) fn relation(&self, relation: &'a proto::Relation) -> Result<ast::Relation> {
        let (kind, plan_id) = (required(relation.rel_type.as_ref(), "relation")?, plan_id_of(relation));
        Ok(self.context.identified(self.context.nested(|| self.relation_kind(kind, plan_id))?, relation))
    }

    pub(super) fn input(&self, input: &'a Input) -> Result<ast::Relation> {
        self.relation(required(input.as_deref(), "input relation")?)
    }

    fn relation_kind(&self, kind: &'a RelType, plan_id: Option<i64>) -> Result<ast::Relation> {
        if let Some((input, transformation)) = self.transformation(kind)? {
            return Ok(self.input(input)?.transform(transformation));
        }
        let boxed = |input: &'a Input| self.input(input).map(Box::new);
        let kind = match kind {
            RelType::Sql(sql) => match self.context.statement(sql)? {
                ast::Statement::Query(query) => return Ok(query),
                _ => return Err(Error::unsupported("a SQL command inside a DataFrame's plan")),
            },
            RelType::WithRelations(with) => self.with_relations(with)?,
            RelType::Catalog(request) => return crate::connect::catalog::created_table(request),
            RelType::Read(read) => read_kind(read, &self.context.settings)?,
            RelType::LocalRelation(local) => return self.context.local(local),
            RelType::CachedLocalRelation(cached) => return self.context.cached_local(&cached.hash),
            RelType::ChunkedCachedLocalRelation(chunked) => return self.context.chunked_local(chunked),
            RelType::CachedRemoteRelation(cached) => {
                let plan = self.context.session.checkpointed(&cached.relation_id);
                return plan.map(embed_plan).ok_or_else(|| invalid_plan("the session has no such checkpoint"));
            }
            RelType::CommonInlineUserDefinedTableFunction(call) => self.python_table(call)?,
            RelType::MapPartitions(map) => self.python_map(map.func.as_ref(), &[(map.input.as_deref(), &[])])?,
            RelType::GroupMap(map) => {
                self.python_map(map.func.as_ref(), &[(map.input.as_deref(), &map.grouping_expressions)])?
            }
            RelType::CoGroupMap(map) => {
                let first = (map.input.as_deref(), &map.input_grouping_expressions[..]);
                self.python_map(map.func.as_ref(), &[first, (map.other.as_deref(), &map.other_grouping_expressions)])?
            }
            RelType::Range(range) => {
                let whole = RelationKind::Range { start: range.start(), end: range.end, step: range.step }.into();
                return Ok(range
                    .num_partitions
                    .into_iter()
                    .map(Transformation::Slices)
                    .fold(whole, ast::Relation::transform));
            }
            RelType::UnresolvedTableValuedFunction(call) => {
                RelationKind::TableFunction { name: call.function_name.clone(), args: self.exprs(&call.arguments)? }
            }
            RelType::Project(project) => {
                let input = project.input.as_deref().map(|input| self.relation(input)).transpose()?;
                let selected =
                    input.unwrap_or_else(|| RelationKind::OneRow.into()).select(self.exprs(&project.expressions)?);
                return Ok(with_metadata(selected, aliases(&project.expressions)));
            }
            RelType::Filter(filter) => RelationKind::Filter {
                input: boxed(&filter.input)?,
                condition: self.operand(filter.condition.as_ref())?,
            },
            RelType::Join(join) => return self.join(join),
            RelType::LateralJoin(join) => return self.lateral_join(join),
            RelType::AsOfJoin(join) => return self.as_of_join(join),
            RelType::NearestByJoin(join) => return self.nearest_by_join(join),
            RelType::SetOp(operation) => self.set_operation(operation)?,
            RelType::Aggregate(aggregate) => {
                let named = aliases(&aggregate.grouping_expressions).chain(aliases(&aggregate.aggregate_expressions));
                return Ok(with_metadata(self.aggregate(aggregate)?, named));
            }
            RelType::Sort(sort) => {
                RelationKind::Sort { input: boxed(&sort.input)?, order: self.sort_orders(&sort.order)? }
            }
            RelType::Limit(limit) => {
                RelationKind::Limit { input: boxed(&limit.input)?, limit: Literal::Int(limit.limit).into() }
            }
            RelType::Offset(offset) => {
                RelationKind::Offset { input: boxed(&offset.input)?, offset: Literal::Int(offset.offset).into() }
            }
            RelType::Deduplicate(distinct) if distinct.within_watermark() => return Err(no_streaming()),
            RelType::Deduplicate(distinct) => {
                if distinct.all_columns_as_keys() != distinct.column_names.is_empty() {
                    return Err(invalid_plan("dropDuplicates needs either some columns or all"));
                }
                RelationKind::Distinct { input: boxed(&distinct.input)?, on: distinct.column_names.clone() }
            }
            RelType::SubqueryAlias(alias) => {
                let name = alias.qualifier.iter().chain([&alias.alias]).cloned().collect();
                RelationKind::Alias { input: boxed(&alias.input)?, name }
            }
            RelType::ToDf(to_df) => {
                RelationKind::ToDf { input: boxed(&to_df.input)?, names: to_df.column_names.clone() }
            }
            RelType::WithColumns(with) => {
                let columns = with.aliases.iter().map(|alias| self.named(alias)).try_collect()?;
                let extended = RelationKind::WithColumns { input: boxed(&with.input)?, columns };
                return Ok(with_metadata(extended.into(), with.aliases.iter()));
            }
            RelType::WithColumnsRenamed(rename) => {
                let listed = rename.renames.iter().map(|rename| (rename.col_name.clone(), rename.new_col_name.clone()));
                let renames = listed.chain(rename.rename_columns_map.clone()).collect();
                RelationKind::Rename { input: boxed(&rename.input)?, renames }
            }
            RelType::Drop(drop) => RelationKind::Drop {
                input: boxed(&drop.input)?,
                names: drop.column_names.clone(),
                columns: self.exprs(&drop.columns)?,
            },
            RelType::Hint(hint) => {
                return Ok(self.input(&hint.input)?.hint(hint.name.clone(), self.exprs(&hint.parameters)?));
            }
            // A batch has no late rows.
            RelType::WithWatermark(watermark) => RelationKind::Identity(boxed(&watermark.input)?),
            RelType::CollectMetrics(observe) => return self.observe(observe, plan_id),
            RelType::Parse(request) => return self.parse(request),
            RelType::Cov(request) => return self.covariance(request),
            RelType::Corr(request) => return self.correlation(request),
            RelType::ApproxQuantile(request) => return self.quantiles(request),
            RelType::Crosstab(request) => return self.crosstab(request),
            RelType::FreqItems(request) => return self.frequent_items(request),
            RelType::SampleBy(request) => return self.sample_by(request),
            RelType::Transpose(request) => return self.transpose(request),
            RelType::ApplyInPandasWithState(_) => return Err(no_streaming()),
            RelType::MlRelation(_) => return Err(no_mllib()),
            other => return Err(unsupported_variant("relation", other)),
        };
        Ok(kind.into())
    }

    fn transformation(&self, kind: &'a RelType) -> Result<Option<(&'a Input, Transformation)>> {
        use Transformation as T;
        let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        Ok(Some(match kind {
            RelType::Repartition(request) if request.shuffle() => {
                (&request.input, T::Repartition { partitions: Some(request.num_partitions), keys: Vec::new() })
            }
            RelType::Repartition(request) => (&request.input, T::Coalesce(request.num_partitions)),
            RelType::RepartitionByExpression(request) => (&request.input, self.repartition(request)?),
            RelType::Sort(sort) if !sort.is_global() => {
                (&sort.input, T::SortWithinPartitions(self.sort_orders(&sort.order)?))
            }
            RelType::Sample(request) => {
                let sample = ast::Sample {
                    bounds: (request.lower_bound, request.upper_bound),
                    with_replacement: request.with_replacement(),
                    seed: request.seed,
                    sorted: request.deterministic_order,
                };
                (&request.input, T::Sample(sample))
            }
            RelType::Tail(tail) => (&tail.input, T::Tail(tail.limit)),
            RelType::ToSchema(to) => {
                (&to.input, T::ToSchema(into_fields(from_proto(required(to.schema.as_ref(), "schema")?)?)))
            }
            RelType::FillNa(fill) => {
                if fill.values.is_empty() || (fill.values.len() > 1 && fill.values.len() != fill.cols.len()) {
                    return Err(invalid_plan("fillna needs one value, or one for each column"));
                }
                let values = fill.values.iter().map(literal).try_collect()?;
                (&fill.input, T::FillNulls { columns: fill.cols.clone(), values })
            }
            RelType::DropNa(drop) => {
                (&drop.input, T::DropNulls { columns: drop.cols.clone(), least: drop.min_non_nulls })
            }
            RelType::Replace(replace) => {
                let value = |value: &Option<_>| literal(required(value.as_ref(), "replacement")?);
                let pairs =
                    replace.replacements.iter().map(|pair| Ok((value(&pair.old_value)?, value(&pair.new_value)?)));
                (
                    &replace.input,
                    T::Replace { columns: replace.cols.clone(), replacements: pairs.collect::<Result<_>>()? },
                )
            }
            RelType::Describe(describe) => {
                (&describe.input, T::Summary { columns: describe.cols.clone(), statistics: names(&DESCRIBED) })
            }
            RelType::Summary(summary) => {
                let statistics =
                    if summary.statistics.is_empty() { names(&SUMMARISED) } else { summary.statistics.clone() };
                (&summary.input, T::Summary { columns: Vec::new(), statistics })
            }
            RelType::Unpivot(unpivot) => {
                let melt = ast::Melt {
                    ids: self.exprs(&unpivot.ids)?,
                    values: unpivot.values.as_ref().map(|values| self.exprs(&values.values)).transpose()?,
                    label_name: unpivot.variable_column_name.clone(),
                    value_name: unpivot.value_column_name.clone(),
                };
                (&unpivot.input, T::Melt(melt))
            }
            RelType::Zip(zip) => (&zip.left, T::Zip(self.input(&zip.right)?)),
            _ => return Ok(None),
        }))
    }

    fn repartition(&self, request: &proto::RepartitionByExpression) -> Result<Transformation> {
        let (partitions, keys) = (request.num_partitions, &request.partition_exprs);
        let orders = keys.iter().filter_map(|key| match &key.expr_type {
            Some(ExprType::SortOrder(order)) => Some((**order).clone()),
            _ => None,
        });
        Ok(match (&orders.collect_vec()[..], &keys[..]) {
            ([], [proto::Expression { expr_type: Some(ExprType::DirectShufflePartitionId(id)), .. }]) => {
                Transformation::RepartitionById { partitions, id: self.operand(id.child.as_deref())? }
            }
            ([], _) => Transformation::Repartition { partitions, keys: self.exprs(keys)? },
            (orders, _) if orders.len() == keys.len() => {
                Transformation::RepartitionByRange { partitions, order: self.sort_orders(orders)? }
            }
            _ => return Err(invalid_plan("either all keys of a repartitioning have an order, or none")),
        })
    }

    fn set_operation(&self, operation: &'a proto::SetOperation) -> Result<RelationKind> {
        let operator = match operation.set_op_type() {
            SetOpType::Union => SetOperator::Union,
            SetOpType::Intersect => SetOperator::Intersect,
            SetOpType::Except => SetOperator::Except,
            SetOpType::Unspecified => return Err(invalid_plan("a set operation has no operator")),
        };
        let (all, by_name, allow_missing) =
            (operation.is_all(), operation.by_name(), operation.allow_missing_columns());
        let inputs = vec![self.input(&operation.left_input)?, self.input(&operation.right_input)?];
        Ok(RelationKind::SetOperation { operator, all, by_name, allow_missing, inputs })
    }

    /// Under SQL text the references are DataFrames that it names; elsewhere they are the bodies of subqueries.
    fn with_relations(&self, with: &'a proto::WithRelations) -> Result<RelationKind> {
        let body = Self { references: &with.references, ..*self }.input(&with.root)?.into();
        let is_sql = with.root.as_ref().is_some_and(|root| matches!(root.rel_type, Some(RelType::Sql(_))));
        if !is_sql {
            return Ok(RelationKind::Identity(body));
        }
        let cte = |reference: &'a proto::Relation| match &reference.rel_type {
            Some(RelType::SubqueryAlias(alias)) => Ok(ast::Cte::new(alias.alias.clone(), self.input(&alias.input)?)),
            _ => Err(invalid_plan("a DataFrame in SQL text has no name")),
        };
        Ok(RelationKind::With { ctes: with.references.iter().map(cte).try_collect()?, body })
    }
}

fn aliases(exprs: &[proto::Expression]) -> impl Iterator<Item = &proto::expression::Alias> {
    exprs.iter().filter_map(|expr| match &expr.expr_type {
        Some(ExprType::Alias(alias)) => Some(&**alias),
        _ => None,
    })
}

fn with_metadata<'a>(
    relation: ast::Relation,
    aliases: impl Iterator<Item = &'a proto::expression::Alias>,
) -> ast::Relation {
    let given = |alias: &proto::expression::Alias| {
        Some((alias.name.first()?.clone(), alias.metadata.clone().filter(|json| !json.is_empty())?))
    };
    let metadata = aliases.filter_map(given).collect_vec();
    if metadata.is_empty() { relation } else { relation.transform(Transformation::Metadata(metadata)) }
}

fn read_kind(read: &proto::Read, settings: &fulmen_common::Settings) -> Result<RelationKind> {
    if read.is_streaming {
        return Err(no_streaming());
    }
    let lower_case = |(key, value): (&String, &String)| (key.to_lowercase(), value.clone());
    Ok(match required(read.read_type.as_ref(), "source")? {
        ReadType::NamedTable(table) if table.options.is_empty() => {
            RelationKind::Table(table_name(&table.unparsed_identifier)?)
        }
        ReadType::NamedTable(table) => {
            let (name, options) =
                (table_name(&table.unparsed_identifier)?, table.options.iter().map(lower_case).collect());
            RelationKind::TableOptions(ast::TableOptions { name, options, as_of: None }.into())
        }
        ReadType::DataSource(source) => {
            let format = source.format.as_deref().filter(|format| !format.is_empty());
            let schema = source.schema.as_deref().filter(|schema| !schema.is_empty());
            RelationKind::Read(ast::Read {
                format: format.unwrap_or(settings.text(&DEFAULT_SOURCE)).to_owned(),
                paths: source.paths.clone(),
                options: source.options.iter().map(lower_case).collect(),
                schema: schema.map(|text| parse_session_type(text, settings)).transpose()?.map(into_fields),
            })
        }
    })
}
