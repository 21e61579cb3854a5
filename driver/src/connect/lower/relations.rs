//! Relations.

use fulmen_analyzer::embed_plan;
use fulmen_ast::{self as ast, GroupingElement, JoinCondition, JoinKind, Literal, RelationKind, SetOperator};
use fulmen_common::{Error, Result};
use fulmen_plan::scalar::value_at;
use itertools::Itertools;

use super::{Lowering, sql_text, table_name};
use crate::connect::conditions::{invalid_plan, required, unsupported_variant};
use crate::connect::proto::aggregate::GroupType;
use crate::connect::proto::join::JoinType;
use crate::connect::proto::read::ReadType;
use crate::connect::proto::relation::RelType;
use crate::connect::proto::set_operation::SetOpType;
use crate::connect::types::{into_fields, parse_type};
use crate::connect::{batches, proto};

/// Local data is held in the plan, value by value.
const MAX_LOCAL_VALUES: usize = 25_000_000;

impl<'a> Lowering<'a> {
    pub(super) fn relation(&self, relation: &'a proto::Relation) -> Result<ast::Relation> {
        let kind = self.relation_kind(required(relation.rel_type.as_ref(), "relation")?)?;
        Ok(ast::Relation { kind, plan_id: relation.common.as_ref().and_then(|common| common.plan_id), origin: None })
    }

    fn input(&self, input: &'a Option<Box<proto::Relation>>) -> Result<Box<ast::Relation>> {
        self.relation(required(input.as_deref(), "input relation")?).map(Box::new)
    }

