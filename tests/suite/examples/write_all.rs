use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use aws_sdk_dynamodb::types::ScalarAttributeType;
use serde_json::Value;

use super::{assert_prints, example, scratch};
use crate::support::*;

fn load(folder: &Path, file: &str, table: &str, key: &str) -> Command {
    let mut command = example("write_all", folder);
    command.args([file, "--table", table, "--key", key]);
    command
}

#[test]
fn it_needs_no_arguments() {
    assert_prints(
        &mut example("write_all", &scratch()),
        true,
        &["5000 succeeded, 0 failed", "throttled", "holds 5000", "in a retry loop"],
    );
}

#[test]
fn bad_lines_are_named_and_saved_to_a_file_that_loads_once_mended() {
    let folder = scratch();
    let rows = "\u{feff}{\"id\":1}\r\n\r\n{\"id\":2,}\r\n[3]\r\n{\"di\":4}\r\n{\"id\":5}";
    std::fs::write(folder.join("rows.jsonl"), rows).unwrap();
    let expected =
        ["2 succeeded", "line 3: not JSON", "line 4: not a JSON object", "line 5: invalid", "key is missing"];
    assert_prints(&mut load(&folder, "rows.jsonl", "table", "id"), false, &expected);
    assert_prints(&mut load(&folder, "rows.jsonl", "table", "id"), false, &["rows.failed-2.jsonl"]);

    let saved = std::fs::read_to_string(folder.join("rows.failed-1.jsonl")).unwrap();
    assert_eq!(saved, "{\"id\":2,}\n[3]\n{\"di\":4}\n");
    let mended = saved.replace(",}", "}").replace("[3]", "").replace("di", "id");
    std::fs::write(folder.join("rows.failed-1.jsonl"), mended).unwrap();
    assert_prints(&mut load(&folder, "rows.failed-1.jsonl", "table", "id"), true, &["holds 2 items"]);
}

#[test]
fn a_file_that_is_one_array_gets_one_message() {
    let folder = scratch();
    let huge = format!("[{}]", vec!["{\"id\":1}"; 1_000_000].join(","));
    for text in ["[{\"id\":1},{\"id\":2}]\n", "\u{feff}\n[\n  {\"id\": 1},\n  {\"id\": 2}\n]\n", &huge] {
        std::fs::write(folder.join("rows.json"), text).unwrap();
        let (succeeded, printed) = super::output(&mut load(&folder, "rows.json", "table", "id"));
        assert!(
            !succeeded && printed.matches("one JSON array").count() == 1 && !printed.contains("line 1"),
            "{printed}"
        );
    }
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn a_run_that_stops_saves_every_line_that_it_did_not_write() {
    let folder = scratch();
    let rows: String = (0..2_000).map(|id| format!("{{\"id\":{id}}}\n")).collect();
    std::fs::write(folder.join("rows.jsonl"), &rows).unwrap();
    assert_prints(&mut load(&folder, "rows.jsonl", "a bad name", "id"), false, &["2000 of the lines failed"]);
    assert_eq!(std::fs::read_to_string(folder.join("rows.failed-1.jsonl")).unwrap(), rows);
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn a_gzipped_export_loads_with_every_type_and_a_cut_one_says_so() {
    use std::io::Write;

    let (client, folder) = (aws_sdk_dynamodb::Client::new(&real_server(LOCALSTACK).1), scratch());
    let table = create_table(&client, &[("id", ScalarAttributeType::N)]).await;
    let rest = r#""b":{"B":"/wA="},"ns":{"NS":["12345678901234567890123456789012345678"]},"m":{"M":{"l":{"L":[{"NULL":true}]}}}"#;
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    (0..300).for_each(|id| writeln!(zipped, r#"{{"Item":{{"id":{{"N":"{id}"}},{rest}}}}}"#).unwrap());
    writeln!(zipped, r#"{{"Item":{{"id":7}}}}"#).unwrap();
    let zipped = zipped.finish().unwrap();
    std::fs::write(folder.join("part.json.gz"), &zipped).unwrap();
    let mut command = load(&folder, "part.json.gz", &table, "id");
    assert_prints(
        command.args(["--endpoint", LOCALSTACK]),
        false,
        &["300 succeeded", "line 301: not DynamoDB JSON"],
    );
    let items = scan(&client, &table).await;
    assert_eq!((items.len(), items[0]["b"].as_b().unwrap().as_ref()), (300, &[0xff, 0][..]));
    assert_eq!(items[0]["ns"].as_ns().unwrap(), &["12345678901234567890123456789012345678"]);

    std::fs::write(folder.join("part.json.gz"), &zipped[..zipped.len() / 2]).unwrap();
    assert_prints(&mut command, false, &["cannot read part.json.gz"]);
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    let folder = scratch();
    std::fs::write(folder.join("wide.jsonl"), b"\xff\xfe{\0}\0").unwrap();
    assert_prints(&mut load(&folder, "wide.jsonl", "table", "id"), false, &["wide.jsonl", "UTF-8"]);
    assert_prints(
        &mut load(&folder, "absent.jsonl", "table", "id"),
        false,
        &["absent.jsonl", "No such file"],
    );
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn numbers_keep_all_their_digits() {
    let (client, folder) = (aws_sdk_dynamodb::Client::new(&real_server(LOCALSTACK).1), scratch());
    let table = create_table(&client, &[("id", ScalarAttributeType::N)]).await;
    let number = "1234567890123456789.0123456789012345678";
    std::fs::write(folder.join("rows.jsonl"), format!("{{\"id\":{number}}}")).unwrap();
    assert_prints(load(&folder, "rows.jsonl", &table, "id").args(["--endpoint", LOCALSTACK]), true, &[]);
    assert_eq!(scan(&client, &table).await[0]["id"], n(number));
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn the_worlds_subdivisions_load_whole_with_30_percent_withheld() {
    let (client, folder) = (aws_sdk_dynamodb::Client::new(&real_server(LOCALSTACK).1), scratch());
    let file: Value =
        serde_json::from_slice(&std::fs::read(servers_home().join("iso_3166-2.json")).unwrap()).unwrap();
    let rows = file["3166-2"].as_array().unwrap();
    std::fs::write(folder.join("rows.jsonl"), rows.iter().map(|row| format!("{row}\n")).collect::<String>())
        .unwrap();

    for (key, items) in [("code", 5_127), ("name", 4_963)] {
        let table = create_table(&client, &[(key, ScalarAttributeType::S)]).await;
        let mut command = load(&folder, "rows.jsonl", &table, key);
        assert_prints(
            command.args(["--endpoint", LOCALSTACK, "--withhold", "0.3"]),
            true,
            &["5127 succeeded", "throttled"],
        );
        let by_key = |row: Value| (row[key].to_string(), row);
        let as_row = |item: relent_dynamodb::Item| {
            item.into_iter().map(|(name, value)| (name, value.as_s().unwrap().clone())).collect()
        };
        let stored: BTreeMap<_, _> =
            scan(&client, &table).await.into_iter().map(as_row).map(by_key).collect();
        assert_eq!(stored.len(), items);
        assert!(stored == rows.iter().cloned().map(by_key).collect(), "a scan differs from the last rows");
    }
}
