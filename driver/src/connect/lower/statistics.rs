//! `DataFrame.stat` and `transpose`, in terms of other relations.

use fulmen_analyzer::{embed_literal, embed_plan};
use fulmen_ast::{self as ast, Expr, ExprKind, GroupingElement, JoinCondition, Literal, RelationKind, Transformation};
use fulmen_common::ErrorKind::{Analysis, IllegalArgument};
use fulmen_common::settings::TRANSPOSE_MAX_VALUES;
use fulmen_common::{Condition, DataType, Field, Result};
use fulmen_plan::Value;
use itertools::Itertools;

use super::Lowering;
use super::aggregates::ascending;
use super::literals::literal;
use crate::connect::conditions::required;
use crate::connect::proto;

const INVALID_ARGUMENT: Condition = Condition::new("INVALID_STATISTIC_ARGUMENT", "22023", IllegalArgument);
const TRANSPOSE_INDEX: Condition = Condition::new("TRANSPOSE_INVALID_INDEX_COLUMN", "42804", Analysis);
const TRANSPOSE_LIMIT: Condition = Condition::new("TRANSPOSE_EXCEED_ROW_LIMIT", "54006", Analysis);
const TRANSPOSE_TYPES: Condition = Condition::new("TRANSPOSE_NO_LEAST_COMMON_TYPE", "42K09", Analysis);

const DEFAULT_SUPPORT: f64 = 0.01;
const LEAST_SUPPORT: f64 = 1e-4;

fn cast(input: Expr, to: DataType) -> Expr {
    ExprKind::Cast { input: input.into(), to, or_null: false }.into()
}

fn double(value: f64) -> Expr {
    Literal::Double(value).into()
}

fn text(value: &str) -> Expr {
    Literal::String(value.into()).into()
}

fn or_else(value: Expr, default: Expr) -> Expr {
    Expr::call("coalesce", vec![value, default])
}

fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(INVALID_ARGUMENT.error(rule)) }
}

fn limited(input: ast::Relation, rows: i32) -> ast::Relation {
    RelationKind::Limit { input: input.into(), limit: Literal::Int(rows).into() }.into()
}

impl<'a> Lowering<'a> {
    fn fields(&self, relation: &ast::Relation) -> Result<Vec<Field>> {
        Ok(self.context.session.analyze(relation)?.fields())
    }

