//! The tables' keys, from DescribeTable, shared by a writer and its clones.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::types::{KeyType, TableDescription};
use relent::internal::lock;
use relent::{Cause, Retry};
use tokio::time::Instant;

use crate::item::key::KeySchema;

/// How long a key serves new runs. A table can be deleted and made again with another.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) enum Described {
    Key(Arc<KeySchema>),
    /// The caller has no permission, so the writer never asks again.
    Denied,
    /// Asking again in this run would not help.
    Refused,
    /// It may work in a moment.
    Failed,
}

#[derive(Clone, Default)]
pub(crate) struct Schemas(Arc<Mutex<HashMap<String, Known>>>);

#[derive(Clone, Default)]
struct Known {
    latest: Option<(Described, Instant)>,
    look_ups: u64,
    /// Held during a look-up, so that runs that need one at the same time share it.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Schemas {
    pub(crate) fn recent(&self, table: &str) -> Option<Arc<KeySchema>> {
        match lock(&self.0).get(table)?.latest.as_ref()? {
            (Described::Key(key), at) if at.elapsed() < TRUSTED_FOR => Some(key.clone()),
            _ => None,
        }
    }

    pub(crate) async fn look_up(&self, client: &Client, table: &str, limits: &Retry) -> Described {
        let known = || lock(&self.0).entry(table.to_owned()).or_default().clone();
        let before = known();
        let Ok(_turn) = limits.until_interrupted(before.turn.lock()).await else { return Described::Failed };
        let Known { latest, look_ups, .. } = known();
        match &latest {
            Some((Described::Denied, _)) => return Described::Denied,
            Some((described, _)) if look_ups > before.look_ups => return described.clone(),
            _ => {}
        }
        let has_warned = matches!(latest, Some((Described::Failed, _)));
        let described = describe(client, table, limits, has_warned).await;
        let latest = Some((described.clone(), Instant::now()));
        lock(&self.0)
            .insert(table.to_owned(), Known { latest, look_ups: look_ups + 1, turn: before.turn.clone() });
        described
    }
}

async fn describe(client: &Client, table: &str, limits: &Retry, has_warned: bool) -> Described {
    let send =
        |interceptor| client.describe_table().table_name(table).customize().interceptor(interceptor).send();
    let error = match relent_sdk::retry(limits, send).await {
        Ok(output) => return output.table().and_then(key_of).map_or(Described::Failed, Described::Key),
        Err(error) => error,
    };
    let code = error.last_error().and_then(ProvideErrorMetadata::code);
    if !has_warned {
        tracing::warn!(
            table,
            code,
            "DescribeTable failed, so requests go one at a time; naming the table's key avoids it"
        );
    }
    let is_answer = matches!(error.last_error(), Some(SdkError::ServiceError(_)));
    match error.cause() {
        _ if code == Some("AccessDeniedException") => Described::Denied,
        Cause::Rejected if is_answer => Described::Refused,
        Cause::BudgetEmpty => Described::Refused,
        _ => Described::Failed,
    }
}

fn key_of(table: &TableDescription) -> Option<Arc<KeySchema>> {
    let named = |role: KeyType| {
        table.key_schema().iter().find(|key| key.key_type == role).map(|key| key.attribute_name.clone())
    };
    Some(Arc::new(KeySchema { partition: named(KeyType::Hash)?, sort: named(KeyType::Range) }))
}
