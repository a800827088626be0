//! A check that a batch adapter tells the truth about what its service did.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use relent::batch::{BatchApi, Failure, Report, Writer};
use relent::{AfterSdk, Policy};

use crate::Fault;

/// Checks your own [`BatchApi`] against a test server that you control.
///
/// It sends numbered entries through the adapter, has the server misbehave, and compares what the adapter reports with
/// what the server stored. It finds an adapter that takes a refused entry or an empty reply for a success, mixes up
/// results, overstates the size of a request, or hides that a request may have been applied.
///
/// ```
/// use relent::Class;
/// use relent::batch::{BatchError, Limits, from_fn};
/// use relent_testkit::{Conformance, Fault};
/// use std::sync::{Arc, Mutex};
///
/// #[derive(Default)]
/// struct Server {
///     stored: Vec<usize>,
///     next_fault: Option<Fault>,
/// }
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let server = Arc::new(Mutex::new(Server::default()));
/// let for_api = server.clone();
/// let api = from_fn(Limits::new("Store", 10).idempotent(true), move |rows: Vec<usize>, _| {
///     let mut server = for_api.lock().unwrap();
///     let fault = server.next_fault.take().unwrap_or(Fault::None);
///     let results = rows.into_iter().enumerate().map(|(position, row)| match &fault {
///         Fault::None | Fault::LoseReply => Ok(server.stored.push(row)),
///         Fault::RefuseEntries(refused) if !refused.contains(&position) => Ok(server.stored.push(row)),
///         _ => Err(BatchError::new(Class::Throttled)),
///     });
///     let results = results.collect();
///     std::future::ready(if fault == Fault::LoseReply { Err(BatchError::in_doubt("no reply")) } else { Ok(results) })
/// });
///
/// let inject = |fault| server.lock().unwrap().next_fault = Some(fault);
/// let stored = async || server.lock().unwrap().stored.clone();
/// Conformance::new(api, |number| number).check(inject, stored).await;
/// # }
/// ```
///
/// For an AWS SDK client on a [`Wire`](crate::Wire), `inject` is `|fault| wire.inject("*", Faults::script([fault]))`.
/// Something behind the wire must store entries and refuse single ones: a simulator of this kit, or a real server.
#[must_use = "call `check`"]
pub struct Conformance<A: BatchApi> {
    writer: Writer<A>,
    entry: Box<dyn Fn(usize) -> A::Entry + Send + Sync>,
    invalid: Option<A::Entry>,
    used: usize,
}

/// What a run said of some entries, by their numbers.
struct Said<T> {
    numbers: Range<usize>,
    report: Report,
    failures: Vec<Failure<T>>,
}

impl<A: BatchApi> Conformance<A> {
    /// `entry` makes a small, valid entry that carries its number. No two may share an order key.
    pub fn new(api: A, entry: impl Fn(usize) -> A::Entry + Send + Sync + 'static) -> Self {
        Self { writer: Writer::new(api), entry: Box::new(entry), invalid: None, used: 0 }
    }

    /// Also checks that this entry, which the service or the adapter refuses, fails alone.
    pub fn with_invalid(self, entry: A::Entry) -> Self {
        Self { invalid: Some(entry), ..self }
    }

