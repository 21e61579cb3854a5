//! What to run: the arguments that `jobs submit` and `batches submit` share.

use anyhow::{Result, ensure};
use clap::Args;

use super::staging::Staging;

#[derive(Args)]
pub struct Submit<Program: Args, Options: Args> {
    #[command(flatten)]
    pub program: Program,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
pub struct Dependencies {
    /// Jars for the class path
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    pub jars: Vec<String>,
    /// Files for the working directory
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    pub files: Vec<String>,
    /// Archives to unpack there, each perhaps followed by #FOLDER
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    pub archives: Vec<String>,
    /// The program's arguments
    #[arg(last = true)]
    pub args: Vec<String>,
}

impl Dependencies {
    /// The same, with URIs in place of local paths.
    async fn staged(self, staging: &Staging<'_>) -> Result<Self> {
        Ok(Self {
            jars: staging.uris(&self.jars).await?,
            files: staging.uris(&self.files).await?,
            archives: staging.uris(&self.archives).await?,
            args: self.args,
        })
    }
}

#[derive(Args)]
pub struct Python {
    /// The script: a path here, which is uploaded, or a gs:// or file:// URI
    py_file: String,
    /// Modules (.py, .zip or .egg) for the script and its functions
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    py_files: Vec<String>,
    #[command(flatten)]
    dependencies: Dependencies,
}

impl Python {
    /// The script, its modules and the rest.
    pub async fn stage(self, staging: &Staging<'_>) -> Result<(String, Vec<String>, Dependencies)> {
        let (script, modules) = (staging.uri(&self.py_file).await?, staging.uris(&self.py_files).await?);
        Ok((script, modules, self.dependencies.staged(staging).await?))
    }
}

#[derive(Args)]
pub struct Jar {
    /// A jar whose manifest names the main class
    #[arg(long, value_name = "FILE", required_unless_present = "class", conflicts_with = "class")]
    jar: Option<String>,
    /// The main class, which is in one of --jars
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    #[command(flatten)]
    dependencies: Dependencies,
}

impl Jar {
    /// Its entry point, made by one of the two functions, and the rest.
    pub async fn stage<Main>(
        self,
        staging: &Staging<'_>,
        of_jar: fn(String) -> Main,
        of_class: fn(String) -> Main,
    ) -> Result<(Option<Main>, Dependencies)> {
        let jar = staging.uris(self.jar.as_slice()).await?.pop();
        let dependencies = self.dependencies.staged(staging).await?;
        Ok((jar.map(of_jar).or(self.class.map(of_class)), dependencies))
    }
}

#[derive(Args)]
pub struct R {
    /// The script: a path here, which is uploaded, or a gs:// or file:// URI
    r_file: String,
    #[command(flatten)]
    dependencies: Dependencies,
}

impl R {
    pub async fn stage(self, staging: &Staging<'_>) -> Result<(String, Dependencies)> {
        ensure!(self.dependencies.jars.is_empty(), "a SparkR job takes no --jars");
        Ok((staging.uri(&self.r_file).await?, self.dependencies.staged(staging).await?))
    }
}
