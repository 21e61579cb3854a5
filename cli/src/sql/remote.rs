//! A Spark Connect client that runs SQL.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use arrow::array::RecordBatch;
use fulmen_common::settings::TIME_ZONE;
use fulmen_common::{Field, Settings};
use fulmen_console::client::{Usage, usage};
use fulmen_driver::connect::status::ERROR_ID;
use fulmen_driver::connect::{MAX_MESSAGE_BYTES, batches, types};
use futures::{StreamExt, TryStreamExt};
use proto::command::CommandType;
use proto::config_request::operation::OpType as ConfigOperation;
use proto::execute_plan_response::ResponseType;
use proto::plan::OpType;
use proto::relation::RelType;
use proto::spark_connect_service_client::SparkConnectServiceClient;
use spark_connect_proto as proto;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Status, Streaming};
use tonic_types::StatusExt;

use super::Rows;
use super::address::Address;
use crate::options::SessionOptions;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Remote {
    client: SparkConnectServiceClient<InterceptedService<Channel, Address>>,
    address: Address,
    pub session_id: String,
}

/// A request in this session, with the given fields.
macro_rules! request {
    ($remote:ident, $type:ident { $($field:ident: $value:expr),* }) => {
        proto::$type {
            session_id: $remote.session_id.clone(),
            user_context: Some(proto::UserContext { user_id: $remote.address.user_id.clone(), ..Default::default() }),
            $($field: $value,)*
            ..Default::default()
        }
    };
}

impl Remote {
    pub async fn connect(url: &str, options: &SessionOptions) -> Result<Self> {
        let address = Address::parse(url)?;
        let client = SparkConnectServiceClient::with_interceptor(address.connect().await?, address.clone());
        let session_id = address.session_id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let remote = Self { client: client.max_decoding_message_size(MAX_MESSAGE_BYTES), address, session_id };
        let pair = |(key, value): &(String, String)| proto::KeyValue { key: key.clone(), value: Some(value.clone()) };
        let pairs = options.conf.pairs.iter().map(pair).collect();
        remote.config(ConfigOperation::Set(proto::config_request::Set { pairs, silent: None })).await?;
        for (name, path) in options.table_paths()? {
            remote.define_view(&name, path).await?;
        }
        Ok(remote)
    }

    pub(super) async fn run(&self, statement: &str) -> Result<Rows> {
        let relation = self.prepare(statement).await?;
        let mut settings = Settings::default();
        let get = proto::config_request::Get { keys: vec![TIME_ZONE.key.into()] };
        for pair in self.config(ConfigOperation::Get(get)).await? {
            settings.set(&pair.key, pair.value())?;
        }

        let mut responses = self.execute(OpType::Root(relation)).await?;
        let first = loop {
            let response = self.next(&mut responses).await?.context("the server sent no result")?;
            if response.schema.is_some() || !matches!(response.response_type, Some(ResponseType::ExecutionProgress(_)))
            {
                break response;
            }
        };
        let fields =
            types::into_fields(types::from_proto(first.schema.as_ref().context("the server sent no schema")?)?);
        let rest = futures::stream::try_unfold((self.clone(), responses), async |(remote, mut responses)| {
            Ok(remote.next(&mut responses).await?.map(|response| (response, (remote, responses))))
        });
        let columns = fields.clone();
        let batches = futures::stream::iter([anyhow::Ok(first)]).chain(rest).and_then(move |response| {
            let batches = decode(response, &columns);
            std::future::ready(batches.map(|batches| futures::stream::iter(batches).map(Ok)))
        });
        Ok(Rows { fields, batches: batches.try_flatten().boxed(), settings })
    }

    /// All the rows of a query, which runs under the given id.
    pub async fn collect(&self, query: &str, operation_id: &str) -> Result<Vec<RecordBatch>> {
        let mut responses = self.execute_as(OpType::Root(relation_of(query)), Some(operation_id.to_owned())).await?;
        let mut rows = Vec::new();
        while let Some(response) = self.next(&mut responses).await? {
            if let Some(ResponseType::ArrowBatch(batch)) = response.response_type {
                rows.extend(batches::decode(batch.data, None)?.1);
            }
        }
        Ok(rows)
    }

    /// Only a Fulmen server tells.
    pub async fn usage(&self, operation_id: &str) -> Result<Usage> {
        let token = self.address.token.as_ref().map(|token| token.expose());
        Ok(usage(self.address.connect().await?, token, operation_id).await?)
    }

