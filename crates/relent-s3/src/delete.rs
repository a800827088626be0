//! DeleteObjects.

use std::collections::HashSet;

use aws_sdk_s3::Client;
use aws_sdk_s3::operation::delete_objects::DeleteObjectsOutput;
use aws_sdk_s3::types::{Delete, ObjectIdentifier as Object};
use relent::Class;
use relent::batch::{
    Attempt, BatchApi, BatchError, BatchResult, EntryInfo, Limits, ReadReply, Run, match_by_id,
    write_all_shared,
};
use relent_sdk::{ErrorCodes, send_batch};

const CODES: ErrorCodes = ErrorCodes::new()
    .invalid_entry(&[
        "KeyTooLongError",
        "MalformedXML",
        "NoSuchKey",
        "NoSuchVersion",
        "PreconditionFailed",
        "UserKeyMustBeSpecified",
    ])
    .validation(&["InvalidArgument"])
    .about_an_entry(&["version id"]);

/// Deletes any number of objects or versions from a bucket, with the defaults of [`Writer`](crate::Writer).
///
/// Calls that overlap in time, on clones of one client and for one bucket, share its rate and take turns.
///
/// ```
/// use relent_s3::{delete_all_with_backoff, object};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::BatchServices::new();
/// # let client = aws_sdk_s3::Client::new(&service.wire().sdk_config());
/// // A key may have 1,024 bytes, so the second fails, and fails alone.
/// let objects = [object("a"), object("b".repeat(2_000)), object("c")];
/// let incomplete = delete_all_with_backoff(&client, "archive", objects).await.unwrap_err();
/// assert_eq!((incomplete.report().succeeded(), incomplete.failures()[0].index()), (2, 1));
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Incomplete`](crate::Incomplete), if any key failed. It hands each of them back.
pub fn delete_all_with_backoff(
    client: &Client,
    bucket: impl Into<String>,
    objects: impl IntoIterator<Item = Object>,
) -> Run<'static, Object> {
    write_all_shared(client.config(), DeleteObjects::new(client, bucket), objects)
}

/// An entry with this key. Its other fields, such as `version_id`, are public.
pub fn object(key: impl Into<String>) -> Object {
    Object::builder().key(key).build().expect("only the key is required")
}

/// DeleteObjects, for a [`Writer`](crate::Writer). The unit of `max_rate` is a key.
#[derive(Debug, Clone)]
pub struct DeleteObjects {
    client: Client,
    bucket: String,
}

/// An object or a version that S3 has deleted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Deleted {
    delete_marker_version_id: Option<String>,
}

impl Deleted {
    /// On a versioned bucket, the version of the delete marker that was added or removed.
    pub fn delete_marker_version_id(&self) -> Option<&str> {
        self.delete_marker_version_id.as_deref()
    }
}

impl DeleteObjects {
    /// For one bucket.
    pub fn new(client: &Client, bucket: impl Into<String>) -> Self {
        Self { client: client.clone(), bucket: bucket.into() }
    }

    async fn delete_one(&self, object: &Object, attempt: &Attempt) -> BatchResult<Deleted> {
        let request = (self.client.delete_object().bucket(&self.bucket).key(&object.key))
            .set_version_id(object.version_id.clone())
            .set_if_match(object.e_tag.clone())
            .set_if_match_last_modified_time(object.last_modified_time)
            .set_if_match_size(object.size);
        match send_batch(attempt, &CODES, |counter| request.customize().interceptor(counter).send()).await {
            Ok(reply) => {
                let is_marker = reply.delete_marker == Some(true);
                Ok(vec![Ok(Deleted { delete_marker_version_id: reply.version_id.filter(|_| is_marker) })])
            }
            // In a batch this would be the key's own error, and would not stop the run.
            Err(error) if error.code() == Some("AccessDenied") => Ok(vec![Err(error)]),
            Err(error) => Err(error),
        }
    }
}

impl BatchApi for DeleteObjects {
    type Entry = Object;
    type Output = Deleted;

    fn limits(&self) -> Limits {
        Limits::new("DeleteObjects", 1_000).idempotent(true).target(&*self.bucket)
    }

    fn describe(&self, object: &Object, info: &mut EntryInfo) -> Result<(), BatchError> {
        if object.key.is_empty() {
            return Err(BatchError::invalid("the key is empty"));
        }
        // A reply names entries by key and version, so no request may have the same pair twice.
        info.order_key(format!("{:?}", (&object.key, &object.version_id))).bytes(object.key.len());
        if !fits_xml(&object.key) {
            info.alone();
        }
        Ok(())
    }

    async fn send(&self, objects: &[Object], attempt: &Attempt) -> BatchResult<Deleted> {
        if let [object] = objects
            && !fits_xml(&object.key)
        {
            return self.delete_one(object, attempt).await;
        }
        let delete = Delete::builder().set_objects(Some(objects.to_vec())).build().ok();
        let request = self.client.delete_objects().bucket(&self.bucket).set_delete(delete);
        let reply =
            send_batch(attempt, &CODES, |counter| request.customize().interceptor(counter).send()).await?;
        self.read_reply(objects, reply)
    }
}

impl ReadReply<DeleteObjectsOutput> for DeleteObjects {
    fn read_reply(&self, objects: &[Object], reply: DeleteObjectsOutput) -> BatchResult<Deleted> {
        let sent = || objects.iter().map(|object| (object.key(), object.version_id()));
        let deleted = reply.deleted().iter().map(|it| {
            let deleted = Deleted { delete_marker_version_id: it.delete_marker_version_id.clone() };
            ((it.key().unwrap_or_default(), it.version_id()), Ok(deleted))
        });
        let failed = reply.errors().iter().map(|it| {
            let error = CODES.entry_error(it.code().unwrap_or_default(), it.message(), Class::Permanent);
            ((it.key().unwrap_or_default(), it.version_id()), Err(error))
        });
        // Some servers leave out an error's version. Its entry is then in doubt, while the others still count.
        let known: HashSet<(&str, Option<&str>)> = sent().collect();
        match_by_id(sent(), deleted.chain(failed).filter(|(id, _)| known.contains(id)))
    }
}

/// XML 1.0 has no way to write the other characters, not even as an escape.
fn fits_xml(key: &str) -> bool {
    key.chars().all(|char| matches!(char, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..))
}
