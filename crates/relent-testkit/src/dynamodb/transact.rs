//! TransactWriteItems, with its idempotency token.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::State;
use crate::reply::{Handled, Reply, rejected, unsupported, validate};
use crate::request::Protocol;
use crate::{fields, list, text};

const TOKEN_LIFETIME: Duration = Duration::from_secs(600);

impl State {
    pub(super) fn transact(&mut self, body: &Value) -> Handled {
        let (token, actions) = (text(&body["ClientRequestToken"]), &body["TransactItems"]);
        validate((1..=100).contains(&list(actions).len()), "a transaction takes 1 to 100 actions")?;
        self.tokens.retain(|_, (applied_at, _)| applied_at.elapsed() < TOKEN_LIFETIME);
        match self.tokens.get(token) {
            Some((_, earlier)) if earlier == actions => return Ok(Reply::ok(json!({}))),
            Some(_) => return Err(rejected("IdempotentParameterMismatchException", "the token is in use")),
            None => {}
        }

        let (mut writes, mut reasons, mut seen, mut units) = (Vec::new(), Vec::new(), HashSet::new(), 0.0);
        for (kind, action) in list(actions).iter().flat_map(fields) {
            if kind == "Update" {
                return Err(unsupported(Protocol::DynamoDb, "an Update in a transaction"));
            }
            let name = text(&action["TableName"]);
            let table = self.table(name)?;
            let write = table.check(action)?;
            validate(seen.insert((name, write.key.clone())), "two actions are on one item")?;
            units += write.units;
            reasons.push(if table.condition_holds(action, &write.key)? {
                "None"
            } else {
                "ConditionalCheckFailed"
            });
            if kind != "ConditionCheck" {
                writes.push((name, write));
            }
        }
        validate(units <= 4096.0, "the transaction is larger than 4 MB")?;
        if reasons.iter().any(|reason| *reason != "None") {
            let reasons: Value = reasons.iter().map(|code| json!({ "Code": code })).collect();
            return Ok(Reply::json_error(
                400,
                "TransactionCanceledException",
                json!({ "CancellationReasons": reasons }),
            ));
        }
        for (name, write) in writes {
            self.table(name)?.apply(write);
        }
        if !token.is_empty() {
            self.tokens.insert(token.to_owned(), (Instant::now(), actions.clone()));
        }
        Ok(Reply::ok(json!({})))
    }
}
