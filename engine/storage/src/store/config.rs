//! Makes a bucket's client from Hadoop's properties, and from the environment for what they leave open.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fulmen_common::{Condition, Error, ErrorKind, Result, Settings};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::multipart::MultipartStore;
use object_store::{Certificate, ClientConfigKey, ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider};
use parking_lot::Mutex;

use super::bucket::Bucket;
use crate::format::Options;

const INVALID_STORE: Condition = Condition::new("INVALID_CONF_VALUE", "22022", ErrorKind::IllegalArgument);
const MAX_CLIENTS: usize = 64;
/// For a whole request, which moves a few megabytes.
const REQUEST_TIMEOUT: &str = "200s";

/// With lower-case keys.
type Properties = BTreeMap<String, String>;

/// The properties of object stores among the settings, under Hadoop's own names.
pub(crate) fn hadoop_properties(settings: &Settings) -> impl Iterator<Item = (String, String)> {
    let prefixed = settings.iter().filter_map(|(key, value)| Some((key.strip_prefix("spark.hadoop.")?, value)));
    let all = prefixed.chain(settings.iter()).filter(|(key, _)| is_property(key));
    all.map(|(key, value)| (key.to_lowercase(), value.to_owned()))
}

fn is_property(key: &str) -> bool {
    ["fs.s3a.", "fs.gs.", "google.cloud."].iter().any(|prefix| key.starts_with(prefix))
}

/// Sessions with equal properties share a client, and so its connections and tokens.
pub(super) fn connect(name: &str, options: &Options) -> Result<Arc<Bucket>> {
    type Clients = HashMap<(String, Properties), Arc<Bucket>>;
    static CLIENTS: LazyLock<Mutex<Clients>> = LazyLock::new(Mutex::default);
    let given = options.values().clone().into_iter().filter(|(key, _)| is_property(key));
    let key = (name.to_owned(), hadoop_properties(&options.settings).chain(given).collect());
    let mut clients = CLIENTS.lock();
    if let Some(bucket) = clients.get(&key) {
        return Ok(bucket.clone());
    }
    let (scheme, bucket) = name.split_once("://").unwrap_or_default();
    let config = Config { name, bucket, properties: &key.1 };
    let bucket = Arc::new(if scheme == "gs" { config.google() } else { config.amazon() }?);
    if clients.len() >= MAX_CLIENTS {
        clients.clear();
    }
    clients.insert(key, bucket.clone());
    Ok(bucket)
}

struct Config<'a> {
    name: &'a str,
    bucket: &'a str,
    properties: &'a Properties,
}

