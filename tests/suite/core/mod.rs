mod breaker;
mod jitter;
mod outages;
mod retry;
mod sdk;
mod telemetry;
mod tower;
