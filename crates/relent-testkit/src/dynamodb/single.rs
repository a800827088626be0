//! The operations on one item or one table, which tests use to set up and to read back.

use serde_json::{Value, json};

use super::State;
use super::table::{Table, throttled};
use crate::reply::{Handled, Reply, rejected};
use crate::{list, text};

impl State {
    pub(super) fn write_item(&mut self, body: &Value) -> Handled {
        let table = self.table(text(&body["TableName"]))?;
        let write = table.check(body)?;
        let holds = table.condition_holds(body, &write.key)?;
        table.admit(&write).map_err(throttled)?;
        let (old, mut reply) = (table.items.get(&write.key).cloned(), json!({}));
        let (option, field) = if holds {
            ("ReturnValues", "Attributes")
        } else {
            ("ReturnValuesOnConditionCheckFailure", "Item")
        };
        if let Some(old) = old.filter(|_| body[option] == "ALL_OLD") {
            reply[field] = old;
        }
        if !holds {
            reply["message"] = "the condition failed".into();
            return Ok(Reply::json_error(400, "ConditionalCheckFailedException", reply));
        }
        if body["ReturnConsumedCapacity"].as_str().is_some_and(|wanted| wanted != "NONE") {
            reply["ConsumedCapacity"] =
                json!({ "TableName": body["TableName"], "CapacityUnits": write.units });
        }
        table.apply(write);
        Ok(Reply::ok(reply))
    }

    pub(super) fn get_item(&mut self, body: &Value) -> Handled {
        let table = self.table(text(&body["TableName"]))?;
        let item = table.read(&table.key(&body["Key"], true)?, body)?;
        Ok(Reply::ok(item.map_or(json!({}), |item| json!({ "Item": item }))))
    }

    pub(super) fn create_table(&mut self, body: &Value) -> Handled {
        let name = text(&body["TableName"]);
        if self.tables.contains_key(name) {
            return Err(rejected("ResourceInUseException", "the table exists"));
        }
        let key = |key: &Value| {
            let is_its = |definition: &&Value| definition["AttributeName"] == key["AttributeName"];
            let definition = list(&body["AttributeDefinitions"]).iter().find(is_its);
            (
                text(&key["AttributeName"]).to_owned(),
                definition.map(|found| text(&found["AttributeType"]).to_owned()),
            )
        };
        self.tables.insert(name.to_owned(), Table::new(list(&body["KeySchema"]).iter().map(key).collect()));
        Ok(Reply::ok(json!({ "TableDescription": { "TableName": name, "TableStatus": "ACTIVE" } })))
    }

    pub(super) fn describe_table(&mut self, body: &Value) -> Handled {
        let table = self.table(text(&body["TableName"]))?;
        let keys = table.keys.iter().zip(["HASH", "RANGE"]);
        let schema: Value =
            keys.map(|((name, _), role)| json!({ "AttributeName": name, "KeyType": role })).collect();
        Ok(Reply::ok(json!({ "Table": {
            "TableName": body["TableName"],
            "TableStatus": "ACTIVE",
            "KeySchema": schema,
            "ProvisionedThroughput": { "WriteCapacityUnits": table.write_capacity() },
        } })))
    }
}
