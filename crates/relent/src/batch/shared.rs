//! Lets one-line calls that overlap in time share a writer, and with it all that is learned about their target.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use futures_util::future::BoxFuture;

use super::api::BatchApi;
use super::writer::{Run, Writer};
use crate::internal::lock;

/// The kind of adapter, the address of its client, and its table or stream.
type Key = (TypeId, usize, Option<Arc<str>>);

static IN_USE: Mutex<BTreeMap<Key, Weak<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());

/// Leaves the registry with the last call that uses it. Until then it keeps the client alive, so the address in
/// its key cannot come to mean another client.
pub struct SharedWriter<A: BatchApi> {
    key: Key,
    writer: Writer<A>,
}

impl<A: BatchApi> SharedWriter<A> {
    /// The writer of the other calls for `client` and this target, or else one for `api`, which must hold the client.
    pub fn get<C>(client: &C, api: A) -> Arc<Self> {
        let key = (TypeId::of::<A>(), std::ptr::from_ref(client).addr(), api.limits().subject.target);
        let mut in_use = lock(&IN_USE);
        if let Some(shared) =
            in_use.get(&key).and_then(Weak::upgrade).and_then(|shared| shared.downcast().ok())
        {
            // The adapter is the caller's, and so may do anything as it is dropped.
            drop(in_use);
            return shared;
        }
        let shared = Arc::new(Self { key: key.clone(), writer: Writer::new(api) });
        in_use.insert(key, Arc::<Self>::downgrade(&shared));
        shared
    }

    /// The writer.
    pub fn writer(&self) -> &Writer<A> {
        &self.writer
    }

    /// Keeps the writer shared for as long as `run` lasts.
    pub fn during<T>(
        self: Arc<Self>,
        run: impl Future<Output = T> + Send + 'static,
    ) -> BoxFuture<'static, T> {
        Box::pin(async move {
            let _shared = self;
            run.await
        })
    }
}

impl<A: BatchApi> Drop for SharedWriter<A> {
    fn drop(&mut self) {
        let mut in_use = lock(&IN_USE);
        if in_use.get(&self.key).is_some_and(|shared| shared.strong_count() == 0) {
            in_use.remove(&self.key);
        }
    }
}

impl<A: BatchApi> std::fmt::Debug for SharedWriter<A> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.writer.fmt(f)
    }
}

/// Sends `entries` with the default settings, for a function such as `write_all_with_backoff`.
///
/// Calls that overlap in time share what they learn, and take turns, if they have the same type of adapter, the same
/// [target](super::Limits::target), and a `client` at the same address. They all use the adapter of the first, so it
/// must have no other settings, and must keep the client alive. For an AWS SDK client pass `client.config()`, which its
/// clones share. Nothing is kept once the last of the calls has ended.
///
/// # Errors
///
/// [`Incomplete`](super::Incomplete), if any entry failed. It hands each of them back.
pub fn write_all_shared<A: BatchApi, C>(
    client: &C,
    api: A,
    entries: impl IntoIterator<Item = A::Entry>,
) -> Run<'static, A::Entry> {
    let shared = SharedWriter::get(client, api);
    let run = shared.writer.write_all(entries);
    shared.during(run)
}