    /// Frees the session now, unless the URL named it. If this fails, the server frees it when it has been idle.
    pub async fn close(mut self) {
        if self.address.session_id.is_some() {
            return;
        }
        let request = request!(self, ReleaseSessionRequest {});
        let _ = tokio::time::timeout(TIMEOUT, self.client.release_session(request)).await;
    }

    /// Not as SQL, in which the server would replace a `${..}` of the name or the path.
    async fn define_view(&self, name: &str, path: String) -> Result<()> {
        let source =
            proto::read::DataSource { format: Some("parquet".into()), paths: vec![path], ..Default::default() };
        let read = proto::Read { read_type: Some(proto::read::ReadType::DataSource(source)), ..Default::default() };
        let view = proto::CreateDataFrameViewCommand {
            input: Some(proto::Relation { common: None, rel_type: Some(RelType::Read(read)) }),
            name: format!("`{}`", name.replace('`', "``")),
            is_global: false,
            replace: true,
        };
        let command = proto::Command { command_type: Some(CommandType::CreateDataframeView(view)) };
        let mut responses = self.execute(OpType::Command(command)).await?;
        while self.next(&mut responses).await?.is_some() {}
        Ok(())
    }

    /// Carries out a command or checks a query, and returns the relation that gives its rows.
    async fn prepare(&self, statement: &str) -> Result<proto::Relation> {
        let mut relation = relation_of(statement);
        let command =
            CommandType::SqlCommand(proto::SqlCommand { input: Some(relation.clone()), ..Default::default() });
        let mut responses = self.execute(OpType::Command(proto::Command { command_type: Some(command) })).await?;
        while let Some(response) = self.next(&mut responses).await? {
            if let Some(ResponseType::SqlCommandResult(result)) = response.response_type {
                relation = result.relation.unwrap_or(relation);
            }
        }
        Ok(relation)
    }

    async fn execute(&self, plan: OpType) -> Result<Streaming<proto::ExecutePlanResponse>> {
        self.execute_as(plan, None).await
    }

    /// The execution is not reattachable, so dropping the responses stops it.
    async fn execute_as(&self, plan: OpType, id: Option<String>) -> Result<Streaming<proto::ExecutePlanResponse>> {
        let request =
            request!(self, ExecutePlanRequest { plan: Some(proto::Plan { op_type: Some(plan) }), operation_id: id });
        Ok(self.check(self.client.clone().execute_plan(request).await).await?.into_inner())
    }

    async fn next(
        &self,
        responses: &mut Streaming<proto::ExecutePlanResponse>,
    ) -> Result<Option<proto::ExecutePlanResponse>> {
        self.check(responses.message().await).await
    }

    async fn config(&self, operation: ConfigOperation) -> Result<Vec<proto::KeyValue>> {
        let operation = proto::config_request::Operation { op_type: Some(operation) };
        let response = self.client.clone().config(request!(self, ConfigRequest { operation: Some(operation) })).await;
        Ok(self.check(response).await?.into_inner().pairs)
    }

    /// Fetches the whole of a message that the server cut short.
    async fn check<T>(&self, result: Result<T, Status>) -> Result<T> {
        let status = match result {
            Ok(value) => return Ok(value),
            Err(status) => status,
        };
        let Some(info) = status.get_details_error_info() else {
            return Err(anyhow!("the request to the server failed: {} ({:?})", status.message(), status.code()));
        };
        if let Some(id) = info.metadata.get(ERROR_ID) {
            let request = request!(self, FetchErrorDetailsRequest { error_id: id.clone() });
            if let Ok(details) = self.client.clone().fetch_error_details(request).await
                && let Some(error) = details.into_inner().errors.into_iter().next()
            {
                return Err(anyhow!(error.message));
            }
        }
        Err(anyhow!(status.message().to_owned()))
    }
}

fn relation_of(statement: &str) -> proto::Relation {
    let sql = proto::Sql { query: statement.to_owned(), ..Default::default() };
    proto::Relation { common: None, rel_type: Some(RelType::Sql(sql)) }
}

fn decode(response: proto::ExecutePlanResponse, fields: &[Field]) -> Result<Vec<RecordBatch>> {
    let Some(ResponseType::ArrowBatch(batch)) = response.response_type else { return Ok(Vec::new()) };
    Ok(batches::decode(batch.data, Some(fields.to_vec()))?.1)
}