    fn relation_kind(&self, kind: &'a RelType) -> Result<RelationKind> {
        Ok(match kind {
            RelType::Sql(sql) => match fulmen_parser::parse_statement(sql_text(sql)?, self.settings)? {
                ast::Statement::Query(query) => RelationKind::Identity(query.into()),
                _ => return Err(Error::unsupported("a SQL command inside a DataFrame's plan")),
            },
            RelType::WithRelations(with) => self.with_relations(with)?,
            RelType::Read(read) => read_kind(read)?,
            RelType::LocalRelation(local) => local_relation(local)?.kind,
            RelType::Range(range) => RelationKind::Range { start: range.start(), end: range.end, step: range.step },
            RelType::UnresolvedTableValuedFunction(call) => {
                RelationKind::TableFunction { name: call.function_name.clone(), args: self.exprs(&call.arguments)? }
            }
            RelType::Project(project) => {
                let input = project.input.as_deref().map(|input| self.relation(input)).transpose()?;
                input.unwrap_or_else(|| RelationKind::OneRow.into()).select(self.exprs(&project.expressions)?).kind
            }
            RelType::Filter(filter) => RelationKind::Filter {
                input: self.input(&filter.input)?,
                condition: self.operand(filter.condition.as_ref())?,
            },
            RelType::Join(join) => {
                let condition = match (&join.join_condition, &join.using_columns[..]) {
                    (None, []) => JoinCondition::None,
                    (Some(condition), []) => JoinCondition::On(self.expr(condition)?),
                    (None, columns) => JoinCondition::Using(columns.to_vec()),
                    (Some(_), _) => return Err(invalid_plan("a join has both a condition and columns")),
                };
                if join.join_data_type.is_some() {
                    return Err(Error::unsupported("joinWith"));
                }
                let (left, right) = (*self.input(&join.left)?, *self.input(&join.right)?);
                let kind = join_kind(join.join_type())?;
                RelationKind::Join(ast::Join { kind, left, right, condition, lateral: false }.into())
            }
            RelType::SetOp(operation) => RelationKind::SetOperation {
                operator: match operation.set_op_type() {
                    SetOpType::Union => SetOperator::Union,
                    SetOpType::Intersect => SetOperator::Intersect,
                    SetOpType::Except => SetOperator::Except,
                    SetOpType::Unspecified => return Err(invalid_plan("a set operation has no operator")),
                },
                all: operation.is_all(),
                by_name: operation.by_name(),
                allow_missing: operation.allow_missing_columns(),
                inputs: vec![*self.input(&operation.left_input)?, *self.input(&operation.right_input)?],
            },
            RelType::Aggregate(aggregate) => self.aggregate(aggregate)?.kind,
            RelType::Sort(sort) if !sort.is_global() => return Err(Error::unsupported("sortWithinPartitions")),
            RelType::Sort(sort) => {
                RelationKind::Sort { input: self.input(&sort.input)?, order: self.sort_orders(&sort.order)? }
            }
            RelType::Limit(limit) => {
                RelationKind::Limit { input: self.input(&limit.input)?, limit: Literal::Int(limit.limit).into() }
            }
            RelType::Offset(offset) => {
                RelationKind::Offset { input: self.input(&offset.input)?, offset: Literal::Int(offset.offset).into() }
            }
            RelType::Deduplicate(distinct) if distinct.within_watermark() => {
                return Err(Error::unsupported("dropDuplicatesWithinWatermark"));
            }
            RelType::Deduplicate(distinct) => {
                if distinct.all_columns_as_keys() != distinct.column_names.is_empty() {
                    return Err(invalid_plan("dropDuplicates needs either some columns or all"));
                }
                RelationKind::Distinct { input: self.input(&distinct.input)?, on: distinct.column_names.clone() }
            }
            RelType::SubqueryAlias(alias) => {
                let name = alias.qualifier.iter().chain([&alias.alias]).cloned().collect();
                RelationKind::Alias { input: self.input(&alias.input)?, name }
            }
            RelType::ToDf(to_df) => {
                RelationKind::ToDf { input: self.input(&to_df.input)?, names: to_df.column_names.clone() }
            }
            RelType::WithColumns(with) => RelationKind::WithColumns {
                input: self.input(&with.input)?,
                columns: with.aliases.iter().map(|alias| self.named(alias)).try_collect()?,
            },
            RelType::WithColumnsRenamed(rename) => {
                let listed = rename.renames.iter().map(|rename| (rename.col_name.clone(), rename.new_col_name.clone()));
                let renames = listed.chain(rename.rename_columns_map.clone()).collect();
                RelationKind::Rename { input: self.input(&rename.input)?, renames }
            }
            RelType::Drop(drop) => RelationKind::Drop {
                input: self.input(&drop.input)?,
                names: drop.column_names.clone(),
                columns: self.exprs(&drop.columns)?,
            },
            RelType::Hint(hint) => RelationKind::Identity(self.input(&hint.input)?),
            RelType::Repartition(repartition) => RelationKind::Identity(self.input(&repartition.input)?),
            other => return Err(unsupported_variant("relation", other)),
        })
    }

    /// Under SQL text the references are DataFrames that it names; elsewhere they are the bodies of subqueries.
    fn with_relations(&self, with: &'a proto::WithRelations) -> Result<RelationKind> {
        let body = Self { references: &with.references, ..*self }.input(&with.root)?;
        let is_sql = with.root.as_ref().is_some_and(|root| matches!(root.rel_type, Some(RelType::Sql(_))));
        if !is_sql {
            return Ok(RelationKind::Identity(body));
        }
        let cte = |reference: &'a proto::Relation| match &reference.rel_type {
            Some(RelType::SubqueryAlias(alias)) => Ok(ast::Cte::new(alias.alias.clone(), *self.input(&alias.input)?)),
            _ => Err(invalid_plan("a DataFrame in SQL text has no name")),
        };
        Ok(RelationKind::With { ctes: with.references.iter().map(cte).try_collect()?, body })
    }

    fn aggregate(&self, aggregate: &'a proto::Aggregate) -> Result<ast::Relation> {
        let keys = self.exprs(&aggregate.grouping_expressions)?;
        let items = keys.iter().cloned().chain(self.exprs(&aggregate.aggregate_expressions)?).collect();
        let keys = keys.into_iter().enumerate().map(|(index, key)| grouping_key(index, key)).collect_vec();
        let singly = || keys.iter().map(|key| vec![key.clone()]).collect();
        let mut declared_keys = Vec::new();
        let elements = match aggregate.group_type() {
            GroupType::Groupby => keys.into_iter().map(GroupingElement::Key).collect(),
            GroupType::Rollup => vec![GroupingElement::Rollup(singly())],
            GroupType::Cube => vec![GroupingElement::Cube(singly())],
            GroupType::GroupingSets => {
                declared_keys = keys;
                let sets = aggregate.grouping_sets.iter().map(|set| self.exprs(&set.grouping_set));
                vec![GroupingElement::Sets(sets.map_ok(GroupingElement::Set).try_collect()?)]
            }
            GroupType::Pivot => return Err(Error::unsupported("pivot")),
            GroupType::Unspecified => return Err(invalid_plan("an aggregate has no kind of grouping")),
        };
        Ok(self.input(&aggregate.input)?.aggregate(ast::Grouping { elements, declared_keys }, items))
    }
}

