//! On a scripted wire, as no emulator runs the Data API.

use aws_sdk_rdsdata::Client;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use relent::{AfterSdk, Cause, Deadline};
use relent_rds::data_api::{DataApi, DataApiError, DataApiErrorKind};
use relent_rds::sql::{SqlError, SqlErrorKind};
use relent_testkit::{Fault, Faults, Wire};
use serde_json::json;

use crate::support::*;

const OK: Fault = Fault::None;

/// The faults in turn, and success where there is none.
fn scripted(faults: Faults) -> (Wire, DataApi) {
    let (wire, mut requests) = (Wire::scripted(), 0);
    let success = Faults::from_fn(move |request| {
        requests += usize::from(request.operation() == "BeginTransaction");
        Fault::reply(200, json!({ "transactionId": requests.to_string() }))
    });
    wire.inject("*", faults.or(success));
    let api = DataApi::new(&Client::new(&wire.sdk_config()), "cluster", "secret")
        .database("db")
        .policy(attempts(20));
    (wire, api)
}

fn database_error(message: &str) -> Fault {
    Fault::reply(400, json!({ "__type": "DatabaseErrorException", "message": message }))
}

/// Each request's statement or initial, and its transaction.
fn sent(wire: &Wire) -> String {
    let short = |request: &relent_testkit::Request| {
        let what = request.body()["sql"].as_str().unwrap_or(&request.operation()[..1]);
        format!("{what}{}", request.body()["transactionId"].as_str().unwrap_or_default())
    };
    wire.requests("*").iter().map(short).collect::<Vec<_>>().join(" ")
}

