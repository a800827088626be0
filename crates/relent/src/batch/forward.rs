//! DynamoDB's and Kinesis's writers and reader are types of their own, with service-specific setters. This forwards
//! the common ones to the generic writer inside them.

/// For a struct whose field `inner` is a generic writer. With `writes: T` it adds the setters for streams and sinks.
#[doc(hidden)]
#[macro_export]
macro_rules! forward_setters {
    (unit: $unit:literal) => {
        $crate::retry_setters!(inner);

        /// Sends no more than this per second, retries included, to leave room for other traffic.
        #[doc = $unit]
        ///
        /// Clones made afterwards share the ceiling.
        pub fn max_rate(self, units_per_second: u32) -> Self {
            Self { inner: self.inner.max_rate(units_per_second) }
        }

        /// The most calls that one run has in flight. It starts with few and grows as needed. Default: 128.
        pub fn max_in_flight(self, calls: usize) -> Self {
            Self { inner: self.inner.max_in_flight(calls) }
        }

        /// Stops the run when more than this many entries have been invalid. Default: 1,000.
        pub fn max_invalid(self, entries: u64) -> Self {
            Self { inner: self.inner.max_invalid(entries) }
        }

        /// What this and its clones hold now, and the rate that they have learned.
        pub fn status(&self) -> $crate::batch::Status {
            self.inner.status()
        }

        /// Calls `callback` with the figures so far whenever they change, and with the final ones. It runs
        /// on the run's task, so keep it quick.
        pub fn on_progress(self, callback: impl Fn(&$crate::batch::Report) + Send + Sync + 'static) -> Self {
            Self { inner: self.inner.on_progress(callback) }
        }
    };
    (unit: $unit:literal, writes: $item:ty) => {
        $crate::forward_setters!(unit: $unit);

        /// Pulls from a stream only while less than this is held. Default: 32,768 entries and 32 MiB.
        pub fn max_buffered(self, entries: usize, bytes: usize) -> Self {
            Self { inner: self.inner.max_buffered(entries, bytes) }
        }

        /// How long the entries of a stream or a producer wait for others to fill their request. Default: 10 ms.
        pub fn linger(self, linger: ::std::time::Duration) -> Self {
            Self { inner: self.inner.linger(linger) }
        }

        /// Fails an entry as `Expired` once it has been held this long. A request in flight is not cut off for it.
        /// Default: no limit.
        pub fn time_to_live(self, time: ::std::time::Duration) -> Self {
            Self { inner: self.inner.time_to_live(time) }
        }

        /// Hands each failure to `sink`, one at a time, instead of keeping it until the end.
        ///
        /// The run is still an `Err`. If the sink fails, the run stops and returns the entry. Entries left
        /// over when a run stops are returned too, and do not go to the sink.
        pub fn dead_letter<F, E>(
            self,
            sink: impl Fn($crate::batch::Failure<$item>) -> F + Send + Sync + 'static,
        ) -> Self
        where
            F: Future<Output = Result<(), E>> + Send + 'static,
            E: Into<Box<dyn ::std::error::Error + Send + Sync>> + 'static,
        {
            Self { inner: self.inner.dead_letter(sink) }
        }

        /// Hands each `Err` item of a stream to `sink` and goes on, instead of stopping at the first. Each
        /// counts towards `max_invalid`. A `SourceFailed` still stops the run.
        pub fn dead_letter_input_errors<F, E>(
            self,
            sink: impl Fn($crate::batch::InputError) -> F + Send + Sync + 'static,
        ) -> Self
        where
            F: Future<Output = Result<(), E>> + Send + 'static,
            E: Into<Box<dyn ::std::error::Error + Send + Sync>> + 'static,
        {
            Self { inner: self.inner.dead_letter_input_errors(sink) }
        }
    };
}
