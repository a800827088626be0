//! The benchmark's scenarios, which the tests of its bounds share. docs/performance.md has the method.

pub mod bedrock;
pub mod bytes;
pub mod generated;
pub mod load;
pub mod scenario;
pub mod senders;

/// Runs `future` in virtual time.
pub fn simulate<F: Future>(future: F) -> F::Output {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime without I/O needs nothing from the system").block_on(future)
}
