use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use relent::{Jitter, Policy};
use relent_layers::step_functions::{RetryField, StateMachine};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const ORDERS: &str = include_str!("../../../examples/orders.asl.json");

fn one_task(retry: Value) -> String {
    let parameters = json!({ "TableName": "missing", "Key": { "id": { "S": "1" } } });
    let resource = "arn:aws:states:::aws-sdk:dynamodb:getItem";
    let task = json!({ "Type": "Task", "Resource": resource, "Parameters": parameters, "Retry": retry, "End": true });
    json!({ "StartAt": "Get", "States": { "Get": task } }).to_string()
}

#[test]
fn a_policy_becomes_a_retrier_and_what_is_lost_is_said() {
    let exact = Policy::builder().max_attempts(4).initial_delay(secs(2)).build().unwrap();
    let field = RetryField::new(&exact, &["Quote\"d"]).unwrap();
    let expected = json!([{ "ErrorEquals": ["Quote\"d"], "MaxAttempts": 3, "IntervalSeconds": 2, "BackoffRate": 2.0,
        "MaxDelaySeconds": 5, "JitterStrategy": "FULL" }]);
    assert_eq!(
        (serde_json::from_str::<Value>(field.json()).unwrap(), field.differences().len()),
        (expected, 0)
    );

    let odd =
        Policy::builder().max_attempts(u32::MAX).max_delay(std::time::Duration::MAX).jitter(Jitter::Equal);
    let field = RetryField::new(&odd.attempt_timeout(secs(1)).build().unwrap(), &["E"]).unwrap();
    assert_eq!(field.differences().len(), 5);
    assert_eq!(
        StateMachine::parse(&one_task(field.json().parse().unwrap())).unwrap().tasks()[0].runs(),
        100_000_000
    );
    assert!(RetryField::new(&exact, &[]).is_err() && RetryField::new(&exact, &["States.ALL", "E"]).is_err());
}

#[test]
fn nested_states_multiply_and_several_retriers_add() {
    let machine = StateMachine::parse(&format!("\u{feff}{}", ORDERS.replace('\n', "\r\n"))).unwrap();
    let tasks: Vec<_> = machine
        .tasks()
        .iter()
        .map(|task| (task.path(), task.runs(), task.requests(3), task.is_per_item()))
        .collect();
    assert_eq!(tasks, [("Fulfil > Each line > Reserve", 24, 72, true), ("Load", 4, 4, false)]);
    let findings: Vec<_> = machine.findings().iter().map(|finding| (finding.id(), finding.place())).collect();
    let retrier = "/States/Fulfil/Retry/0";
    assert_eq!(
        findings,
        [
            ("states-all", retrier),
            ("no-jitter", retrier),
            ("no-max-delay", retrier),
            ("no-catch", "/States/Load")
        ]
    );
}

#[test]
fn a_retrier_that_no_error_reaches_does_not_count() {
    let retry = json!([{ "ErrorEquals": ["A"], "MaxAttempts": 0 }, { "ErrorEquals": ["A"] }, { "ErrorEquals": ["A", "B"] }]);
    assert_eq!(StateMachine::parse(&one_task(retry)).unwrap().tasks()[0].runs(), 4);
}

