//! `fulmen completions`.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use clap_complete::Shell;

#[derive(Args)]
pub struct Completions {
    shell: Shell,
    /// The program whose arguments to complete
    #[arg(default_value = "fulmen", value_parser = ["fulmen", "fulmen-controlplane", "fulmen-driver", "fulmen-executor"])]
    program: String,
}

impl Completions {
    pub fn run(self, programs: Vec<clap::Command>) -> Result<()> {
        // The generator panics if it cannot write, as when its reader has gone.
        let mut script = Vec::new();
        for mut program in programs.into_iter().filter(|program| program.get_name() == self.program) {
            clap_complete::generate(self.shell, &mut program, &self.program, &mut script);
        }
        Ok(std::io::stdout().write_all(&script)?)
    }
}
