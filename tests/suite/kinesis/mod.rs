mod aggregation;
mod conformance;
mod producer;
mod puts;
mod shards;
