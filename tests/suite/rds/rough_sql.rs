//! The runner's rarer endings. `sql.rs` expands these for each database, beside its helpers.

macro_rules! on_a_rough_database {
    () => {
        fn attempts_of<T: std::fmt::Debug, E: std::fmt::Debug>(outcome: Result<T, SqlError<E>>) -> u32 {
            match outcome {
                Err(SqlError::NotCommitted(error)) => error.attempts(),
                other => panic!("{other:?}"),
            }
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn a_silent_server_is_noticed_and_a_slow_transaction_is_left_alone() {
            let (name, runs) = (database(PORT).await, AtomicUsize::new(0));
            let (silence, watch) = tokio::sync::watch::channel(false);
            let through = pool(crate::rds::servers::silencing_proxy(PORT, watch).await, &name);
            let runner = Runner::new(&through).liveness_interval(secs(1));
            let interrupted = runner.run(async |transaction| {
                if runs.fetch_add(1, SeqCst) == 0 {
                    silence.send_replace(true);
                    let silence = silence.clone();
                    tokio::spawn(async move {
                        sleep(ms(2_500)).await;
                        silence.send_replace(false);
                    });
                }
                transaction.execute(INCREMENT).await
            });
            let slow = Runner::new(&pool(PORT, &name)).liveness_interval(secs(1)).policy(attempts(1));
            let slow = slow.run(async |transaction| {
                sleep(ms(3_500)).await;
                transaction.execute(INCREMENT).await
            });
            tokio::time::timeout(secs(60), async { tokio::try_join!(interrupted, slow) }).await.unwrap().unwrap();
            assert_eq!((balances(&pool(PORT, &name)).await[0], runs.load(SeqCst)), (2, 2));
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn abandoned_statements_are_no_more_than_the_pool_has_connections() {
            let name = database(PORT).await;
            let accounts = pool(PORT, &name);
            let mut holder = accounts.begin().await.unwrap();
            holder.execute(INCREMENT).await.unwrap();
            let two = PoolOptions::<Db>::new().max_connections(2).connect(&format!("{URL}:{PORT}/{name}")).await.unwrap();
            let runner = Runner::new(&two).policy(attempts(10).to_builder().attempt_timeout(ms(300)).build().unwrap());
            assert_eq!(attempts_of(increment(&runner).await), 10);
            let waiting: i64 = sqlx::query_scalar(SESSIONS_IN_UPDATE).fetch_one(&accounts).await.unwrap();
            assert!((1..=2).contains(&waiting), "{waiting}");
            holder.commit().await.unwrap();
            increment(&Runner::new(&two)).await.unwrap();
            assert_eq!(balances(&accounts).await[0], 2);
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn a_statement_that_an_operator_cancels_is_not_replayed() {
            let accounts = fresh().await;
            let runner = Runner::new(&accounts).policy(attempts(2));
            let operator = async {
                loop {
                    for order in sqlx::query_scalar::<_, String>(CANCEL_SLEEPER).fetch_all(&accounts).await.unwrap() {
                        let _ = accounts.execute(AssertSqlSafe(order)).await;
                    }
                    sleep(ms(50)).await;
                }
            };
            tokio::select! {
                outcome = runner.run(async |transaction| transaction.execute(SLEEP).await) => assert_eq!(attempts_of(outcome), 1),
                () = operator => {}
            }
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn a_write_in_a_read_only_transaction_is_final_and_leaves_the_pool_alone() {
            let accounts = fresh().await;
            for mut idle in futures_util::future::try_join_all((0..4).map(|_| accounts.acquire())).await.unwrap() {
                idle.return_to_pool().await;
            }
            for read_only in if KIND == "postgres" { vec![true, false] } else { vec![true] } {
                let runner = Runner::new(&accounts).read_only(read_only);
                let write = runner.run(async |transaction| {
                    transaction.execute(BEGIN_READ_ONLY).await?;
                    transaction.execute(INCREMENT).await
                });
                assert_eq!((attempts_of(write.await), accounts.size() >= 4), (1, true));
            }
            increment(&Runner::new(&accounts)).await.unwrap();
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn what_the_caller_marks_is_replayed() {
            use relent_rds::sql::Replay;
            let accounts = fresh().await;
            let runner = Runner::new(&accounts).policy(attempts(3));
            let duplicate = async |transaction: &mut Transaction<'_, Db>| {
                transaction.execute(INCREMENT).await?;
                transaction.execute("INSERT INTO accounts VALUES (1, 0)").await
            };
            assert_eq!(attempts_of(runner.clone().replay_sqlstate(DUPLICATE).run(duplicate).await), 3);
            assert_eq!(attempts_of(runner.clone().replay_sqlstate("22000").run(duplicate).await), 1);
            let marking = runner.clone().replay_if(|error| matches!(error, sqlx::Error::RowNotFound));
            assert_eq!(attempts_of(marking.run(async |_| Err::<(), _>(sqlx::Error::RowNotFound)).await), 3);
            let stale = runner.run_anyhow(async |_| Err::<(), _>(anyhow::anyhow!("stale").context(Replay).context("saving")));
            assert_eq!(attempts_of(stale.await), 3);
            assert_eq!(attempts_of(runner.run_anyhow(async |_| Err::<(), _>(anyhow::anyhow!("mine"))).await), 1);
            assert_eq!(balances(&accounts).await[0], 0);
        }

        #[derive(Debug, thiserror::Error)]
        enum Mine {
            #[error(transparent)]
            Transparent(sqlx::Error),
            #[error("the database failed")]
            WithSource(#[source] sqlx::Error),
        }

        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs a database"]
        async fn conflicts_are_replayed_inside_nested_transactions_and_under_anyhow() {
            let (accounts, runs) = (fresh().await, AtomicUsize::new(0));
            let policy = Policy::builder().initial_delay(ms(2)).max_delay(ms(200)).max_attempts(100).build().unwrap();
            let runner = Runner::new(&accounts).isolation(Isolation::Serializable).policy(policy);
            let wrappers: [fn(sqlx::Error) -> anyhow::Error; 3] = [
                |error| anyhow::Error::new(error).context("moving money"),
                |error| Mine::Transparent(error).into(),
                |error| anyhow::Error::new(Mine::WithSource(error)).context("moving money"),
            ];
            let task = async |task: i32| {
                for id in task * 60..(task + 1) * 60 {
                    let ((from, to, amount), wrap) = (transfer(id), wrappers[id as usize % 3]);
                    let moved = runner.run_anyhow(async |transaction| {
                        runs.fetch_add(1, SeqCst);
                        add(transaction, from, -amount).await.map_err(wrap)?;
                        transaction.transaction(|inner| Box::pin(add(inner, to, amount))).await.map_err(wrap)
                    });
                    moved.await.unwrap();
                }
            };
            futures_util::future::join_all((0..8).map(task)).await;
            let mut expected = vec![0; 10];
            for (from, to, amount) in (0..480).map(transfer) {
                expected[from as usize] -= amount;
                expected[to as usize] += amount;
            }
            assert_eq!((balances(&accounts).await, runs.load(SeqCst) > 480), (expected, true));
        }
    };
}

macro_rules! with_implicit_commits {
    () => {
        #[tokio::test]
        #[ignore = "needs a database"]
        async fn a_statement_that_commits_by_itself_is_unknown_and_never_replayed() {
            let accounts = fresh().await;
            accounts.execute("CREATE PROCEDURE commits() COMMIT").await.unwrap();
            let (runner, mut stored) = (Runner::new(&accounts), 0);
            for statement in ["CALL commits()", "ANALYZE TABLE transfers", "TRUNCATE transfers", "COMMIT"] {
                for ending in ["succeeds", "fails", "is nested"] {
                    let outcome = runner.run(async |transaction| {
                        transaction.execute(INCREMENT).await?;
                        match ending {
                            "is nested" => transaction.transaction(|inner| inner.execute(statement)).await?,
                            _ => transaction.execute(statement).await?,
                        };
                        transaction.execute(if ending == "fails" { "SELEKT" } else { "SELECT 1" }).await
                    });
                    let outcome = outcome.await;
                    assert!(
                        matches!(&outcome, Err(SqlError::CommitUnknown(error)) if error.attempts() == 1),
                        "{statement} {ending}: {outcome:?}"
                    );
                    stored += 1;
                    assert_eq!(balances(&accounts).await[0], stored);
                }
            }
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn a_proxys_refusal_and_a_changed_table_are_replayed() {
            let runner = Runner::new(&fresh().await).policy(attempts(3));
            for (number, expected) in [(9501, 3), (1412, 3), (9502, 1)] {
                let signal = || AssertSqlSafe(format!("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {number}"));
                assert_eq!(attempts_of(runner.run(async |transaction| transaction.execute(signal()).await).await), expected);
            }
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn autocommit_is_left_as_it_was() {
            let url = format!("{URL}:{PORT}/{}", database(PORT).await);
            for was in [0, 1] {
                let single = PoolOptions::<Db>::new().max_connections(1).connect(&url).await.unwrap();
                single.execute(AssertSqlSafe(format!("SET autocommit = {was}"))).await.unwrap();
                increment(&Runner::new(&single)).await.unwrap();
                let is: i64 = sqlx::query_scalar("SELECT CAST(@@autocommit AS SIGNED)").fetch_one(&single).await.unwrap();
                assert_eq!(is, was);
            }
        }
    };
}
