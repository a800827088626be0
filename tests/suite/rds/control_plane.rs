use aws_config::retry::RetryConfig;
use aws_sdk_rds::Client;
use futures_util::TryStreamExt;
use relent::Cause;
use relent_rds::control_plane::{ApiErrorKind, ControlPlane, Progress, WaitError};
use relent_testkit::{Fault, Faults, Wire};
use tokio::time::Instant;

use crate::support::*;

const MOTO: &str = "http://127.0.0.1:4567";
const DESCRIBE: &str = "DescribeDBInstances";

fn scripted(faults: Faults) -> (Wire, Client) {
    let wire = Wire::scripted();
    wire.inject("*", faults);
    let client = Client::new(&wire.sdk_config());
    (wire, client)
}

fn status(status: &str) -> Fault {
    let instances = format!(
        "<DBInstances><DBInstance><DBInstanceStatus>{status}</DBInstanceStatus></DBInstance></DBInstances>"
    );
    Fault::reply(
        200,
        format!("<{DESCRIBE}Response><{DESCRIBE}Result>{instances}</{DESCRIBE}Result></{DESCRIBE}Response>"),
    )
}

/// With quick retries, as real time passes.
fn moto() -> (Wire, Client, ControlPlane) {
    let (wire, config) = real_server(MOTO);
    let retries = RetryConfig::standard().with_max_backoff(ms(5));
    let client = Client::new(&config.into_builder().retry_config(retries).build());
    let rds = ControlPlane::new(&client).policy(attempts(8));
    (wire, client, rds)
}

fn create(
    client: &Client,
    name: &str,
) -> aws_sdk_rds::operation::create_db_instance::builders::CreateDBInstanceFluentBuilder {
    let request = client.create_db_instance().db_instance_identifier(name).db_instance_class("db.t3.micro");
    request
        .engine("postgres")
        .allocated_storage(20)
        .master_username("test")
        .master_user_password("test-password")
}

