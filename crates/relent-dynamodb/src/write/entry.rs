//! The entries of a batch write.

use aws_sdk_dynamodb::types::{AttributeValue, DeleteRequest, PutRequest, WriteRequest};

use crate::Item;

/// A request to put `item`: an [`Item`], or any list of names and values.
pub fn put(item: impl IntoIterator<Item = (impl Into<String>, AttributeValue)>) -> WriteRequest {
    WriteRequest::builder()
        .set_put_request(PutRequest::builder().set_item(collect(item)).build().ok())
        .build()
}

/// A request to delete the item that has `key`.
pub fn delete(key: impl IntoIterator<Item = (impl Into<String>, AttributeValue)>) -> WriteRequest {
    WriteRequest::builder()
        .set_delete_request(DeleteRequest::builder().set_key(collect(key)).build().ok())
        .build()
}

fn collect(attributes: impl IntoIterator<Item = (impl Into<String>, AttributeValue)>) -> Option<Item> {
    Some(attributes.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

/// What a [`Writer`](crate::Writer) writes: a `WriteRequest`, or a table's name or ARN with one.
pub trait WriteEntry: sealed::Sealed + Clone + Send + Sync + 'static {}

impl WriteEntry for WriteRequest {}
impl WriteEntry for (String, WriteRequest) {}

pub(crate) mod sealed {
    use super::WriteRequest;

    pub trait Sealed {
        /// Its table, given the writer's, and its request.
        fn parts<'a>(&'a self, writers_table: &'a str) -> (&'a str, &'a WriteRequest);
    }

    impl Sealed for WriteRequest {
        fn parts<'a>(&'a self, writers_table: &'a str) -> (&'a str, &'a WriteRequest) {
            (writers_table, self)
        }
    }

    impl Sealed for (String, WriteRequest) {
        fn parts<'a>(&'a self, _: &'a str) -> (&'a str, &'a WriteRequest) {
            (&self.0, &self.1)
        }
    }
}

/// The item of a put or the key of a delete. `None` unless the request is exactly one of the two.
pub(crate) fn attributes(request: &WriteRequest) -> Option<&Item> {
    match (&request.put_request, &request.delete_request) {
        (Some(put), None) => Some(&put.item),
        (None, Some(delete)) => Some(&delete.key),
        _ => None,
    }
}