#[test]
fn a_catch_that_leads_back_is_a_cycle() {
    let machine = StateMachine::parse(&ORDERS.replace(r#""Next": "Failed""#, r#""Next": "Fulfil""#)).unwrap();
    assert_eq!(machine.tasks().iter().map(|task| task.is_in_cycle()).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_malformed_definition_is_refused_with_its_place() {
    let reserve = "/States/Fulfil/Branches/0/States/Each line/ItemProcessor/States/Reserve";
    for (from, to, place) in [
        (r#""MaxAttempts": 6"#, r#""MaxAttempts": -1"#, format!("{reserve}/Retry/0/MaxAttempts")),
        (r#"["States.Timeout"]"#, "[]", format!("{reserve}/Retry/1/ErrorEquals")),
        (r#""Next": "Failed""#, r#""Next": "Nowhere""#, "/States/Fulfil/Catch/0/Next".to_owned()),
        (r#""Type": "Fail""#, r#""Type": "Fial""#, "/States/Failed/Type".to_owned()),
        (r#""Load","#, r#""Load""#, "line 3 column 3".to_owned()),
        (r#""Failed": {"#, &format!(r#""{}": {{"#, "x".repeat(81)), "/States".to_owned()),
        (ORDERS, "[]", "/States".to_owned()),
        (ORDERS, &"[".repeat(1 << 20), "line 1 column 128".to_owned()),
        (ORDERS, &" ".repeat(3 << 20), "the definition".to_owned()),
    ] {
        assert_eq!(StateMachine::parse(&ORDERS.replacen(from, to, 1)).unwrap_err().place(), place);
    }
}

#[test]
fn any_damage_gives_a_result_or_a_place_at_a_value_that_exists() {
    fn damage(value: &mut Value, rng: &mut Xoshiro256PlusPlus) {
        let junk = [json!(null), json!(-1), json!(1e300), json!("Task"), json!([]), json!([[]]), json!({})];
        match value {
            _ if rng.random_bool(0.02) => *value = junk.choose(rng).unwrap().clone(),
            Value::Array(members) => members.iter_mut().for_each(|member| damage(member, rng)),
            Value::Object(fields) => fields.values_mut().for_each(|field| damage(field, rng)),
            _ => {}
        }
    }
    let (mut rng, mut refused) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
    for _ in 0..2_000 {
        let mut definition: Value = ORDERS.parse().unwrap();
        damage(&mut definition, &mut rng);
        match StateMachine::parse(&definition.to_string()) {
            Ok(machine) => assert!(machine.tasks().iter().all(|task| (1..=33).contains(&task.runs()))),
            Err(error) => {
                assert!(definition.pointer(error.place().rsplit_once('/').unwrap().0).is_some(), "{error}");
                refused += 1;
            }
        }
    }
    assert!((200..1_800).contains(&refused));
}

/// Plain HTTP, which spares the tests another SDK crate.
async fn call(operation: &str, body: Value) -> Value {
    let (mut socket, body) =
        (tokio::net::TcpStream::connect(&LOCALSTACK["http://".len()..]).await.unwrap(), body.to_string());
    let request = format!(
        "POST / HTTP/1.0\r\nHost: 127.0.0.1:4566\r\nContent-Type: application/x-amz-json-1.0\r\n\
         Authorization: AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/states/aws4_request, SignedHeaders=host, Signature=0\r\n\
         X-Amz-Target: AWSStepFunctions.{operation}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await.unwrap();
    assert!(reply.split(' ').nth(1) == Some("200"), "{reply}");
    reply.split_once("\r\n\r\n").unwrap().1.parse().unwrap()
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn a_generated_retry_field_makes_the_predicted_attempts() {
    let policy = Policy::builder().max_attempts(3).max_delay(secs(1)).build().unwrap();
    let field = RetryField::new(&policy, &["DynamoDb.ResourceNotFoundException"]).unwrap();
    let definition = one_task(field.json().parse().unwrap());
    let role = "arn:aws:iam::000000000000:role/test";
    let machine = call(
        "CreateStateMachine",
        json!({ "name": unique("machine"), "definition": definition, "roleArn": role }),
    )
    .await;
    let execution = call("StartExecution", json!({ "stateMachineArn": machine["stateMachineArn"] })).await;
    let execution = json!({ "executionArn": execution["executionArn"] });
    while call("DescribeExecution", execution.clone()).await["status"] == "RUNNING" {
        tokio::time::sleep(ms(100)).await;
    }
    let history = call("GetExecutionHistory", execution).await;
    let failures =
        history["events"].as_array().unwrap().iter().filter(|event| event["type"] == "TaskFailed").count();
    assert_eq!((failures, StateMachine::parse(&definition).unwrap().tasks()[0].runs()), (3, 3), "{history}");
}

#[test]
fn only_integrations_that_run_code_multiply_by_the_sdks_attempts() {
    for (call, requests) in [
        ("emr-serverless:startJobRun.sync", 3),
        ("aws-sdk:emrserverless:startJobRun", 3),
        ("aws-sdk:emr:addJobFlowSteps", 3),
        ("aws-sdk:glue:getTable", 1),
        ("dynamodb:putItem", 1),
    ] {
        let task = serde_json::json!({ "Type": "Task", "Resource": format!("arn:aws:states:::{call}"), "End": true });
        let definition = serde_json::json!({ "StartAt": "A", "States": { "A": task } });
        assert_eq!(
            StateMachine::parse(&definition.to_string()).unwrap().tasks()[0].requests(3),
            requests,
            "{call}"
        );
    }
}

fn machine_of(state: Value) -> StateMachine {
    StateMachine::parse(&json!({ "StartAt": "S", "States": { "S": state } }).to_string()).unwrap()
}

fn finds(machine: &StateMachine, id: &str) -> bool {
    machine.findings().iter().any(|finding| finding.id() == id)
}

#[test]
fn task_failed_is_a_catch_all_that_shadows_all_later_retriers_but_one_for_time_outs() {
    for (later, runs) in [("Lambda.ServiceException", 4), ("States.Timeout", 9), ("States.ALL", 9)] {
        let retry =
            json!([{ "ErrorEquals": ["States.TaskFailed"] }, { "ErrorEquals": [later], "MaxAttempts": 5 }]);
        let machine = StateMachine::parse(&one_task(retry)).unwrap();
        assert_eq!((machine.tasks()[0].runs(), machine.findings()[0].id()), (runs, "states-all"), "{later}");
    }
}

#[test]
fn only_a_catcher_of_a_retried_error_or_a_tolerant_map_counts_as_a_catch() {
    let task = |catch: Value| json!({ "Type": "Task", "Resource": "r", "End": true, "Retry": [{ "ErrorEquals": ["Busy"] }], "Catch": catch });
    for (caught, is_flagged) in
        [("Other", true), ("States.Timeout", true), ("Busy", false), ("States.TaskFailed", false)]
    {
        let machine = machine_of(task(json!([{ "ErrorEquals": [caught], "Next": "S" }])));
        assert_eq!(finds(&machine, "no-catch"), is_flagged, "{caught}");
    }
    for (tolerated, is_flagged) in [(0, true), (5, false)] {
        let inside = json!({ "StartAt": "T", "States": { "T": task(json!([])) } });
        let map = json!({ "Type": "Map", "End": true, "ToleratedFailurePercentage": tolerated, "ItemProcessor": inside });
        assert_eq!(finds(&machine_of(map), "no-catch"), is_flagged);
    }
}

#[test]
fn the_retries_of_batch_and_of_an_asynchronous_invocation_count_also_in_a_stack() {
    for (resource, input, requests) in [
        ("batch:submitJob.sync", json!({ "RetryStrategy": { "Attempts": 5 } }), 4 * 5 * 3),
        ("lambda:invoke", json!({ "InvocationType": "Event" }), 4 * 3 * 3),
        ("lambda:invoke", json!({}), 4 * 3),
    ] {
        for field in ["Parameters", "Arguments"] {
            let machine =
                machine_of(json!({ "Type": "Task", "Resource": format!("arn:aws:states:::{resource}"),
                field: input, "End": true, "Retry": [{ "ErrorEquals": ["E"] }] }));
            let task = &machine.tasks()[0];
            let stack =
                relent_layers::Stack::new(task.layers().into_iter().chain([relent_layers::Layer::sdk(3)]));
            assert_eq!((task.requests(3), stack.requests()), (requests, requests));
        }
    }
}