impl Config<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn s3a(&self, key: &str) -> Option<&str> {
        self.get(&format!("fs.s3a.bucket.{}.{key}", self.bucket)).or_else(|| self.get(&format!("fs.s3a.{key}")))
    }

    fn gs(&self, key: &str) -> Option<&str> {
        self.get(&format!("fs.gs.{key}")).or_else(|| self.get(&format!("google.cloud.{key}")))
    }

    fn invalid(&self, fault: impl std::fmt::Display) -> Error {
        INVALID_STORE.error(format!("Cannot set up access to {}: {fault}.", self.name))
    }

    fn retries(&self, limit: Option<&str>) -> Result<RetryConfig> {
        let limit = limit.map(str::parse).transpose().map_err(|_| self.invalid("the limit on retries is no count"))?;
        let default = RetryConfig { retry_timeout: Duration::from_secs(120), ..RetryConfig::default() };
        Ok(RetryConfig { max_retries: limit.unwrap_or(default.max_retries), ..default })
    }

    fn finish<S: ObjectStore + MultipartStore>(&self, store: S, secrets: Vec<String>) -> Bucket {
        let store = Arc::new(store);
        Bucket { name: self.name.to_owned(), objects: store.clone(), uploads: store, secrets }
    }

    fn amazon(&self) -> Result<Bucket> {
        use AmazonS3ConfigKey::{AccessKeyId, Client, Endpoint, S3Endpoint, SecretAccessKey, Token};
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(self.bucket)
            .with_retry(self.retries(self.s3a("retry.limit"))?)
            .with_config(Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT);
        let is = |key: &str, value: &str| self.s3a(key).is_some_and(|given| given.eq_ignore_ascii_case(value));
        if let Some(endpoint) = self.s3a("endpoint") {
            let scheme = if is("connection.ssl.enabled", "false") { "http" } else { "https" };
            let url = if endpoint.contains("://") { endpoint.to_owned() } else { format!("{scheme}://{endpoint}") };
            builder = builder.with_config(S3Endpoint, url);
        }
        if let Some(endpoint) = builder.get_config_value(&S3Endpoint).or(builder.get_config_value(&Endpoint)) {
            self.check_endpoint(&endpoint)?;
            builder = builder.with_allow_http(endpoint.starts_with("http:"));
        }
        if let Some(region) = self.s3a("endpoint.region") {
            builder = builder.with_region(region);
        }
        if let Some(key) = ["assumed.role.arn", "encryption.algorithm", "server-side-encryption-algorithm"]
            .into_iter()
            .find(|key| self.s3a(key).is_some())
        {
            return Err(Error::unsupported(format_args!("the property fs.s3a.{key}")));
        }
        let mut secrets: Vec<_> =
            [AccessKeyId, SecretAccessKey, Token].iter().filter_map(|key| builder.get_config_value(key)).collect();
        match (self.s3a("access.key"), self.s3a("secret.key")) {
            (Some(key), Some(secret)) => {
                let token = self.s3a("session.token").map(str::to_owned);
                secrets.extend([key.to_owned(), secret.to_owned()].into_iter().chain(token.clone()));
                let credential = AwsCredential { key_id: key.to_owned(), secret_key: secret.to_owned(), token };
                builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
            }
            (None, None) => {}
            _ => return Err(self.invalid("fs.s3a.access.key and fs.s3a.secret.key must be given together")),
        }
        if self
            .s3a("aws.credentials.provider")
            .is_some_and(|classes| !classes.contains(',') && classes.contains("Anonymous"))
        {
            builder = builder.with_skip_signature(true);
        }
        secrets.retain(|secret| !secret.is_empty());
        let store = builder.with_request_payer(is("requester.pays.enabled", "true")).build();
        Ok(self.finish(store.map_err(|fault| self.invalid(fault))?, secrets))
    }

    fn google(&self) -> Result<Bucket> {
        let keyfile = self.gs("auth.service.account.json.keyfile");
        let is_anonymous = self.gs("auth.null.enable").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let implied = match keyfile {
            Some(_) => "SERVICE_ACCOUNT_JSON_KEYFILE",
            None if is_anonymous => "UNAUTHENTICATED",
            None => "APPLICATION_DEFAULT",
        };
        if let Some(key) = ["auth.impersonation.service.account", "auth.service.account.private.key", "encryption.key"]
            .into_iter()
            .find(|key| self.gs(key).is_some())
        {
            return Err(Error::unsupported(format_args!("the property fs.gs.{key}")));
        }
        let token = self.gs("auth.access.token");
        let mut builder = match self.gs("auth.type").unwrap_or(implied).to_uppercase().as_str() {
            "SERVICE_ACCOUNT_JSON_KEYFILE" => GoogleCloudStorageBuilder::new().with_service_account_path(
                keyfile.ok_or_else(|| self.invalid("fs.gs.auth.service.account.json.keyfile is not set"))?,
            ),
            "UNAUTHENTICATED" => {
                let nothing = StaticCredentialProvider::new(GcpCredential { bearer: String::new() });
                GoogleCloudStorageBuilder::new().with_credentials(Arc::new(nothing)).with_skip_signature(true)
            }
            "ACCESS_TOKEN" => {
                let bearer = token.ok_or_else(|| self.invalid("fs.gs.auth.access.token is not set"))?.to_owned();
                let credential = StaticCredentialProvider::new(GcpCredential { bearer });
                GoogleCloudStorageBuilder::new().with_credentials(Arc::new(credential))
            }
            "APPLICATION_DEFAULT" | "COMPUTE_ENGINE" => GoogleCloudStorageBuilder::from_env(),
            other => return Err(Error::unsupported(format_args!("fs.gs.auth.type={other}"))),
        };
        if let Some(pem) = self.gs("storage.root.certificate") {
            let authorities = Certificate::from_pem_bundle(pem.as_bytes()).map_err(|fault| self.invalid(fault))?;
            builder = builder.with_client_options(
                authorities.into_iter().fold(ClientOptions::new(), ClientOptions::with_root_certificate),
            );
        }
        if let Some(endpoint) = self.gs("storage.root.url") {
            self.check_endpoint(endpoint)?;
            builder = builder.with_base_url(endpoint.trim_end_matches('/')).with_config(
                GoogleConfigKey::Client(ClientConfigKey::AllowHttp),
                endpoint.starts_with("http:").to_string(),
            );
        }
        let builder = builder
            .with_bucket_name(self.bucket)
            .with_retry(self.retries(self.gs("http.max.retry"))?)
            .with_config(GoogleConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT);
        // The parser's complaint may quote the key.
        let store = builder.build().map_err(|_| self.invalid("its key file is missing or not valid"))?;
        Ok(self.finish(store, Vec::from_iter(token.map(str::to_owned))))
    }

    fn check_endpoint(&self, endpoint: &str) -> Result<()> {
        let url = url::Url::parse(endpoint).ok().filter(|_| !endpoint.contains([' ', '@']));
        match url.is_some_and(|url| matches!(url.scheme(), "http" | "https")) {
            true => Ok(()),
            false => Err(self.invalid("its endpoint must be an http or https URL without credentials")),
        }
    }
}
