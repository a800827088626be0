use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use relent_layers::{Layer, Limits, Stack};

use crate::support::*;

fn ids(stack: &Stack, limits: &Limits) -> Vec<&'static str> {
    stack.check(limits).iter().map(|excess| excess.id()).collect()
}

#[test]
fn layers_multiply_as_their_services_count_except_the_sdk_under_relent() {
    let requests = |layers: &[Layer]| Stack::new(layers.to_vec()).requests();
    assert_eq!(requests(&[Layer::step_functions().retries(2), Layer::lambda_async(), Layer::sdk(3)]), 27);
    assert_eq!(requests(&[Layer::glue_job().retries(1), Layer::spark_tasks(50), Layer::sdk(3)]), 1_200);
    assert_eq!(requests(&[Layer::emr_application(), Layer::own_loop(5), Layer::sdk(5)]), 50);
    assert_eq!(requests(&[Layer::relent(&attempts(5)), Layer::sdk(5)]), 5);
    assert_eq!(requests(&vec![Layer::own_loop(u32::MAX); 9]), u64::MAX);
}

#[test]
fn time_adds_waits_and_is_capped_by_each_time_out() {
    let sdk = || Layer::sdk(3).timeout(secs(2));
    assert_eq!(Stack::new([Layer::sdk(3)]).duration(), None);
    assert_eq!(Stack::new([sdk()]).duration(), Some(secs(6 + 1 + 2)));
    assert_eq!(Stack::new([Layer::lambda_async(), sdk()]).duration(), Some(secs(3 * 3 + 60 + 120)));
    assert_eq!(
        Stack::new([Layer::step_functions(), Layer::lambda().timeout(secs(60)), sdk()]).duration(),
        Some(secs(4 * 9 + 7))
    );
}

#[test]
fn each_limit_is_checked_and_a_standby_regions_quota_too() {
    let stack = Stack::new([
        Layer::api_gateway().rate_limit(100),
        Layer::lambda().timeout(secs(9)),
        Layer::sdk(3).timeout(secs(2)),
    ]);
    assert!(
        ids(&stack, &Limits::new().requests(3).deadline(secs(9)).load(5_000.0, &[("primary", 300.0)]))
            .is_empty()
    );
    assert_eq!(ids(&stack, &Limits::new().requests(2).deadline(secs(8))), ["requests", "deadline"]);
    let excess = stack.check(&Limits::new().load(50.0, &[("primary", 200.0), ("standby", 100.0)]));
    assert!(
        excess.len() == 1 && excess[0].to_string().contains("150 requests a second, and standby allows 100")
    );
    assert_eq!(ids(&stack, &Limits::new().load(f64::NAN, &[("odd", 1e9)])), ["quota"]);
    assert_eq!(
        ids(&Stack::new([Layer::lambda(), Layer::sdk(3).timeout(secs(2))]), &Limits::new()),
        ["cut-off"]
    );
}

#[test]
fn a_proposal_speaks_each_services_terms() {
    let stack = Stack::new([Layer::step_functions(), Layer::lambda().timeout(secs(900)), Layer::sdk(3)]);
    let expected = "Step Functions: MaxAttempts = 1, TimeoutSeconds = 29\nLambda: Timeout = 29\n\
        SDK: max_attempts = 3, operation_attempt_timeout (ms) = 8666\nworst case: 6 requests; time: 58.996s";
    assert_eq!(stack.propose(6, secs(60)).unwrap().to_string(), expected);
    assert!(stack.propose(6, ms(500)).unwrap_err().to_string().contains("Step Functions would have 500ms"));
    assert!(
        Stack::new([Layer::spark_tasks(50)])
            .propose(49, secs(9))
            .unwrap_err()
            .to_string()
            .contains("50 requests")
    );
}

#[test]
fn every_proposal_fits() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let layers = [
        Layer::api_gateway(),
        Layer::step_functions().retries(40),
        Layer::lambda(),
        Layer::lambda_async(),
        Layer::glue_job().retries(2),
        Layer::emr_application(),
        Layer::spark_tasks(3),
        Layer::own_loop(5),
        Layer::relent(&attempts(20)),
        Layer::sdk(4),
    ];
    let mut fitted = 0;
    for _ in 0..2_000 {
        let outer: Vec<_> =
            (0..rng.random_range(0..5)).map(|_| layers.choose(&mut rng).unwrap().clone()).collect();
        let stack = Stack::new(outer.into_iter().chain([Layer::sdk(3)]));
        let (requests, deadline) = (
            rng.random_range(1..200),
            *[ms(70), secs(5), secs(200), secs(9_000), Duration::MAX].choose(&mut rng).unwrap(),
        );
        let Ok(proposal) = stack.propose(requests, deadline) else { continue };
        assert_eq!(
            proposal.check(&Limits::new().requests(requests).deadline(deadline)),
            [],
            "{stack}\n{proposal}"
        );
        assert!(proposal.requests() <= stack.requests());
        fitted += 1;
    }
    assert!(fitted > 1_400, "{fitted}");
}

#[test]
fn an_event_source_mapping_is_endless_until_it_is_given_a_limit() {
    for mapping in [Layer::lambda_stream_mapping(), Layer::lambda_queue_mapping()] {
        let stack = |mapping: Layer| {
            Stack::new([mapping, Layer::lambda().timeout(secs(60)), Layer::sdk(3).timeout(secs(1))])
        };
        let endless = stack(mapping.clone());
        assert_eq!(
            (endless.requests(), endless.duration(), ids(&endless, &Limits::new())),
            (u64::MAX, None, vec!["endless"])
        );
        let limited = stack(mapping.retries(2));
        assert_eq!((limited.requests(), ids(&limited, &Limits::new())), (9, vec![]));
        assert!(ids(&endless.propose(12, secs(600)).unwrap(), &Limits::new().requests(12)).is_empty());
    }
}

#[test]
fn a_proposal_uses_what_it_was_allowed() {
    let stack = Stack::new([Layer::step_functions(), Layer::lambda(), Layer::own_loop(5), Layer::sdk(3)]);
    let proposal = stack.propose(12, secs(60)).unwrap();
    assert!(
        (9..=12).contains(&proposal.requests()) && proposal.duration().unwrap() <= secs(60),
        "{proposal}"
    );
    assert!(!proposal.to_string().contains("MaxAttempts = 0"), "{proposal}");
}
