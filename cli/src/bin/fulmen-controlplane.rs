#[path = "../launcher.rs"]
mod launcher;

fn main() -> std::process::ExitCode {
    launcher::become_fulmen(env!("CARGO_BIN_NAME"))
}
