mod breaker;
mod jitter;
mod outages;
mod pacing;
mod retry;
mod sdk;
mod telemetry;
mod tower;