/// A key's alias only names its output. An integer under one is a constant, which its position keeps it.
fn grouping_key(index: usize, key: ast::Expr) -> ast::Expr {
    match key.kind {
        ast::ExprKind::Alias { input, .. } if !matches!(input.kind, ast::ExprKind::Literal(Literal::Int(_))) => *input,
        ast::ExprKind::Alias { .. } => Literal::Int(index as i32 + 1).into(),
        _ => key,
    }
}

fn join_kind(kind: JoinType) -> Result<JoinKind> {
    Ok(match kind {
        JoinType::Inner | JoinType::Cross => JoinKind::Inner,
        JoinType::LeftOuter => JoinKind::Left,
        JoinType::RightOuter => JoinKind::Right,
        JoinType::FullOuter => JoinKind::Full,
        JoinType::LeftSemi => JoinKind::Semi,
        JoinType::LeftAnti => JoinKind::Anti,
        JoinType::Unspecified => return Err(invalid_plan("a join has no type")),
    })
}

fn read_kind(read: &proto::Read) -> Result<RelationKind> {
    if read.is_streaming {
        return Err(Error::unsupported("streaming"));
    }
    Ok(match required(read.read_type.as_ref(), "source")? {
        ReadType::NamedTable(table) => RelationKind::Table(table_name(&table.unparsed_identifier)?),
        ReadType::DataSource(source) => {
            let schema = source.schema.as_deref().filter(|schema| !schema.is_empty());
            RelationKind::Read(ast::Read {
                format: source.format.clone().filter(|format| !format.is_empty()).unwrap_or_else(|| "parquet".into()),
                paths: source.paths.clone(),
                options: source.options.iter().map(|(key, value)| (key.to_lowercase(), value.clone())).collect(),
                schema: schema.map(parse_type).transpose()?.map(into_fields),
            })
        }
    })
}

fn local_relation(local: &proto::LocalRelation) -> Result<ast::Relation> {
    let declared = local.schema.as_deref().map(parse_type).transpose()?.map(into_fields);
    let (fields, batches) = match &local.data {
        Some(data) => batches::decode(data.clone(), declared)?,
        None => (required(declared, "schema")?, Vec::new()),
    };
    let row_count = batches.iter().fold(0_usize, |count, batch| count.saturating_add(batch.num_rows()));
    if row_count.saturating_mul(fields.len().max(1)) > MAX_LOCAL_VALUES {
        return Err(Error::unsupported(format_args!("local data of more than {MAX_LOCAL_VALUES} values")));
    }
    let mut rows = Vec::with_capacity(row_count);
    for batch in &batches {
        for row in 0..batch.num_rows() {
            let columns = batch.columns().iter().zip(&fields);
            rows.push(columns.map(|(array, field)| value_at(array, row, &field.data_type)).try_collect()?);
        }
    }
    Ok(embed_plan(fulmen_session::values(&fields, rows)))
}