#[tokio::test(start_paused = true)]
async fn each_kind_is_told_apart_and_retried_as_it_deserves() {
    for (fault, kind, requests, when_waiting_out_busy) in [
        (Fault::code("Throttling"), ApiErrorKind::Throttled, 7, 7),
        (Fault::code("ThrottlingException"), ApiErrorKind::Throttled, 7, 7),
        (Fault::ServerError, ApiErrorKind::Transient, 3, 3),
        (Fault::code("InvalidDBInstanceState"), ApiErrorKind::Busy, 1, 7),
        (Fault::code("InvalidDBClusterStateFault"), ApiErrorKind::Busy, 1, 7),
        (Fault::code("InsufficientDBInstanceCapacity"), ApiErrorKind::Capacity, 1, 7),
        (Fault::code("InstanceQuotaExceeded"), ApiErrorKind::Quota, 1, 1),
        (Fault::code("DBClusterQuotaExceededFault"), ApiErrorKind::Quota, 1, 1),
        (Fault::Error(404, "DBClusterNotFoundFault".into()), ApiErrorKind::NotFound, 1, 1),
        (Fault::code("DBInstanceAlreadyExists"), ApiErrorKind::AlreadyExists, 1, 1),
        (Fault::code("InvalidParameterValue"), ApiErrorKind::Permanent, 1, 1),
    ] {
        for (waits, requests) in [(false, requests), (true, when_waiting_out_busy)] {
            let (wire, client) = scripted(Faults::always(fault.clone()));
            let rds = ControlPlane::new(&client).policy(attempts(7)).wait_out_busy(waits);
            let error = rds
                .run(|counter| create(&client, "db").customize().interceptor(counter).send())
                .await
                .unwrap_err();
            assert_eq!(
                (error.kind(), wire.requests("*").len(), error.may_be_ours()),
                (Some(kind), requests, false),
                "{fault:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn throttles_that_outlast_the_policy_do_not_end_a_wait() {
    for throttles in [5, 50] {
        let (wire, client) = scripted(Faults::script(
            vec![Fault::Throttle; throttles].into_iter().chain(["creating", "available"].map(status)),
        ));
        let wait = async move {
            ControlPlane::new(&client).policy(attempts(4)).wait_for_instance("db", secs(3_600)).await
        };
        assert_eq!(tokio::spawn(wait).await.unwrap().unwrap().db_instance_status(), Some("available"));
        assert_eq!(wire.requests(DESCRIBE).len(), throttles + 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_at_a_terminal_status_or_its_limit_and_says_which() {
    let wait = async |faults| {
        ControlPlane::new(&scripted(faults).1).wait_for_instance("db", secs(100)).await.unwrap_err()
    };
    assert!(
        matches!(wait(Faults::always(status("failed"))).await, WaitError::Terminal(status) if status == "failed")
    );
    let began = Instant::now();
    let error = wait(Faults::script([status("creating")]).or(Faults::always(Fault::Throttle))).await;
    assert!(std::error::Error::source(&error).unwrap().to_string().contains("Throttl"), "{error:?}");
    assert!(
        matches!(error, WaitError::Interrupted { cause: Cause::Deadline, status: Some(status), .. } if status == "creating")
    );
    assert_eq!(began.elapsed(), secs(100));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn already_exists_after_a_lost_reply_may_be_ours() {
    let ((wire, client, rds), name) = (moto(), unique("db"));
    wire.inject("CreateDBInstance", Faults::script([Fault::Throttle, Fault::LoseReply]));
    for may_be_ours in [true, false] {
        let error = rds
            .run(|counter| create(&client, &name).customize().interceptor(counter).send())
            .await
            .unwrap_err();
        assert_eq!((error.kind(), error.may_be_ours()), (Some(ApiErrorKind::AlreadyExists), may_be_ours));
    }
    wire.inject(DESCRIBE, Faults::script(vec![Fault::Throttle; 5]));
    assert_eq!(rds.wait_for_instance(&name, secs(60)).await.unwrap().db_instance_identifier(), Some(&*name));

    let start = |counter| {
        client.start_db_instance().db_instance_identifier(&name).customize().interceptor(counter).send()
    };
    assert_eq!(rds.run(start).await.unwrap_err().kind(), Some(ApiErrorKind::Busy));
    let missing = rds.wait_for_instance("missing", secs(60)).await.unwrap_err();
    assert!(matches!(missing, WaitError::Api(error) if error.kind() == Some(ApiErrorKind::NotFound)));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_cluster_is_waited_for() {
    let ((wire, client, rds), name) = (moto(), unique("cluster"));
    let request = client.create_db_cluster().db_cluster_identifier(&name).engine("aurora-postgresql");
    request.master_username("test").master_user_password("test-password").send().await.unwrap();
    wire.inject("DescribeDBClusters", Faults::script(vec![Fault::Throttle; 5]));
    assert_eq!(rds.wait_for_cluster(&name, secs(60)).await.unwrap().status(), Some("available"));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_throttle_repeats_one_page_and_not_the_listing() {
    let (wire, client, rds) = moto();
    let names: Vec<_> = (0..45).map(|_| unique("listed")).collect();
    for name in &names {
        create(&client, name).send().await.unwrap();
    }
    wire.inject(DESCRIBE, Faults::script([vec![Fault::None], vec![Fault::Throttle; 5]].concat()));
    let ours =
        aws_sdk_rds::types::Filter::builder().name("db-instance-id").set_values(Some(names.clone())).build();
    let request = client.describe_db_instances().max_records(20).filters(ours);
    let listing = async move {
        let pages = rds.pages(
            |marker, counter| request.clone().set_marker(marker).customize().interceptor(counter).send(),
            |page| page.marker(),
        );
        pages.try_collect::<Vec<_>>().await
    };
    let pages = tokio::spawn(listing).await.unwrap().unwrap();
    let listed: Vec<_> = pages
        .iter()
        .flat_map(|page| page.db_instances())
        .filter_map(|db| db.db_instance_identifier())
        .collect();
    assert_eq!(listed, names);
    let from_the_start: Vec<_> =
        wire.requests(DESCRIBE).iter().map(|request| request.body()["Marker"].is_null()).collect();
    assert_eq!(from_the_start, [vec![true], vec![false; 7]].concat());
}

#[tokio::test(start_paused = true)]
async fn busy_or_gone_after_a_lost_reply_says_at_once_that_it_may_be_ours() {
    let gone = || Fault::Error(404, "DBInstanceNotFound".into());
    for (first, answer, deletes, may_be_ours) in [
        (Fault::LoseReply, Fault::code("InvalidDBInstanceState"), false, true),
        (Fault::LoseReply, Fault::code("InvalidDBInstanceState"), true, true),
        (Fault::LoseReply, gone(), true, true),
        (Fault::LoseReply, gone(), false, false),
        (Fault::Throttle, gone(), true, false),
    ] {
        let (wire, client) = scripted(Faults::script([first]).or(Faults::always(answer)));
        let rds = ControlPlane::new(&client).wait_out_busy(true);
        let said = if deletes {
            let delete = client.delete_db_instance().db_instance_identifier("db");
            rds.run(|counter| delete.clone().customize().interceptor(counter).send())
                .await
                .unwrap_err()
                .may_be_ours()
        } else {
            let start = client.start_db_instance().db_instance_identifier("db");
            rds.run(|counter| start.clone().customize().interceptor(counter).send())
                .await
                .unwrap_err()
                .may_be_ours()
        };
        assert_eq!((said, wire.requests("*").len()), (may_be_ours, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_status_that_needs_a_person_ends_a_wait() {
    for word in
        ["storage-full", "incompatible-network", "inaccessible-encryption-credentials-recoverable", "stopped"]
    {
        let rds = ControlPlane::new(&scripted(Faults::always(status(word))).1);
        let error = rds.wait_for_instance("db", secs(3_600)).await.unwrap_err();
        assert!(matches!(&error, WaitError::Terminal(status) if status == word), "{error:?}");
    }
    let starting = scripted(Faults::script(["stopped", "starting", "available"].map(status))).1;
    ControlPlane::new(&starting).wait_for_instance("db", secs(3_600)).await.unwrap();
    let never_deleted = ControlPlane::new(&scripted(Faults::always(status("available"))).1);
    assert!(matches!(
        never_deleted.wait_for_instance_deletion("db", secs(3_600)).await,
        Err(WaitError::Terminal(_))
    ));
}

#[tokio::test(start_paused = true)]
async fn any_condition_can_be_waited_for() {
    let (wire, client) = scripted(Faults::script([status("stopping"), Fault::Throttle, status("stopped")]));
    let poll = |counter| client.describe_db_instances().customize().interceptor(counter).send();
    let is_stopped = |reply: Option<
        aws_sdk_rds::operation::describe_db_instances::DescribeDbInstancesOutput,
    >| {
        match reply.unwrap().db_instances()[0].db_instance_status() {
            Some("stopped") => Progress::Done(7),
            other => Progress::Waiting(other.map(str::to_owned)),
        }
    };
    assert_eq!(ControlPlane::new(&client).wait_until(poll, is_stopped, secs(600)).await.unwrap(), 7);
    assert_eq!(wire.requests("*").len(), 3);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn snapshots_and_deletions_are_waited_for() {
    let ((wire, client, rds), name) = (moto(), unique("db"));
    create(&client, &name).send().await.unwrap();
    let cluster = client.create_db_cluster().db_cluster_identifier(&name).engine("aurora-postgresql");
    cluster.master_username("test").master_user_password("test-password").send().await.unwrap();
    client
        .create_db_snapshot()
        .db_instance_identifier(&name)
        .db_snapshot_identifier(&name)
        .send()
        .await
        .unwrap();
    let snapshot = client.create_db_cluster_snapshot().db_cluster_identifier(&name);
    snapshot.db_cluster_snapshot_identifier(&name).send().await.unwrap();
    wire.inject("DescribeDBSnapshots", Faults::script(vec![Fault::Throttle; 5]));
    assert_eq!(rds.wait_for_snapshot(&name, secs(60)).await.unwrap().status(), Some("available"));
    assert_eq!(rds.wait_for_cluster_snapshot(&name, secs(60)).await.unwrap().status(), Some("available"));

    assert!(matches!(
        rds.wait_for_instance_deletion(&name, ms(500)).await,
        Err(WaitError::Interrupted { .. })
    ));
    client.delete_db_instance().db_instance_identifier(&name).skip_final_snapshot(true).send().await.unwrap();
    client.delete_db_cluster().db_cluster_identifier(&name).skip_final_snapshot(true).send().await.unwrap();
    rds.wait_for_instance_deletion(&name, secs(60)).await.unwrap();
    rds.wait_for_cluster_deletion(&name, secs(60)).await.unwrap();
}
