#[path = "../launcher.rs"]
mod launcher;

use fulmen_controlplane::agent::{SUPERVISOR, supervise};

fn main() -> std::process::ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == SUPERVISOR) {
        return supervise();
    }
    launcher::become_fulmen(env!("CARGO_BIN_NAME"))
}
