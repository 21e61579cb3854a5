//! What a request to execute does, up to the point where its rows are streamed.

use fulmen_ast::Statement;
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::Value;
use fulmen_session::show::Layout;
use fulmen_session::{Batches, Outcome, Query};
use uuid::Uuid;

use super::batches::Encoder;
use super::conditions::{no_mllib, no_streaming, required, unsupported_variant};
use super::lower::{self, Context};
use super::proto::command::CommandType;
use super::proto::execute_plan_response::{ResponseType, SqlCommandResult};
use super::proto::plan::OpType;
use super::proto::relation::RelType;
use super::{catalog, proto, writes};

pub enum Answer {
    Nothing,
    /// A SQL query that is free of errors, as it came.
    Checked(Box<proto::Relation>),
    Response(Box<ResponseType>),
    Rows(Vec<Field>, Batches),
}

/// Whether a request runs its plan, and so reports what that observes.
pub fn is_action(plan: &OpType) -> bool {
    use CommandType::{CreateDataframeView, SqlCommand};
    !matches!(plan, OpType::Command(proto::Command { command_type: Some(CreateDataframeView(_) | SqlCommand(_)) }))
}

pub fn start(context: &Context, plan: OpType) -> Result<Answer> {
    match plan {
        OpType::Root(relation) => {
            let query = root_query(context, &relation)?;
            Ok(Answer::Rows(query.fields(), query.start(context.cancel)?))
        }
        OpType::Command(command) => run(context, required(command.command_type, "command")?),
        OpType::CompressedOperation(_) => Err(Error::unsupported("compressed plans")),
    }
}

fn run(context: &Context, command: CommandType) -> Result<Answer> {
    let session = context.session;
    match command {
        CommandType::SqlCommand(command) => return sql_command(context, command),
        CommandType::CreateDataframeView(view) => {
            let relation = context.relation(required(view.input.as_ref(), "input")?)?;
            session.create_view(&lower::view_name(&view.name)?, &relation, view.is_global, view.replace)?;
        }
        CommandType::WriteOperation(call) => {
            writes::write(session, context.relation(required(call.input.as_ref(), "input")?)?, call, context.cancel)?;
        }
        CommandType::WriteOperationV2(call) => {
            writes::write_to(
                session,
                context.relation(required(call.input.as_ref(), "input")?)?,
                call,
                context.cancel,
            )?;
        }
        CommandType::RegisterFunction(function) => session.register_python(lower::python::function(&function)?),
        CommandType::RegisterTableFunction(function) => {
            session.register_python(lower::python::table_function(&function)?)
        }
        CommandType::CheckpointCommand(checkpoint) => {
            let (query, id) = (context.analyze(required(checkpoint.relation.as_ref(), "input")?)?, Uuid::new_v4());
            let in_memory = checkpoint.local && checkpoint.storage_level.is_none_or(|level| level.use_memory);
            session.checkpoint(id.to_string(), query, in_memory, context.cancel)?;
            let relation = Some(proto::CachedRemoteRelation { relation_id: id.to_string() });
            let result = ResponseType::CheckpointCommandResult(proto::CheckpointCommandResult { relation });
            return Ok(Answer::Response(result.into()));
        }
        CommandType::RemoveCachedRemoteRelationCommand(remove) => {
            session.drop_checkpoint(&required(remove.relation, "checkpoint")?.relation_id);
        }
        CommandType::WriteStreamOperationStart(_)
        | CommandType::StreamingQueryCommand(_)
        | CommandType::StreamingQueryManagerCommand(_)
        | CommandType::StreamingQueryListenerBusCommand(_) => return Err(no_streaming()),
        CommandType::MlCommand(_) => return Err(no_mllib()),
        other => return Err(unsupported_variant("command", &other)),
    }
    Ok(Answer::Nothing)
}

