//! All tests across crates, in one binary so that the SDK is linked once.
//!
//! Those that need a real server are `#[ignore]`d, and `localstack/servers test` runs them.

mod audit;
mod bedrock;
mod core;
mod dynamodb;
mod examples;
mod kinesis;
mod layers;
mod rds;
mod schedules;
mod services;
mod support;