    /// The named columns, which must be numbers, as doubles.
    fn numbers<'n>(&self, input: &ast::Relation, names: impl IntoIterator<Item = &'n String>) -> Result<Vec<Expr>> {
        let columns: Vec<_> = names.into_iter().map(|name| Expr::dotted_column(name)).try_collect()?;
        for Field { name, data_type, .. } in self.fields(&input.clone().select(columns.clone()))? {
            require(data_type.is_numeric(), &format!("The column `{name}` is a {}, not a number.", data_type.sql()))?;
        }
        Ok(columns.into_iter().map(|column| cast(column, DataType::Double)).collect())
    }

    /// As in Spark, a null counts as zero.
    fn of_pair(
        &self,
        input: ast::Relation,
        function: &str,
        names: [&String; 2],
        default: f64,
    ) -> Result<ast::Relation> {
        let pair = self.numbers(&input, names)?.into_iter().map(|number| or_else(number, double(0.0))).collect();
        Ok(input.select(vec![or_else(Expr::call(function, pair), double(default)).alias(function)]))
    }

    pub(super) fn covariance(&self, cov: &'a proto::StatCov) -> Result<ast::Relation> {
        self.of_pair(self.input(&cov.input)?, "covar_samp", [&cov.col1, &cov.col2], 0.0)
    }

    pub(super) fn correlation(&self, corr: &'a proto::StatCorr) -> Result<ast::Relation> {
        require(corr.method.as_deref().is_none_or(|method| method == "pearson"), "The only method is pearson.")?;
        self.of_pair(self.input(&corr.input)?, "corr", [&corr.col1, &corr.col2], f64::NAN)
    }

    pub(super) fn quantiles(&self, request: &'a proto::StatApproxQuantile) -> Result<ast::Relation> {
        require(request.relative_error >= 0.0, "The relative error cannot be negative.")?;
        require(request.probabilities.iter().all(|each| (0.0..=1.0).contains(each)), "A probability is from 0 to 1.")?;
        let doubles = |values: &[f64]| {
            let data_type = DataType::Array { element: DataType::Double.into(), contains_null: false };
            embed_literal(Value::List(values.iter().copied().map(Value::float).collect()), data_type)
        };
        let accuracy = Literal::Int(((1.0 / request.relative_error).ceil() as i32).max(1));
        let quantiles = |number: Expr| {
            let known = Expr::call("nanvl", vec![number, Literal::Null.into()]);
            let args = vec![known, doubles(&request.probabilities), accuracy.clone().into()];
            or_else(Expr::call("percentile_approx", args), doubles(&[]))
        };
        let input = self.input(&request.input)?;
        let all = self.numbers(&input, &request.cols)?.into_iter().map(quantiles).collect();
        Ok(input.aggregate(ast::Grouping::default(), vec![Expr::call("array", all).alias("approx_quantile")]))
    }

    pub(super) fn crosstab(&self, request: &'a proto::StatCrosstab) -> Result<ast::Relation> {
        let label = |name| {
            Ok::<_, fulmen_common::Error>(or_else(cast(Expr::dotted_column(name)?, DataType::String), text("null")))
        };
        let rows = label(&request.col1)?.alias(format!("{}_{}", request.col1, request.col2));
        let key = Expr::call("replace", vec![label(&request.col2)?, text("`"), text("")]);
        let count = Expr::call("count", vec![Literal::Int(1).into()]);
        let table = self.context.pivot(self.input(&request.input)?, vec![rows], key, Vec::new(), vec![count])?;
        Ok(table.transform(Transformation::FillNulls { columns: Vec::new(), values: vec![Literal::Long(0).into()] }))
    }

    /// No more than `1 / support` values can be that frequent, so the commonest that many include them all.
    pub(super) fn frequent_items(&self, request: &'a proto::StatFreqItems) -> Result<ast::Relation> {
        let (input, support) = (self.input(&request.input)?, request.support.unwrap_or(DEFAULT_SUPPORT));
        require((LEAST_SUPPORT..=1.0).contains(&support), "The support is from 0.0001 to 1.")?;
        let commonest = |name: &String| -> Result<ast::Relation> {
            let elements = vec![GroupingElement::Key(Expr::dotted_column(name)?)];
            let items =
                vec![Expr::dotted_column(name)?.alias("item"), Expr::call("count", vec![Expr::star()]).alias("count")];
            let counts = input.clone().aggregate(ast::Grouping { elements, declared_keys: Vec::new() }, items);
            let order = vec![ast::SortOrder { expr: Expr::column("count"), descending: true, nulls_first: false }];
            let top = limited(RelationKind::Sort { input: counts.into(), order }.into(), (1.0 / support) as i32);
            // A null item is kept inside an array.
            let items = Expr::call("collect_list", vec![Expr::call("array", vec![Expr::column("item")])]);
            Ok(top.select(vec![Expr::call("flatten", vec![items]).alias(format!("{name}_freqItems"))]))
        };
        let beside = |left, right| {
            let (kind, condition) = (ast::JoinKind::Inner, JoinCondition::None);
            RelationKind::Join(ast::Join { kind, left, right, condition, lateral: false }.into()).into()
        };
        request.cols.iter().map(commonest).fold_ok(RelationKind::OneRow.into(), beside)
    }

    pub(super) fn sample_by(&self, request: &'a proto::StatSampleBy) -> Result<ast::Relation> {
        let (stratum, mut cases) = (self.operand(request.col.as_ref())?, Vec::new());
        for each in &request.fractions {
            require((0.0..=1.0).contains(&each.fraction), "A fraction is from 0 to 1.")?;
            let value = literal(required(each.stratum.as_ref(), "stratum")?)?;
            cases.extend([Expr::call("<=>", vec![stratum.clone(), value]), double(each.fraction)]);
        }
        let fraction = if cases.is_empty() { double(0.0) } else { or_else(Expr::call("when", cases), double(0.0)) };
        let drawn = Expr::call("rand", request.seed.map(|seed| Literal::Long(seed).into()).into_iter().collect());
        Ok(self.input(&request.input)?.filter(Expr::call("<", vec![drawn, fraction])))
    }

    pub(super) fn transpose(&self, request: &'a proto::Transpose) -> Result<ast::Relation> {
        let input = self.input(&request.input)?;
        let fields = self.fields(&input)?;
        let index = match (&request.index_columns[..], fields.first()) {
            ([index], _) => self.expr(index)?,
            ([], Some(first)) => Expr::column(&*first.name),
            _ => return Err(TRANSPOSE_INDEX.error("A transposition needs exactly one index column.")),
        };
        let index_fields = self.fields(&input.clone().select(vec![index.clone()]))?;
        if index_fields.len() != 1 || index_fields[0].data_type.is_nested() {
            return Err(TRANSPOSE_INDEX.error("The index column cannot be an array, a map or a struct."));
        }
        let others = fields.iter().filter(|field| field.name != index_fields[0].name).collect_vec();
        let typer = fulmen_functions::Typer::new(&self.context.settings);
        let common = match others.is_empty() {
            true => Some(DataType::String),
            false => typer.wider_type_without_strings(others.iter().map(|field| &field.data_type)),
        };
        let common =
            common.ok_or_else(|| TRANSPOSE_TYPES.error("The columns besides the index have no common type."))?;

        let values = others.iter().map(|field| cast(Expr::column(&*field.name), common.clone()));
        let items = [index.clone(), cast(index.clone(), DataType::String)].into_iter().chain(values).collect();
        let sorted = ascending(input.filter(Expr::call("isnotnull", vec![index])).select(items));
        let most = self.context.settings.number(&TRANSPOSE_MAX_VALUES) as u64;
        let query = self.context.session.analyze(&sorted)?.limit(most + 1);
        let rows = self.context.session.remembered_rows(query, self.context.cancel)?;
        if rows.len() as u64 > most {
            let key = TRANSPOSE_MAX_VALUES.key;
            return Err(TRANSPOSE_LIMIT.error(format!("Over {most} rows cannot be transposed unless {key} is raised.")));
        }
        let field = |row: &Vec<Value>| match &row[1] {
            Value::String(name) => Field::new(name.clone(), common.clone(), true),
            _ => Field::new("null", common.clone(), true),
        };
        let fields =
            [Field::new("key", DataType::String, false)].into_iter().chain(rows.iter().map(field)).collect_vec();
        let row = |(position, field): (usize, &&Field)| {
            [Value::String(field.name.clone())]
                .into_iter()
                .chain(rows.iter().map(|row| row[2 + position].clone()))
                .collect()
        };
        Ok(embed_plan(fulmen_session::values(&fields, others.iter().enumerate().map(row).collect())))
    }
}
