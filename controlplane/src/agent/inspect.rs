//! Finds out whether a program uses what only Apache Spark's JVM engine has.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};
use zip::ZipArchive;

const MAX_CLASS_BYTES: u64 = 16 << 20;

/// Parts of the names and signatures in a class, and the feature that each stands for.
const JVM_FEATURES: [(&str, &str); 17] = [
    ("org/apache/spark/rdd/", "RDDs"),
    ("org/apache/spark/api/java/Java", "RDDs"),
    ("org/apache/spark/SparkContext", "SparkContext"),
    ("org/apache/spark/sql/classic/", "Spark's classic API"),
    ("org/apache/spark/streaming/", "streaming"),
    ("org/apache/spark/sql/streaming/", "streaming"),
    ("org/apache/spark/ml/", "MLlib"),
    ("org/apache/spark/mllib/", "MLlib"),
    ("org/apache/spark/graphx/", "GraphX"),
    ("org/apache/spark/api/java/function/", "JVM functions"),
    ("org/apache/spark/sql/api/java/UDF", "JVM functions"),
    ("org/apache/spark/sql/expressions/Aggregator", "JVM functions"),
    ("org/apache/spark/sql/expressions/UserDefined", "JVM functions"),
    ("org/apache/spark/sql/KeyValueGroupedDataset", "JVM functions"),
    ("(Lscala/Function1;Lorg/apache/spark/sql/Encoder;)", "JVM functions"),
    ("(Lscala/Function1;)Lorg/apache/spark/sql/Dataset;", "JVM functions"),
    ("Lscala/Function2;)Lorg/apache/spark/sql/Dataset;", "JVM functions"),
];

const PYTHON_FEATURES: [(&str, &str); 10] = [
    (".rdd", "RDDs"),
    (".parallelize", "RDDs"),
    (".textFile", "RDDs"),
    (".wholeTextFiles", "RDDs"),
    ("SparkContext(", "SparkContext"),
    ("SparkContext.getOrCreate", "SparkContext"),
    (".readStream", "streaming"),
    ("pyspark.streaming", "streaming"),
    ("pyspark.ml", "MLlib"),
    ("pyspark.mllib", "MLlib"),
];

pub(super) fn feature_of_script(script: &str) -> Option<&'static str> {
    let code = || script.lines().map(|line| line.split('#').next().unwrap_or_default());
    let ends_a_word = |rest: &str| !rest.starts_with(|next: char| next.is_alphanumeric() || next == '_');
    let is_used =
        |text: &str| code().any(|line| line.split(text).skip(1).any(|rest| text.ends_with('(') || ends_a_word(rest)));
    PYTHON_FEATURES.iter().find(|(text, _)| is_used(text)).map(|(_, feature)| *feature)
}

pub(super) struct Jars(Vec<ZipArchive<BufReader<File>>>);

impl Jars {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let open = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().display();
            ZipArchive::new(BufReader::new(File::open(path)?)).with_context(|| format!("{name} is not a jar"))
        };
        Ok(Self(paths.iter().map(open).collect::<Result<_>>()?))
    }

    /// The class that the first manifest names.
    pub fn main_class(&mut self) -> Result<String> {
        let manifest = self.read("META-INF/MANIFEST.MF")?.unwrap_or_default();
        // A line that begins with a space continues the one before it.
        let manifest = String::from_utf8_lossy(&manifest).replace('\r', "").replace("\n ", "");
        let class = manifest.lines().find_map(|line| line.strip_prefix("Main-Class:"));
        Ok(class.context("the job names no main class, and neither does its jar's manifest")?.trim().to_owned())
    }

    /// Looks at the classes that `main_class` can reach, since a jar often holds several programs.
    pub fn feature_of(&mut self, main_class: &str) -> Result<Option<&'static str>> {
        let mut waiting = vec![main_class.replace('.', "/")];
        let mut seen: HashSet<_> = waiting.iter().cloned().collect();
        while let Some(class) = waiting.pop() {
            let Some(bytes) = self.read(&format!("{class}.class"))? else { continue };
            for text in constant_texts(&bytes).with_context(|| format!("the class {class} is damaged"))? {
                if let Some((_, feature)) = JVM_FEATURES.iter().find(|(part, _)| text.contains(part)) {
                    return Ok(Some(feature));
                }
                if !is_library(text) && seen.insert(text.to_owned()) {
                    waiting.push(text.to_owned());
                }
            }
        }
        Ok(None)
    }

    fn read(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(jar) = self.0.iter_mut().find(|jar| jar.index_for_name(name).is_some()) else { return Ok(None) };
        let mut bytes = Vec::new();
        jar.by_name(name)?.take(MAX_CLASS_BYTES).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }
}

/// Some jars bundle Spark itself.
fn is_library(class: &str) -> bool {
    let spark_class = class.strip_prefix("org/apache/spark/");
    class.starts_with("scala/") || spark_class.is_some_and(|rest| !rest.starts_with("examples/"))
}

/// The texts in a class file's constant pool, among which is the name of every class that it uses.
fn constant_texts(class: &[u8]) -> Option<Vec<&str>> {
    fn short(bytes: &mut &[u8]) -> Option<usize> {
        Some(u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?).into())
    }
    let mut rest = class.get(8..)?;
    let (count, mut index, mut texts) = (short(&mut rest)?, 1, Vec::new());
    while index < count {
        let tag = *rest.split_off_first()?;
        let length = match tag {
            1 => short(&mut rest)?,
            7 | 8 | 16 | 19 | 20 => 2,
            15 => 3,
            3 | 4 | 9..=12 | 17 | 18 => 4,
            5 | 6 => 8,
            _ => return None,
        };
        let bytes = rest.split_off(..length)?;
        texts.extend(std::str::from_utf8(bytes).ok().filter(|_| tag == 1));
        // A long or a double takes two places.
        index += if matches!(tag, 5 | 6) { 2 } else { 1 };
    }
    Some(texts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_need_the_jvm_only_for_what_their_code_uses() {
        assert_eq!(feature_of_script("df.rdd.map(f)"), Some("RDDs"));
        assert_eq!(feature_of_script("sc = SparkContext(conf=c)"), Some("SparkContext"));
        assert_eq!(feature_of_script("rdd = spark.read.text(p)  # not df.rdd\nself.rdd_count = 1"), None);
    }

    #[test]
    fn a_cut_class_is_refused_at_every_length() {
        let class = b"\xca\xfe\xba\xbe\0\0\0\x3d\0\x05\x05\0\0\0\0\0\0\0\x01\x01\0\x03a/B\x07\0\x03";
        assert_eq!(constant_texts(class), Some(vec!["a/B"]));
        assert!((0..class.len()).all(|length| constant_texts(&class[..length]).is_none()));
    }
}