async fn two_statements(api: DataApi) -> Result<(), SqlError<DataApiError>> {
    let run = async move {
        api.run(async |transaction| {
            transaction.execute(api.statement("x")).await?;
            transaction.execute(api.statement("y")).await?;
            Ok(())
        })
        .await
    };
    tokio::spawn(run).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_resuming_database_is_waited_for_within_the_deadline() {
    for (limit, succeeds) in [(30, true), (10, false)] {
        let resuming = |request: &relent_testkit::Request| {
            if request.sent_at() < secs(15) { Fault::code("DatabaseResumingException") } else { OK }
        };
        let (wire, api) = scripted(Faults::from_fn(resuming));
        let result = api.clone().deadline(Deadline::after(secs(limit))).execute(api.statement("x")).await;
        assert!(wire.requests("*").last().unwrap().sent_at() < secs(limit));
        assert_eq!(result.err().map(|error| error.cause()), (!succeeds).then_some(Cause::Deadline));
    }
}

#[tokio::test(start_paused = true)]
async fn the_sdk_does_not_resend_a_statement_that_may_have_run_unless_it_is_idempotent() {
    for fault in [Fault::ServerError, Fault::LoseReply, database_error("gone; SQLState: 08006")] {
        let (wire, api) = scripted(Faults::script([Fault::Throttle, fault.clone(), fault]));
        assert!(matches!(api.execute(api.statement("x")).await, Err(SqlError::CommitUnknown(_))));
        assert_eq!(sent(&wire), "x x");
        api.clone().idempotent(true).execute(api.statement("y")).await.unwrap();
        assert_eq!(sent(&wire), "x x y y");
    }
    let (wire, api) = scripted(Faults::always(Fault::code("StatementTimeoutException")));
    assert!(matches!(
        api.clone().idempotent(true).execute(api.statement("x")).await,
        Err(SqlError::CommitUnknown(_))
    ));
    assert_eq!(sent(&wire), "x");
}

#[tokio::test(start_paused = true)]
async fn a_throttle_repeats_one_call_and_a_conflict_or_a_doubt_the_whole_transaction() {
    let conflict = || database_error("could not serialize access; SQLState: 40001");
    let replayed = "B x1 y1 R1 B x2 y2 C2";
    for (script, expected) in [
        ([vec![OK; 2], vec![Fault::Throttle; 4]].concat(), "B x1 y1 y1 y1 y1 y1 C1"),
        (vec![OK, OK, OK, Fault::Throttle], "B x1 y1 C1 C1"),
        (vec![OK, OK, conflict()], replayed),
        (vec![OK, OK, Fault::ServerError], replayed),
        (vec![OK, OK, Fault::code("TransactionNotFoundException")], replayed),
        (vec![OK, OK, OK, conflict()], "B x1 y1 C1 R1 B x2 y2 C2"),
        (vec![Fault::reply(200, "{}")], "B B x1 y1 C1"),
    ] {
        let (wire, api) = scripted(Faults::script(script));
        two_statements(api).await.unwrap();
        assert_eq!(sent(&wire), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn resends_and_replays_share_one_limit() {
    let script = [OK, Fault::Throttle, Fault::Throttle, database_error("; SQLState: 40001"), OK, OK];
    let faults = Faults::from_fn({
        let mut script = script.into_iter();
        move |request| {
            script.next().unwrap_or(if request.operation() == "ExecuteStatement" {
                Fault::Throttle
            } else {
                OK
            })
        }
    });
    let (wire, api) = scripted(faults);
    let error = two_statements(api.policy(attempts(5))).await.unwrap_err();
    assert_eq!((sent(&wire).as_str(), error.attempts()), ("B x1 x1 x1 R1 B x2 x2 R2", 5));

    let (wire, api) = scripted(Faults::script([OK, Fault::Throttle, Fault::Throttle, Fault::Throttle]));
    let error =
        two_statements(api.policy(attempts(9).to_builder().after_sdk(AfterSdk::Stop).build().unwrap()))
            .await
            .unwrap_err();
    assert_eq!((sent(&wire).as_str(), error.cause()), ("B x1 x1 x1 R1", Cause::SdkGaveUp));
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_commit_is_unknown_and_not_replayed() {
    for fault in [Fault::LoseReply, Fault::Hang, database_error("could not fsync; SQLState: 58030")] {
        let (wire, api) = scripted(Faults::script([OK, OK, OK, fault]));
        assert!(matches!(
            two_statements(api.deadline(Deadline::after(secs(9)))).await,
            Err(SqlError::CommitUnknown(_))
        ));
        assert!(!sent(&wire).contains('2') && sent(&wire).matches('C').count() == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_swallowed_error_is_never_committed_and_nothing_follows_it() {
    let (wire, api) = scripted(Faults::script([OK, database_error("duplicate key; SQLState: 23505")]));
    let work = api.run(async |transaction| {
        let _ = transaction.execute(api.statement("x")).await;
        let _ = transaction.execute(api.statement("y")).await;
        Ok(())
    });
    let Err(SqlError::NotCommitted(error)) = work.await else { panic!("it was committed") };
    assert_eq!((sent(&wire).as_str(), error.last_error().unwrap().sqlstate()), ("B x1 R1", Some("23505")));
}

#[tokio::test(start_paused = true)]
async fn the_callers_error_and_a_deadline_both_roll_back() {
    let (wire, api) = scripted(Faults::none());
    let error = api.error_type().run(async |_| Err::<(), _>(anyhow::anyhow!("mine"))).await.unwrap_err();
    assert_eq!((sent(&wire), error.into_last_error().unwrap().to_string()), ("B R1".into(), "mine".into()));

    let (wire, api) = scripted(Faults::script([OK, Fault::Hang]));
    assert!(matches!(
        two_statements(api.deadline(Deadline::after(secs(9)))).await,
        Err(SqlError::NotCommitted(_))
    ));
    tokio::time::sleep(secs(1)).await;
    assert_eq!(sent(&wire), "B x1 R1");
}

#[tokio::test(start_paused = true)]
async fn only_the_end_of_a_message_is_the_databases_word() {
    for (message, kind) in [
        ("Key (a)=(secret; SQLState: 40001) exists; SQLState: 23505", SqlErrorKind::Permanent),
        (
            "Duplicate 'secret; Error code: 1213; SQLState: 40001'; Error code: 1062; SQLState: 23000",
            SqlErrorKind::Permanent,
        ),
        ("secret; SQLState: 40001 and more", SqlErrorKind::Permanent),
        ("Lock wait timeout exceeded; Error code: 1205; SQLState: HY000\n", SqlErrorKind::Conflict),
        ("cannot execute INSERT; SQLState: 25006", SqlErrorKind::ReadOnly),
    ] {
        let (_, api) = scripted(Faults::always(database_error(message)));
        let error = api.execute(api.statement("x")).await.unwrap_err();
        assert!(!format!("{error} {error:?}").contains("secret"));
        assert_eq!(error.into_last_error().unwrap().kind(), DataApiErrorKind::Sql(kind), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_quoted_data_changes_what_the_database_said() {
    let mut rng = rand::rngs::Xoshiro256PlusPlus::seed_from_u64(1);
    let pieces = ["; SQLState: ", "; Error code: ", "40001", "1213", "25006", "é", "\n", " "];
    for _ in 0..300 {
        let data: String = (0..rng.random_range(0..7)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
        for ending in ["' exists; SQLState: 23505", "'; Error code: 1062; SQLState: 23000"] {
            let (wire, api) = scripted(Faults::always(database_error(&format!("'{data}{ending}"))));
            let error = api.execute(api.statement("x")).await.unwrap_err();
            assert!(
                sent(&wire) == "x" && ending.ends_with(error.last_error().unwrap().sqlstate().unwrap()),
                "{data}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_statement_that_the_database_refused_is_not_committed() {
    for (message, is_unknown) in [
        ("Check constraint 'positive' is violated.; Error code: 3819; SQLState: HY000", false),
        ("Query execution was interrupted; Error code: 1317; SQLState: 70100", false),
        ("canceling statement due to user request; SQLState: 57014", false),
        ("Got error 1 from storage engine; Error code: 1030; SQLState: HY000", true),
        ("could not fsync; SQLState: 58030", true),
    ] {
        let (wire, api) = scripted(Faults::always(database_error(message)));
        let error = api.execute(api.statement("x")).await.unwrap_err();
        assert_eq!(
            (matches!(error, SqlError::CommitUnknown(_)), &*sent(&wire)),
            (is_unknown, "x"),
            "{message}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_the_caller_marks_replays_the_transaction() {
    let (wire, api) = scripted(Faults::script([OK, database_error("duplicate; SQLState: 23505")]));
    two_statements(api.replay_if(|error| error.sqlstate() == Some("23505"))).await.unwrap();
    assert_eq!(sent(&wire), "B x1 R1 B x2 y2 C2");
}
