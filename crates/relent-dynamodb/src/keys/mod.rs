//! What one run knows of its tables' keys, and when it asks DescribeTable.

mod schemas;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue;
use futures_util::future::join_all;
use relent::batch::EntryInfo;
use relent::internal::{Changed, KnownKeys, LookUp, LookUps, lock};
use relent::{InvalidSetting, Retry};

use self::schemas::{Described, Schemas};
use crate::Item;
use crate::item::key::KeySchema;
use crate::table::{bare_name, check_name};

#[derive(Clone)]
pub(crate) struct Tables {
    client: Client,
    given_keys: Arc<HashMap<String, Arc<KeySchema>>>,
    schemas: Schemas,
    /// Each run has its own, because a key that changed under a run would reorder its writes.
    view: Arc<Mutex<View>>,
}

#[derive(Default)]
struct View {
    tables: BTreeMap<String, Table>,
    /// Two of them have one name, and may or may not be one table: an ARN can be another account's.
    has_namesakes: bool,
    scratch: Vec<u8>,
}

struct Table {
    /// Goes after each key, to keep it apart from those of other tables. Namesakes have the same.
    number: u32,
    key: Option<Arc<KeySchema>>,
    is_key_given: bool,
    asked: Asked,
    bad_name: Option<InvalidSetting>,
}

/// What this run has asked DescribeTable.
#[derive(Clone, Copy, PartialEq)]
enum Asked {
    Nothing,
    /// It failed this many times, for a reason that may pass.
    Failed(u32),
    Enough,
}

impl Tables {
    pub(crate) fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            given_keys: Arc::default(),
            schemas: Schemas::default(),
            view: Arc::default(),
        }
    }

    pub(crate) fn for_run(&self) -> Self {
        Self { view: Arc::default(), ..self.clone() }
    }

    pub(crate) fn give_key(&mut self, table: String, key: KeySchema) {
        Arc::make_mut(&mut self.given_keys).insert(table, Arc::new(key));
    }

    /// Notes the item's keys in `info`, or says what is wrong with them.
    pub(crate) fn describe_key(
        &self,
        name: &str,
        item: &Item,
        is_delete: bool,
        info: &mut EntryInfo,
    ) -> Result<(), &'static str> {
        let View { tables, has_namesakes, scratch } = &mut *lock(&self.view);
        let table = match tables.get_mut(name) {
            Some(table) => table,
            None => self.add_table(name, tables, has_namesakes),
        };
        table.bad_name.as_ref().map_or(Ok(()), |why| Err(why.0))?;
        scratch.clear();
        match table.key.as_ref().map(|key| key.write_key(item, is_delete, scratch)) {
            Some(Ok(partition_end)) => {
                scratch.extend_from_slice(&table.number.to_be_bytes());
                info.partition_key(&scratch[..partition_end]).order_key(&scratch)
            }
            Some(Err(why)) if table.is_key_given || table.asked == Asked::Enough => return Err(why),
            // A key that does not fit is from an earlier run, and the table may have been made again with another.
            _ => {
                table.key = None;
                info.unknown_order_key(table.asked == Asked::Nothing)
            }
        };
        Ok(())
    }

    pub(crate) fn partition_name(&self, table: &str, item: &Item) -> Option<String> {
        match item.get(&lock(&self.view).tables.get(table)?.key.as_ref()?.partition)? {
            AttributeValue::S(text) | AttributeValue::N(text) => Some(text.clone()),
            AttributeValue::B(blob) => Some(blob.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()),
            _ => None,
        }
    }

    #[cold]
    fn add_table<'a>(
        &self,
        name: &str,
        tables: &'a mut BTreeMap<String, Table>,
        has_namesakes: &mut bool,
    ) -> &'a mut Table {
        let namesake = tables.iter().find(|(other, _)| bare_name(other) == bare_name(name));
        *has_namesakes |= namesake.is_some();
        let number = namesake.map_or(tables.len() as u32, |(_, namesake)| namesake.number);
        tables.entry(name.to_owned()).or_insert(self.first_view_of(name, number))
    }

    fn first_view_of(&self, name: &str, number: u32) -> Table {
        let (given, bad_name) = (self.given_keys.get(name).cloned(), check_name(name).err());
        let asked = if bad_name.is_some() { Asked::Enough } else { Asked::Nothing };
        Table {
            number,
            is_key_given: given.is_some(),
            key: given.or_else(|| self.schemas.recent(name)),
            asked,
            bad_name,
        }
    }

    async fn describe_table(self, name: String, asked: Asked, limits: Retry) -> (String, Described) {
        if let Asked::Failed(times) = asked {
            // From 0.1 s to 1.6 s.
            tokio::time::sleep(Duration::from_millis(50 << times.min(5))).await;
        }
        let described = self.schemas.look_up(&self.client, &name, &limits).await;
        (name, described)
    }
}

impl View {
    fn learn(&mut self, found: Vec<(String, Described)>) -> Result<Changed, InvalidSetting> {
        let mut changed = if found.is_empty() { Changed::Keys } else { Changed::Nothing };
        for (name, described) in found {
            let Some(table) = self.tables.get_mut(&name) else { continue };
            match (described, std::mem::replace(&mut table.asked, Asked::Enough)) {
                (Described::Key(key), _) if table.is_key_given && table.key.as_ref() != Some(&key) => {
                    return Err(InvalidSetting("the key given to the writer is not the table's key"));
                }
                (Described::Key(key), _) => table.key = Some(key),
                (Described::Failed, Asked::Failed(times)) => {
                    table.asked = Asked::Failed(times.saturating_add(1));
                    continue;
                }
                (Described::Failed, _) => table.asked = Asked::Failed(1),
                (Described::Denied | Described::Refused, _) => {}
            }
            changed = Changed::Keys;
        }
        Ok(changed)
    }
}

impl LookUps for Tables {
    fn start(&self, needs_keys: bool, limits: &dyn Fn() -> Retry) -> Option<LookUp> {
        let is_due =
            |asked: Asked| matches!(asked, Asked::Failed(_)) || needs_keys && asked == Asked::Nothing;
        let look_ups: Vec<_> = (lock(&self.view).tables.iter().filter(|(_, table)| is_due(table.asked)))
            .map(|(name, table)| self.clone().describe_table(name.clone(), table.asked, limits()))
            .collect();
        if !needs_keys && look_ups.is_empty() {
            return None;
        }
        let view = self.view.clone();
        Some(Box::pin(async move {
            let found = join_all(look_ups).await;
            lock(&view).learn(found)
        }))
    }

    fn adopt_keys(&self) -> bool {
        let mut found = false;
        for (name, table) in lock(&self.view).tables.iter_mut().filter(|(_, table)| table.key.is_none()) {
            table.key = self.schemas.recent(name);
            found |= table.key.is_some();
        }
        found
    }

    fn keys(&self) -> KnownKeys {
        let view = lock(&self.view);
        let any = |test: fn(Asked) -> bool| view.tables.values().any(|table| test(table.asked));
        if any(|asked| matches!(asked, Asked::Failed(_))) {
            KnownKeys::Retrying
        } else if view.has_namesakes {
            KnownKeys::Inexact
        } else if any(|asked| asked == Asked::Nothing) {
            KnownKeys::Unchecked
        } else {
            KnownKeys::Exact
        }
    }
}
