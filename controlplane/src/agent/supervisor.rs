//! The small process between an agent and each of its nodes and jobs, which sees to it that none leaves an orphan.
//!
//! ```text
//! agent ── pipe ──► supervisor (a session of its own, adopts orphans) ── node or job ── its children
//! ```
//!
//! Each byte on the pipe is a signal for the node. The kernel closes the pipe however the agent ends, and the
//! supervisor then kills everything below it. If the supervisor is the one that is killed, the agent ends its session.

use std::collections::HashSet;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpid, getsid, setsid};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// `fulmen-controlplane`, which loads far sooner than `fulmen`, is the supervisor when it is called by this name, with
/// the arguments `FOLDER NAME [ARGUMENT]..`. It then runs the `fulmen` beside it, called `NAME`.
pub const SUPERVISOR: &str = "fulmen-supervisor";

static AGENT_IS_GONE: AtomicBool = AtomicBool::new(false);

/// Takes `NAME` and the rest as further arguments. `folder` is removed if the agent dies.
pub(super) fn command(folder: &Path) -> std::io::Result<Command> {
    let mut command = beside("fulmen-controlplane")?;
    command.arg0(SUPERVISOR).arg(folder);
    Ok(command)
}

fn beside(program: &str) -> std::io::Result<Command> {
    Ok(Command::new(std::env::current_exe()?.with_file_name(program)))
}

/// Ends with the node's status, or with 128 plus the signal that ended it.
pub fn supervise() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let (Some(folder), Some(name)) = (arguments.next(), arguments.next()) else { return ExitCode::FAILURE };
    let started = beside("fulmen").and_then(|mut command| start(command.arg0(name).args(arguments)));
    let node = match started {
        Ok(node) => node,
        Err(error) => {
            eprintln!("error: the process cannot be started: {error}");
            return ExitCode::FAILURE;
        }
    };
    std::thread::spawn(move || relay_signals(node));
    let status = wait_for(node);
    kill_descendants();
    if AGENT_IS_GONE.load(Ordering::Acquire) {
        let _ = std::fs::remove_dir_all(folder);
    }
    ExitCode::from(status)
}

fn start(command: &mut Command) -> std::io::Result<Pid> {
    setsid()?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let prepare = || {
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        // SAFETY: the default action is no handler. A shell ignores this signal for what it starts in the background.
        unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) }?;
        Ok(())
    };
    // SAFETY: `prepare` makes only system calls, and this process has one thread.
    let child = unsafe { command.pre_exec(prepare) }.stdin(Stdio::null()).process_group(0).spawn()?;
    Ok(Pid::from_raw(child.id() as i32))
}

fn relay_signals(node: Pid) {
    for number in std::io::stdin().lock().bytes().map_while(Result::ok) {
        let _ = killpg(node, Signal::try_from(i32::from(number)).ok());
    }
    AGENT_IS_GONE.store(true, Ordering::Release);
    let _ = kill(node, Signal::SIGKILL);
}

/// Reaps adopted orphans on the way.
fn wait_for(node: Pid) -> u8 {
    loop {
        match waitpid(None, None) {
            Ok(WaitStatus::Exited(pid, code)) if pid == node => return code as u8,
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == node => return 128 + signal as u8,
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => return 1,
        }
    }
}

fn kill_descendants() {
    // Without adoption, having no children does not mean that nothing is left.
    if cfg!(not(target_os = "linux")) {
        kill_family(getpid());
    }
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Err(Errno::ECHILD) => return,
            Ok(WaitStatus::StillAlive) => {
                kill_family(getpid());
                std::thread::sleep(Duration::from_millis(5));
            }
            _ => {}
        }
    }
}

/// Kills the other processes of `leader`'s session, and all that descend from any of them.
pub(super) fn kill_family(leader: Pid) {
    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
    let pid_of = |pid: sysinfo::Pid| Pid::from_raw(pid.as_u32() as i32);
    let all: Vec<_> = system.processes().values().map(|one| (pid_of(one.pid()), one.parent().map(pid_of))).collect();
    let mut family: HashSet<_> =
        all.iter().map(|(pid, _)| *pid).filter(|pid| getsid(Some(*pid)) == Ok(leader)).collect();
    loop {
        let before = family.len();
        for (pid, parent) in &all {
            if parent.is_some_and(|parent| family.contains(&parent)) {
                family.insert(*pid);
            }
        }
        if family.len() == before {
            break;
        }
    }
    for pid in family.into_iter().filter(|pid| *pid != leader) {
        let _ = kill(pid, Signal::SIGKILL);
    }
}
