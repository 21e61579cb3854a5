//! The life of one master, worker or job.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fulmen_common::folder::PrivateFolder;
use fulmen_dataproc::nodes::{Process, Role, Setup, Wish};
use fulmen_telemetry::trace;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::watch;
use tracing::Span;

use super::command::Launch;
use super::{Agent, supervisor};

/// For how long a process may clean up before it is killed.
const STOP_GRACE: Duration = Duration::from_secs(3);

pub(super) struct Task {
    pub agent: Arc<Agent>,
    pub process: Process,
    pub setup: Setup,
}

impl Task {
    pub async fn run(mut self, wishes: watch::Receiver<Wish>) {
        let span = self.join_trace();
        let outcome = async {
            let folder =
                PrivateFolder::new_in(&self.agent.config.work_dir, "node").context("its folder cannot be made")?;
            let outcome = self.run_in(folder.path(), wishes).await;
            tokio::task::spawn_blocking(|| drop(folder)).await?;
            outcome
        };
        let outcome = outcome.await;
        if let Err(error) = &outcome {
            // Later lines are the process's own output.
            trace::fail(&span, error.to_string().lines().next().unwrap_or_default());
        }
        self.agent.report_exit(&self.process.id, outcome);
    }

    /// A span for the life of the process, and the parent of all that it does. A cluster's nodes are in no trace.
    fn join_trace(&mut self) -> Span {
        let Some(parent) = self.setup.traceparent.take() else { return Span::none() };
        let role = self.process.role().as_str_name().to_ascii_lowercase();
        let span = tracing::info_span!(parent: None, "process", otel.name = role, node = self.process.name, project = self.setup.project);
        let span = trace::child_of(span, Some(&parent));
        self.setup.traceparent = trace::parent_of(&span).or(Some(parent));
        span
    }

    async fn run_in(&self, folder: &Path, mut wishes: watch::Receiver<Wish>) -> Result<()> {
        let (is_job, mut permission) = (self.process.role() == Role::Job, wishes.clone());
        let prepared = async {
            let slot = if is_job { Some(self.agent.job_slots.acquire().await?) } else { None };
            let launch = self.prepare(folder).await?;
            self.agent.report(&self.process.id, |report| report.prepared = is_job);
            asked_for(&mut permission, Wish::Run).await;
            anyhow::Ok((slot, launch))
        };
        let (_slot, Launch { mut command, relay: _relay, lacks }) = tokio::select! {
            biased;
            () = asked_for(&mut wishes, Wish::Drain) => bail!("it was stopped before it began"),
            prepared = prepared => prepared?,
        };
        let (reader, writer) = std::io::pipe()?;
        let announcements = if is_job { writer.try_clone()?.into() } else { Stdio::piped() };
        let child = command.stdin(Stdio::piped()).stdout(announcements).stderr(writer).spawn();
        // It holds the pipe open.
        drop(command);
        let mut child = child.context(
            "fulmen-controlplane, which supervises the process, cannot be started from the folder of fulmen",
        )?;
        self.agent.report(&self.process.id, |report| report.ready = is_job);
        let output = self.forward_output(pipe::Receiver::from_owned_fd(reader.into())?);
        let (status, last_words) = tokio::join!(self.watch(&mut child, wishes), output);
        if is_job {
            self.upload_profile(folder).await;
        }
        let how = match status? {
            status if status.success() => return Ok(()),
            status => match status.signal().or(status.code().map(|code| code - 128)).map(Signal::try_from) {
                Some(Ok(signal)) => format!("it was ended by {signal}"),
                _ => format!("it exited with the status {}", status.code().unwrap_or_default()),
            },
        };
        let how = match lacks {
            Some(feature) => format!("{how}. It uses {feature}, for which SPARK_HOME must name an Apache Spark"),
            None => how,
        };
        if last_words.is_empty() { bail!(how) } else { bail!("{how}. Its output ends with:\n{last_words}") }
    }

    /// Returns when the process and all that it started are gone.
    async fn watch(&self, child: &mut Child, wishes: watch::Receiver<Wish>) -> Result<ExitStatus> {
        let (supervisor, signals, announcements) = (child.id(), child.stdin.take(), child.stdout.take());
        let attend = async {
            // The pipe stays open until the end, since its closing would mean that this agent is gone.
            let (_open, ()) = tokio::join!(self.pass_on(wishes, signals), self.listen(announcements));
            std::future::pending().await
        };
        let status = tokio::select! {
            status = child.wait() => status?,
            never = attend => never,
        };
        if let Some(pid) = supervisor.filter(|_| status.signal().is_some()) {
            tokio::task::spawn_blocking(move || supervisor::kill_family(Pid::from_raw(pid as i32))).await?;
        }
        Ok(status)
    }

    async fn pass_on(&self, mut wishes: watch::Receiver<Wish>, signals: Option<ChildStdin>) -> Option<ChildStdin> {
        let mut signals = signals?;
        asked_for(&mut wishes, Wish::Drain).await;
        if self.process.role() == Role::Worker && *wishes.borrow() == Wish::Drain {
            signals.write_u8(Signal::SIGTERM as u8).await.ok()?;
            asked_for(&mut wishes, Wish::Stop).await;
        }
        signals.write_u8(Signal::SIGINT as u8).await.ok()?;
        tokio::time::sleep(STOP_GRACE).await;
        signals.write_u8(Signal::SIGKILL as u8).await.ok()?;
        Some(signals)
    }

    /// A node says on its standard output when it is ready, and nothing that matters after that.
    async fn listen(&self, announcements: Option<ChildStdout>) {
        let Some(mut lines) = announcements.map(|output| BufReader::new(output).lines()) else { return };
        let (mut scheduler_address, mut connect_address) = (String::new(), String::new());
        loop {
            let Ok(Some(line)) = lines.next_line().await else { return };
            if let Some(address) = line.strip_prefix("Executors register at ") {
                scheduler_address = address.to_owned();
            } else if let Some(url) = line.strip_prefix("Listening on sc://") {
                connect_address = url.split('/').next().unwrap_or(url).to_owned();
                break;
            } else if line.starts_with("Joined as ") {
                break;
            }
        }
        self.agent.report(&self.process.id, |report| {
            report.ready = true;
            (report.scheduler_address, report.connect_address) = (scheduler_address.clone(), connect_address);
        });
        let rest = async { while let Ok(Some(_)) = lines.next_line().await {} };
        let load = async {
            if self.process.role() == Role::Master {
                let Err(error) = self.report_load(&scheduler_address).await;
                tracing::warn!("The master {} is being stopped: {error:#}", self.process.name);
                self.agent.processes.lock().get(&self.process.id).inspect(|process| process.ask(Wish::Stop));
            }
        };
        tokio::join!(rest, load);
    }
}

async fn asked_for(wishes: &mut watch::Receiver<Wish>, least: Wish) {
    let _ = wishes.wait_for(|wish| *wish >= least).await;
}
