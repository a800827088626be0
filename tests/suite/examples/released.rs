//! The examples' names and flags are part of each release.

use super::{example, output, scratch};

const TARGET: &str = "--endpoint --withhold";

#[test]
fn every_released_example_still_takes_its_flags() {
    for (name, own, shared) in [
        ("audit", "--deadline --own-loop --json", ""),
        ("backfill", "--checkpoint --table --rows --max-rate", TARGET),
        ("bedrock_stream", "--model", TARGET),
        ("drain_kinesis", "--stream", TARGET),
        ("layers", "<FILE> --sdk-attempts", ""),
        ("producer", "--stream", TARGET),
        ("rds_control_plane", "--instance", TARGET),
        ("rds_transaction", "[URL]", ""),
        ("write_all", "[FILE] --table --key --sort-key", TARGET),
    ] {
        let (succeeded, help) = output(example(name, &scratch()).arg("--help"));
        for flag in own.split_whitespace().chain(shared.split_whitespace()) {
            assert!(
                succeeded && help.split_whitespace().any(|word| word == flag),
                "{name} lost {flag}:\n{help}"
            );
        }
    }
    // It has no flags, and `cargo test` builds it only as a test.
    let manifest = include_str!("../../../examples/lambda/Cargo.toml");
    assert!(manifest.contains("name = \"lambda\""));
}