/// The relations that act when they are run can only be the whole plan.
pub fn root_query(context: &Context, relation: &proto::Relation) -> Result<Query> {
    let layout = |rows: i32, truncate: i32, vertical| Layout {
        max_rows: rows.max(0) as usize,
        truncate: truncate.max(0) as usize,
        vertical,
    };
    let input = |input: &Option<Box<proto::Relation>>| root_query(context, required(input.as_deref(), "input")?);
    let text = |name: &str, text: String| {
        Query::constant(&[Field::new(name, DataType::String, false)], vec![vec![Value::String(text.into())]])
    };
    match &relation.rel_type {
        Some(RelType::Sql(sql)) => match context.session.take_checked(&checked_key(relation, sql)) {
            Some(query) => Ok(query),
            None => sql_outcome(context, relation, sql).map(Outcome::into_query),
        },
        Some(RelType::ShowString(show)) => {
            let layout = layout(show.num_rows, show.truncate, show.vertical);
            Ok(text("show_string", input(&show.input)?.show(layout, context.cancel)?))
        }
        Some(RelType::HtmlString(show)) => {
            let layout = layout(show.num_rows, show.truncate, false);
            Ok(text("html_string", input(&show.input)?.show_html(layout, context.cancel)?))
        }
        Some(RelType::Catalog(request)) => {
            catalog::answer(context.session, request, lower::plan_id_of(relation), context.cancel)
        }
        _ => context.analyze(relation),
    }
}

fn checked_key(relation: &proto::Relation, sql: &proto::Sql) -> String {
    format!("{:?} {sql:?}", lower::plan_id_of(relation))
}

/// `relation` is the one that holds `sql`.
fn sql_outcome(context: &Context, relation: &proto::Relation, sql: &proto::Sql) -> Result<Outcome> {
    match context.statement(sql)? {
        Statement::Query(query) => context.session.analyze(&context.identified(query, relation)).map(Outcome::Query),
        command => context.session.execute(command, context.cancel),
    }
}

/// The DataFrames that a command names are views for as long as it runs.
fn command_with_views(context: &Context, with: &proto::WithRelations) -> Result<Option<Outcome>> {
    let Some(root @ proto::Relation { rel_type: Some(RelType::Sql(sql)), .. }) = with.root.as_deref() else {
        return Ok(None);
    };
    if matches!(context.statement(sql)?, Statement::Query(_)) {
        return Ok(None);
    }
    let mut views = Vec::new();
    let defined = with.references.iter().try_for_each(|reference| {
        if let Some(RelType::SubqueryAlias(alias)) = &reference.rel_type {
            context.session.create_view(&alias.alias, &context.relation(reference)?, false, false)?;
            views.push(alias.alias.clone());
        }
        Ok(())
    });
    let outcome = defined.and_then(|()| sql_outcome(context, root, sql));
    for view in views {
        context.session.drop_view(&view, false)?;
    }
    outcome.map(Some)
}

fn sql_command(context: &Context, mut command: proto::SqlCommand) -> Result<Answer> {
    let input = command.input.take().unwrap_or_else(|| {
        #[expect(deprecated, reason = "Spark 3.5 clients send the statement this way")]
        let proto::SqlCommand { sql: query, args, pos_args, named_arguments, pos_arguments, .. } = command;
        #[expect(deprecated)]
        relation_of(RelType::Sql(proto::Sql { query, args, pos_args, named_arguments, pos_arguments }))
    });
    let outcome = match &input.rel_type {
        Some(RelType::Sql(sql)) => Some(sql_outcome(context, &input, sql)?),
        Some(RelType::WithRelations(with)) => command_with_views(context, with)?,
        _ => None,
    };
    match (outcome, &input.rel_type) {
        (Some(Outcome::Command(result)), _) => {
            let fields = result.fields();
            let data = Encoder::new(&fields, "UTC").encode(&result.collect(context.cancel)?)?;
            let schema = fulmen_records::spark_json::type_json(&DataType::Struct(fields.into()));
            let local = proto::LocalRelation { data: Some(data.into()), schema: Some(schema) };
            let result = SqlCommandResult { relation: Some(relation_of(RelType::LocalRelation(local))) };
            return Ok(Answer::Response(ResponseType::SqlCommandResult(result).into()));
        }
        // Without a plan id, nothing tells one set of parameters from another.
        (Some(Outcome::Query(query)), Some(RelType::Sql(sql))) if lower::plan_id_of(&input).is_some() => {
            context.session.keep_checked(checked_key(&input, sql), query);
        }
        (Some(Outcome::Query(_)), _) => {}
        (None, _) => drop(context.analyze(&input)?),
    }
    Ok(Answer::Checked(input.into()))
}

fn relation_of(kind: RelType) -> proto::Relation {
    proto::Relation { common: None, rel_type: Some(kind) }
}
