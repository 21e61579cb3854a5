//! Each server binary becomes the `fulmen` beside it, which goes by the name that it was called by,
//! so the engine is linked, shipped and paged in once.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

pub fn become_fulmen(name: &str) -> ExitCode {
    let error = match std::env::current_exe() {
        Ok(path) => Command::new(path.with_file_name("fulmen")).arg0(name).args(std::env::args_os().skip(1)).exec(),
        Err(error) => error,
    };
    eprintln!("error: {name} cannot start the fulmen program, which must be in its folder: {error}");
    ExitCode::FAILURE
}
