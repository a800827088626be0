//! Clients, data and small conveniences.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_config::{Region, SdkConfig};
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType,
    WriteRequest,
};
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use relent::Policy;
use relent_testkit::{DynamoDb, Kinesis, Request, Wire};

pub const LOCALSTACK: &str = "http://127.0.0.1:4566";
pub const WRITE: &str = "BatchWriteItem";

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// For a test that cannot be a `#[tokio::test]`.
pub fn in_paused_time<T>(test: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(test)
}

pub fn attempts(limit: u32) -> Policy {
    Policy::builder().max_attempts(limit).seed(1).build().unwrap()
}

pub fn s(text: impl ToString) -> AttributeValue {
    AttributeValue::S(text.to_string())
}

pub fn n(number: impl ToString) -> AttributeValue {
    AttributeValue::N(number.to_string())
}

pub fn put(key: impl ToString, value: usize) -> WriteRequest {
    relent_dynamodb::put([("pk", s(key)), ("v", n(value))])
}

pub fn puts(count: usize) -> Vec<WriteRequest> {
    (0..count).map(|index| put(index, index)).collect()
}

pub fn key(key: impl ToString) -> relent_dynamodb::Item {
    [("pk".to_owned(), s(key))].into()
}

/// Each record's data is its index.
pub fn records(count: usize, keys: usize) -> Vec<PutRecordsRequestEntry> {
    (0..count).map(|index| relent_kinesis::record(format!("k{}", index % keys), index.to_string())).collect()
}

pub fn number_in(data: &[u8]) -> usize {
    str::from_utf8(data).unwrap().trim().parse().unwrap()
}

/// A simulator with a table called `table`, keyed by `pk`.
pub fn dynamodb() -> (DynamoDb, aws_sdk_dynamodb::Client) {
    let service = DynamoDb::new();
    service.create_table("table", "pk", None);
    let client = aws_sdk_dynamodb::Client::new(&service.wire().sdk_config());
    (service, client)
}

pub fn dynamodb_client(wire: &Wire, retries: aws_config::retry::RetryConfig) -> aws_sdk_dynamodb::Client {
    let config = aws_sdk_dynamodb::config::Builder::from(&wire.sdk_config()).retry_config(retries);
    aws_sdk_dynamodb::Client::from_conf(config.build())
}

/// A configuration that asks its provider for each attempt. The provider fails after the time that `fault` gives.
pub fn with_credentials(
    wire: &Wire,
    fault: impl Fn() -> Option<Duration> + Send + Sync + 'static,
) -> SdkConfig {
    use aws_credential_types::provider::{SharedCredentialsProvider, error::CredentialsError};

    let provider = aws_credential_types::credential_fn::provide_credentials_fn(move || {
        let fails_after = fault();
        async move {
            let Some(time) = fails_after else { return Ok(relent_testkit::internal::dummy_credentials()) };
            tokio::time::sleep(time).await;
            Err(CredentialsError::provider_timed_out(time))
        }
    });
    let config =
        wire.sdk_config().into_builder().credentials_provider(SharedCredentialsProvider::new(provider));
    config.identity_cache(aws_config::identity::IdentityCache::no_cache()).build()
}

/// A simulator with a stream called `stream`.
pub fn kinesis(shards: u32) -> (Kinesis, aws_sdk_kinesis::Client) {
    let service = Kinesis::new();
    service.create_stream("stream", shards);
    let client = aws_sdk_kinesis::Client::new(&service.wire().sdk_config());
    (service, client)
}

/// The keys in each request, for string keys called `pk` and for partition keys.
pub fn keys_sent(requests: &[Request]) -> Vec<Vec<String>> {
    let places = ["/PutRequest/Item/pk/S", "/DeleteRequest/Key/pk/S", "/pk/S", "/PartitionKey"];
    let key = |entry: &serde_json::Value| {
        places.iter().find_map(|place| entry.pointer(place)?.as_str()).unwrap().to_owned()
    };
    requests.iter().map(|request| request.entries().into_iter().map(key).collect()).collect()
}

/// The injector in front of a real server.
pub fn real_server(endpoint: &str) -> (Wire, SdkConfig) {
    let wire = Wire::around(aws_smithy_http_client::Builder::new().build_http());
    let config = wire.sdk_config().into_builder().endpoint_url(endpoint).region(Region::new("us-east-1"));
    (wire, config.build())
}

pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:016x}", rand::random::<u64>())
}

pub async fn create_table(client: &aws_sdk_dynamodb::Client, keys: &[(&str, ScalarAttributeType)]) -> String {
    let name = unique("table");
    let mut request = client.create_table().table_name(&name).billing_mode(BillingMode::PayPerRequest);
    for ((key, kind), role) in keys.iter().zip([KeyType::Hash, KeyType::Range]) {
        let definition = AttributeDefinition::builder().attribute_name(*key).attribute_type(kind.clone());
        let element = KeySchemaElement::builder().attribute_name(*key).key_type(role);
        request =
            request.attribute_definitions(definition.build().unwrap()).key_schema(element.build().unwrap());
    }
    request.send().await.unwrap();
    name
}

pub async fn scan(client: &aws_sdk_dynamodb::Client, table: &str) -> Vec<relent_dynamodb::Item> {
    client.scan().table_name(table).into_paginator().items().send().try_collect().await.unwrap()
}

/// Where `localstack/servers` has installed things.
pub fn servers_home() -> PathBuf {
    std::env::var_os("RELENT_SERVERS").expect("run this through `localstack/servers test`").into()
}

/// A list that callbacks add to.
pub struct Seen<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone + Send + 'static> Seen<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, value: T) {
        self.0.lock().unwrap().push(value);
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn sink(&self) -> impl Fn(T) -> std::future::Ready<std::io::Result<()>> + Send + Sync + use<T> {
        let seen = self.clone();
        move |value| {
            seen.push(value);
            std::future::ready(Ok(()))
        }
    }
}

impl<T> Clone for Seen<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Runs each `check(wire, client)` on the module's `simulator()` and on its `localstack()`.
#[macro_export]
macro_rules! conformance {
    ($($check:ident,)+) => {$(
        mod $check {
            #[tokio::test(start_paused = true)]
            async fn on_the_simulator() {
                let (wire, client) = super::simulator();
                super::$check(wire, client).await;
            }

            #[tokio::test]
            #[ignore = "needs LocalStack"]
            async fn on_localstack() {
                let (wire, client) = super::localstack();
                super::$check(wire, client).await;
            }
        }
    )+};
}
