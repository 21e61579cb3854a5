//! The connection to a control plane, which outlasts its restarts and moves between its replicas.

use std::error::Error as _;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use fulmen_dataproc::longrunning::operations_client::OperationsClient;
use fulmen_dataproc::longrunning::{Operation, WaitOperationRequest, operation};
use fulmen_net::{Bearer, Token, client_endpoint, root_cause};
use futures::TryFutureExt;
use parking_lot::Mutex;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Code, Response, Status};

use super::flags;
use super::print::{Format, to_json, unpack};
use crate::table::printable;

/// For how long a control plane that has answered once may be away.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PERIOD: Duration = Duration::from_millis(200);
const PING_PERIOD: Duration = Duration::from_secs(10);
const LONG_POLL: prost_types::Duration = prost_types::Duration { seconds: 20, nanos: 0 };

pub type Service = InterceptedService<Channel, Bearer>;

#[derive(Args)]
#[command(next_help_heading = "Control plane")]
pub struct ClientOptions {
    /// Its gRPC port, as http://HOST:PORT or https://HOST:PORT; replicas are separated by commas
    #[arg(long, global = true, value_name = "URLS", value_delimiter = ',', env = "FULMEN_CONTROL_PLANE")]
    #[arg(default_value = "http://127.0.0.1:8081")]
    control_plane: Vec<String>,
    #[command(flatten)]
    credentials: Credentials,
    /// The project; any name will do
    #[arg(long, global = true, env = "CLOUDSDK_CORE_PROJECT", default_value = "default", value_parser = flags::name)]
    project: String,
    /// The region; any name will do
    #[arg(long, visible_alias = "location", global = true, env = "CLOUDSDK_DATAPROC_REGION")]
    #[arg(default_value = "local", value_parser = flags::name)]
    region: String,
    /// How to print resources: json, yaml, table or 'value(FIELD.FIELD,...)'
    #[arg(long, global = true)]
    format: Option<Format>,
    /// Do not ask before deleting or cancelling
    #[arg(long, short, global = true)]
    quiet: bool,
}

/// What a client or an agent shows a control plane, and asks of it.
#[derive(Args)]
pub struct Credentials {
    /// A file with the token, if FULMEN_TOKEN does not hold it
    #[arg(long, alias = "access-token-file", global = true, value_name = "FILE", env = "FULMEN_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// The authority of the control plane's certificate, if the system does not trust it
    #[arg(long, global = true, value_name = "FILE", env = "FULMEN_TLS_CA")]
    tls_ca: Option<PathBuf>,
}

impl Credentials {
    pub fn bearer(&self) -> Result<Bearer> {
        let token = match &self.token_file {
            Some(file) => Some(Token::read(file)?),
            None => {
                let text = std::env::var("FULMEN_TOKEN").ok().filter(|text| !text.is_empty());
                text.map(|text| Token::new(&text)).transpose().context("FULMEN_TOKEN")?
            }
        };
        Ok(Bearer::new(token.as_ref()))
    }

    pub fn endpoints(&self, urls: &[String]) -> Result<Vec<Endpoint>> {
        urls.iter().map(|url| Ok(client_endpoint(url, self.tls_ca.as_deref())?)).collect()
    }
}

pub struct Client {
    pub project: String,
    pub region: String,
    pub format: Option<Format>,
    quiet: bool,
    replicas: Vec<Endpoint>,
    /// To the replica that answered last.
    connection: Mutex<(Uri, Channel)>,
    bearer: Bearer,
}

impl Client {
    pub async fn connect(options: ClientOptions) -> Result<Self> {
        let ClientOptions { control_plane, credentials, project, region, format, quiet } = options;
        let pinged = |replica: Endpoint| replica.http2_keep_alive_interval(PING_PERIOD);
        let replicas: Vec<_> = credentials.endpoints(&control_plane)?.into_iter().map(pinged).collect();
        let bearer = credentials.bearer()?;
        let connection = any_replica(&replicas).await.map_err(|error| {
            let (urls, cause) = (control_plane.join(", "), root_cause(&error));
            anyhow!(
                "cannot reach {urls}: {cause}. Start fulmen-controlplane, or name its gRPC port with --control-plane"
            )
        })?;
        Ok(Self { project, region, format, quiet, replicas, connection: Mutex::new(connection), bearer })
    }

