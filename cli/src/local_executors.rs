//! The executor processes of `fulmen serve --executors`.

use std::ffi::OsString;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fulmen_common::folder::PrivateFolder;
use fulmen_common::settings::{EXECUTOR_MEMORY, declared};
use fulmen_driver::cluster::{Cluster, ClusterConfig};
use fulmen_net::Certificates;
use tokio::process::{Child, ChildStdin, Command};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::access::peers;
use crate::lifetime::announce;
use crate::options::Conf;
use crate::serve::start_cluster;

const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(60);
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
const RESTART_PAUSE: Duration = Duration::from_secs(1);
/// The keys go with the server, so they need not expire before it ends.
const CERTIFICATE_DAYS: u32 = 3650;

pub struct LocalCluster {
    pub cluster: Arc<Cluster>,
    supervisors: JoinSet<()>,
    stopping: CancellationToken,
    _certificates: Option<PrivateFolder>,
}

impl LocalCluster {
    /// Returns once all have joined. They share the host's cores and memory, unless `cores` or `conf` say otherwise.
    pub async fn start(count: u16, cores: Option<u16>, with_tls: bool, conf: &Conf) -> Result<Self> {
        let (count, settings) = (usize::from(count), conf.settings()?);
        let certificates = with_tls.then(make_certificates).transpose()?;
        let certs = certificates.as_ref().map(PrivateFolder::path);
        let cluster = start_cluster(ClusterConfig { peers: peers(certs, &settings)?, ..Default::default() }).await?;

        let cores = cores.map_or((settings.threads() / count).max(1), usize::from);
        let memory = fulmen_exec::memory::default_bytes() / count;
        let own = [
            format!("--driver={}", cluster.address()),
            format!("--cores={cores}"),
            "--exit-with-stdin".to_owned(),
            format!("--conf={}={memory}", EXECUTOR_MEMORY.key),
        ];
        // Any user can read arguments. Other settings, such as a store's keys, reach executors inside their tasks.
        let harmless = settings.iter().filter(|(key, _)| declared(key).is_some() || key.starts_with("spark.log."));
        let passed = harmless.map(|(key, value)| format!("--conf={key}={value}"));
        let mut arguments: Vec<OsString> = own.into_iter().chain(passed).map(Into::into).collect();
        arguments.extend(certs.into_iter().flat_map(|folder| ["--certs".into(), folder.into()]));
        let mut executors = (0..count).map(|_| LocalExecutor::start(&arguments)).collect::<Result<Vec<_>>>()?;
        wait_until_registered(&cluster, &mut executors).await?;
        let stopping = CancellationToken::new();
        let supervisors =
            executors.into_iter().map(|executor| supervise(executor, arguments.clone(), stopping.clone())).collect();
        Ok(Self { cluster, supervisors, stopping, _certificates: certificates })
    }

    pub async fn stop(self) {
        self.cluster.expect_departures();
        self.stopping.cancel();
        self.supervisors.join_all().await;
        self.cluster.shutdown();
    }
}

fn make_certificates() -> Result<PrivateFolder> {
    let folder = PrivateFolder::new("certs").context("cannot make a temporary folder")?;
    Certificates::generate(&[], CERTIFICATE_DAYS)?.write(folder.path())?;
    Ok(folder)
}

async fn wait_until_registered(cluster: &Cluster, executors: &mut [LocalExecutor]) -> Result<()> {
    let registered = timeout(REGISTRATION_TIMEOUT, cluster.wait_for_executors(executors.len()));
    let exits = executors.iter_mut().map(|executor| Box::pin(executor.process.wait()));
    tokio::select! {
        registered = registered => {
            registered.map_err(|_| anyhow!("the executors did not register within {REGISTRATION_TIMEOUT:?}"))
        }
        (status, ..) = futures::future::select_all(exits) => bail!("an executor ended at start-up with {}", status?),
    }
}

/// Replaces an executor that crashes or is killed. One that has drained stays away.
async fn supervise(mut executor: LocalExecutor, arguments: Vec<OsString>, stopping: CancellationToken) {
    loop {
        match stopping.run_until_cancelled(executor.process.wait()).await {
            None => return executor.stop().await,
            Some(Ok(status)) if !status.success() => tracing::warn!("An executor ended with {status}; replacing it"),
            Some(_) => return,
        }
        if stopping.run_until_cancelled(sleep(RESTART_PAUSE)).await.is_none() {
            return;
        }
        match LocalExecutor::start(&arguments) {
            Ok(next) => executor = next,
            Err(error) => return tracing::error!("{error:#}"),
        }
    }
}

struct LocalExecutor {
    process: Child,
    /// The executor stops when this closes, which the kernel sees to however this process ends.
    lifeline: Option<ChildStdin>,
}

impl LocalExecutor {
    fn start(arguments: &[OsString]) -> Result<Self> {
        let program = std::env::current_exe()?.with_file_name("fulmen-executor");
        let mut process = Command::new(&program)
            .args(arguments)
            .stdin(Stdio::piped())
            // Ctrl-C goes to the server alone, which then stops its executors.
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        announce(format_args!("Started executor with pid {}", process.id().unwrap_or_default()));
        Ok(Self { lifeline: process.stdin.take(), process })
    }

    async fn stop(mut self) {
        drop(self.lifeline);
        if timeout(EXIT_TIMEOUT, self.process.wait()).await.is_err()
            && let Err(error) = self.process.kill().await
        {
            tracing::warn!(%error, "cannot stop an executor");
        }
    }
}
