//! JSON, CSV and XML text, to and from Arrow, as Spark reads and writes it. Functions and files share this code.

pub mod spark_json;