    pub fn address(&self) -> Uri {
        self.connection.lock().0.clone()
    }

    /// What batches, sessions and templates belong to.
    pub fn parent(&self) -> String {
        format!("projects/{}/locations/{}", self.project, self.region)
    }

    /// Sends again if the reply is lost, which request ids make harmless.
    pub async fn call<T, Reply>(&self, send: impl Fn(Service) -> Reply) -> Result<T>
    where
        Reply: Future<Output = Result<Response<T>, Status>>,
    {
        let (mut first_failure, mut tries) = (None, 0);
        loop {
            let channel = self.connection.lock().1.clone();
            let status = match send(InterceptedService::new(channel, self.bearer.clone())).await {
                Ok(reply) => return Ok(reply.into_inner()),
                Err(status) => status,
            };
            if !is_passing(&status) || first_failure.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                return Err(refusal(status.code(), &root_cause(&status)));
            }
            tries += 1;
            if tries == 5 {
                eprintln!("The control plane does not answer ({}). Trying again.", root_cause(&status));
            }
            tokio::time::sleep(RETRY_PERIOD).await;
            if let Ok(connection) = any_replica(&self.replicas).await {
                *self.connection.lock() = connection;
            }
        }
    }

    /// Shows what the control plane had to say of the request.
    pub fn warn(&self, operation: &Operation) -> Result<()> {
        let metadata = operation.metadata.as_ref().map(unpack).transpose()?.unwrap_or_default();
        for warning in metadata["warnings"].as_array().into_iter().flatten().filter_map(|warning| warning.as_str()) {
            eprintln!("warning: {}", printable(warning));
        }
        Ok(())
    }

    /// The operation's result.
    pub async fn wait(&self, mut operation: Operation) -> Result<serde_json::Value> {
        while !operation.done {
            let request = WaitOperationRequest { name: operation.name, timeout: Some(LONG_POLL) };
            operation = call!(self, OperationsClient.wait_operation, request).await?;
        }
        match operation.result {
            Some(operation::Result::Error(error)) => Err(refusal(error.code.into(), &error.message)),
            Some(operation::Result::Response(response)) => unpack(&response),
            None => bail!("the operation {} has no result", operation.name),
        }
    }

    /// Sees a change through, unless it `is_async`, and says that it is `done`.
    pub async fn finish(&self, operation: Operation, is_async: bool, done: &str) -> Result<serde_json::Value> {
        self.warn(&operation)?;
        if is_async {
            eprintln!("Started the operation {}.", operation.name);
            return self.print_if_asked(&to_json(&operation)?).map(|()| serde_json::Value::Null);
        }
        let result = self.wait(operation).await?;
        eprintln!("{done}.");
        self.print_if_asked(&result).map(|()| result)
    }

    /// Only a person at a terminal is asked.
    pub fn confirm(&self, question: &str) -> Result<()> {
        if !self.quiet && std::io::stdin().is_terminal() {
            eprint!("{question}? [Y/n] ");
            let mut answer = String::new();
            let has_answered = std::io::stdin().read_line(&mut answer)? > 0;
            ensure!(has_answered && matches!(&*answer.trim().to_lowercase(), "" | "y" | "yes"), "nothing was done");
        }
        Ok(())
    }
}

async fn any_replica(replicas: &[Endpoint]) -> Result<(Uri, Channel), tonic::transport::Error> {
    let attempts =
        replicas.iter().map(|replica| Box::pin(replica.connect().map_ok(|channel| (replica.uri().clone(), channel))));
    Ok(futures::future::select_ok(attempts).await?.0)
}

/// A status with a source comes from the connection, not from the server. A peer that does not speak HTTP/2, as a TLS
/// port does not to a plain client, stays that way.
pub fn is_passing(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some() && !root_cause(status).contains("frame")
}

pub fn refusal(code: Code, message: &str) -> anyhow::Error {
    let mut name = String::new();
    for letter in format!("{code:?}").chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_uppercase());
    }
    let hint = match code {
        Code::Unauthenticated => " Give it with --token-file or FULMEN_TOKEN.",
        Code::Internal | Code::Unknown if message.contains("frame") => ". If the control plane has TLS, use https://",
        _ => "",
    };
    anyhow!("{name}: {}{hint}", message.lines().map(printable).collect::<Vec<_>>().join("\n"))
}

/// A request id, or a resource's id where the user gave none.
pub fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
