//! Catches a misspelt operation, for which a fault would never be injected and a test would pass unearned.

/// The operations that are simulated, and the real ones whose names are near theirs.
const KNOWN: &str = "BatchGetItem BatchWriteItem CreateTable DeleteItem DescribeTable GetItem PutItem Query Scan \
    TransactGetItems TransactWriteItems UpdateItem CreateStream DescribeStream DescribeStreamSummary GetRecords \
    GetShardIterator ListShards PutRecord PutRecords Converse ConverseStream InvokeModel ChangeMessageVisibility \
    ChangeMessageVisibilityBatch DeleteMessage DeleteMessageBatch SendMessage SendMessageBatch Publish PublishBatch \
    PutRecordBatch PutEvents DeleteObject DeleteObjects";

/// The kit cannot know every service's operations, so it refuses only a name that is close to one that it knows.
#[track_caller]
pub(crate) fn check_name(name: &str) {
    let known = || KNOWN.split_whitespace();
    if name == "*" || known().any(|known| known == name) {
        return;
    }
    let plain = name.to_lowercase().replace(['_', '-', ' '], "");
    let distance = |known: &&str| strsim::osa_distance(&known.to_lowercase(), &plain);
    let is_close = |known: &&str| {
        distance(known) <= known.len() / 8 || plain.len() >= 8 && known.to_lowercase().starts_with(&plain)
    };
    if let Some(meant) = known().filter(is_close).min_by_key(distance) {
        panic!("there is no operation called {name}: did you mean {meant}?");
    }
}