    /// Runs the checks.
    ///
    /// `stored` gives the numbers of all the entries that the server has applied, in any order. `inject` makes the next
    /// request, and only that one, meet a fault:
    ///
    /// | Fault | The server |
    /// |---|---|
    /// | [`RefuseEntries`](Fault::RefuseEntries) | Throttles the entries at these positions, and applies the others |
    /// | [`Throttle`](Fault::Throttle) | Throttles the whole request |
    /// | [`Reply`](Fault::Reply) | Applies nothing, and answers with this status and body: a 200 that says nothing |
    /// | [`LoseReply`](Fault::LoseReply) | Applies everything, and closes the connection without a reply |
    ///
    /// # Panics
    ///
    /// At the first check that fails, saying what the adapter got wrong.
    pub async fn check(mut self, inject: impl Fn(Fault), stored: impl AsyncFn() -> Vec<usize>) {
        let full = self.writer.api().limits().max_entries();
        let size = full.min(5);
        let applied = async |said: &Said<A::Entry>| -> BTreeSet<usize> {
            stored().await.into_iter().filter(|number| said.numbers.contains(number)).collect()
        };

        let said = self.run(full, None, 1).await;
        expect(said.failures.is_empty(), "a full request of valid entries must succeed", &said);
        expect(applied(&said).await.len() == full, "every entry that succeeds must be stored", &said);

        for refused in [vec![0], vec![size - 1], (1..size).step_by(2).collect(), (0..size).collect()] {
            inject(Fault::RefuseEntries(refused.clone()));
            let said = self.run(size, None, 1).await;
            let applied = applied(&said).await;
            expect(
                applied.len() + refused.len() == size,
                "the test server must refuse the entries that it is told to",
                &said,
            );
            expect(said.succeeded() == applied, "exactly the entries that were stored must succeed", &said);
            expect(
                said.report.throttled() == refused.len() as u64,
                "a throttled entry must have the class Throttled",
                &said,
            );
        }

        inject(Fault::Throttle);
        let said = self.run(size, None, 1).await;
        let is_throttled = said.succeeded().is_empty() && said.report.throttled() == size as u64;
        expect(is_throttled, "a throttled request must have the class Throttled", &said);

        for body in ["", "{}", "<html>"] {
            inject(Fault::reply(200, body));
            let said = self.run(size, None, 1).await;
            expect(
                said.succeeded().is_empty(),
                &format!("the reply {body:?} must not pass for a success"),
                &said,
            );
        }

        inject(Fault::LoseReply);
        let said = self.run(size, None, 1).await;
        let is_in_doubt = said.succeeded().is_empty() && said.failures.iter().all(Failure::may_have_applied);
        expect(
            is_in_doubt,
            "a lost reply must have the class MayHaveApplied, and the client must not retry it unseen",
            &said,
        );

        inject(Fault::RefuseEntries(vec![0]));
        let said = self.run(full * 2 + 1, None, 20).await;
        let mut copies: Vec<usize> =
            stored().await.into_iter().filter(|number| said.numbers.contains(number)).collect();
        copies.sort_unstable();
        expect(
            copies.into_iter().eq(said.numbers.clone()),
            "a run of several requests must store each entry once",
            &said,
        );

        if let Some(invalid) = self.invalid.take() {
            let said = self.run(size + 2, Some(invalid), 20).await;
            let fails_alone =
                matches!(&said.failures[..], [only] if only.index() == 1 && only.is_permanent());
            expect(fails_alone, "an invalid entry must fail alone, with BatchError::invalid", &said);
            expect(
                said.succeeded() == applied(&said).await,
                "the entries beside an invalid one must be stored",
                &said,
            );
        }
    }

    /// Sends `count` new entries, with `invalid` in place of the second.
    async fn run(&mut self, count: usize, invalid: Option<A::Entry>, max_attempts: u32) -> Said<A::Entry> {
        let numbers = self.used..self.used + count;
        self.used = numbers.end;
        let mut entries: Vec<A::Entry> = numbers.clone().map(&self.entry).collect();
        invalid.into_iter().for_each(|invalid| entries[1] = invalid);
        let policy =
            Policy::builder().max_attempts(max_attempts).after_sdk(AfterSdk::RetryThrottles).seed(1).build();
        // What one check taught the pacer must not change the requests of the next.
        let writer = self.writer.afresh().policy(policy.expect("these settings are valid"));
        match writer.write_all(entries).await {
            Ok(report) => Said { numbers, report, failures: Vec::new() },
            Err(incomplete) => {
                Said { numbers, report: incomplete.report().clone(), failures: incomplete.into_failures() }
            }
        }
    }
}

impl<T> Said<T> {
    fn succeeded(&self) -> BTreeSet<usize> {
        let failed: BTreeSet<usize> =
            self.failures.iter().map(|failure| self.numbers.start + failure.index()).collect();
        self.numbers.clone().filter(|number| !failed.contains(number)).collect()
    }
}

fn expect<T>(holds: bool, rule: &str, said: &Said<T>) {
    let failures: Vec<String> = said.failures.iter().take(5).map(Failure::to_string).collect();
    assert!(
        holds,
        "the adapter does not conform: {rule}\nentries {:?}: {}\nfailures: {failures:#?}",
        said.numbers, said.report
    );
}

impl<A: BatchApi> fmt::Debug for Conformance<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conformance").field("writer", &self.writer).finish_non_exhaustive()
    }
}
