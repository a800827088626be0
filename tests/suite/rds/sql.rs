//! The runner, on real PostgreSQL, MySQL and MariaDB.

use relent_rds::sql::{SqlErrorKind, classify};

#[test]
fn the_classifier_needs_only_sqlstate_and_vendor_number() {
    for (state, vendor, kind) in [
        ("40001", None, SqlErrorKind::Conflict),
        ("HY000", Some(1205), SqlErrorKind::Conflict),
        ("25006", None, SqlErrorKind::ReadOnly),
        ("HY000", Some(1290), SqlErrorKind::ReadOnly),
        ("25006", Some(1792), SqlErrorKind::ReadOnly),
        ("HY000", Some(1836), SqlErrorKind::ReadOnly),
        ("HY000", Some(9501), SqlErrorKind::TooManyConnections),
        ("HY000", Some(1412), SqlErrorKind::Conflict),
        ("70100", Some(1317), SqlErrorKind::Permanent),
        ("08004", Some(1040), SqlErrorKind::TooManyConnections),
        ("42000", Some(1226), SqlErrorKind::TooManyConnections),
        ("08006", None, SqlErrorKind::Disconnected),
        ("08S01", Some(1153), SqlErrorKind::Permanent),
        ("40002", None, SqlErrorKind::Permanent),
        ("28P01", None, SqlErrorKind::Permanent),
        ("é", None, SqlErrorKind::Permanent),
    ] {
        assert_eq!(classify(Some(state), vendor), kind, "{state} {vendor:?}");
    }
}

/// The same tests for each database, which brings its own constants.
macro_rules! on_a_real_database {
    () => {
        use std::collections::HashSet;
        use std::sync::Arc;
        use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

        use rand::{RngExt, SeedableRng};
        use relent::{Cause, Deadline, Policy};
        use relent_rds::sql::{Isolation, Runner, SqlError, SqlErrorKind, classify_sqlx};
        use sqlx::pool::PoolOptions;
        use sqlx::{AssertSqlSafe, Connection, Executor, Pool, Transaction};
        use tokio::time::sleep;

        use crate::rds::servers::{Server, proxy};
        use crate::support::*;

        type Link = <Db as sqlx::Database>::Connection;

        const INCREMENT: &str = "UPDATE accounts SET n = n + 1 WHERE id = 0";

        /// A new database with accounts 0 to 9, all empty. Returns its name.
        async fn database(port: u16) -> String {
            let name = unique("db").replace('-', "_");
            let admin = Pool::<Db>::connect(&format!("{URL}:{port}")).await.unwrap();
            admin.execute(AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.unwrap();
            let rows = (0..10).map(|id| format!("({id}, 0)")).collect::<Vec<_>>().join(",");
            let tables = "CREATE TABLE accounts (id int PRIMARY KEY, n int); CREATE TABLE transfers (id int)";
            pool(port, &name).execute(AssertSqlSafe(format!("{tables}; INSERT INTO accounts VALUES {rows}"))).await.unwrap();
            name
        }

        fn pool(port: u16, database: &str) -> Pool<Db> {
            PoolOptions::new().max_connections(16).connect_lazy(&format!("{URL}:{port}/{database}")).unwrap()
        }

        async fn fresh() -> Pool<Db> {
            pool(PORT, &database(PORT).await)
        }

        async fn balances(pool: &Pool<Db>) -> Vec<i32> {
            sqlx::query_scalar("SELECT n FROM accounts ORDER BY id").fetch_all(pool).await.unwrap()
        }

        async fn increment(runner: &Runner<Db>) -> Result<(), SqlError<sqlx::Error>> {
            runner.run(async |transaction| transaction.execute(INCREMENT).await.map(drop)).await
        }

        /// Read and then written, so that only isolation keeps an update from being lost.
        async fn add(transaction: &mut Transaction<'_, Db>, id: i32, amount: i32) -> sqlx::Result<()> {
            let read = sqlx::query_scalar(AssertSqlSafe(format!("SELECT n FROM accounts WHERE id = {id}"))).persistent(false);
            let n: i32 = read.fetch_one(&mut **transaction).await?;
            transaction.execute(AssertSqlSafe(format!("UPDATE accounts SET n = {} WHERE id = {id}", n + amount))).await.map(drop)
        }

        fn transfer(id: i32) -> (i32, i32, i32) {
            let mut rng = rand::rngs::Xoshiro256PlusPlus::seed_from_u64(id as u64);
            let from = rng.random_range(0..10);
            (from, (from + rng.random_range(1..10)) % 10, rng.random_range(1..100))
        }

        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs a database"]
        async fn contended_transfers_on_dying_connections_are_applied_once_and_reported_truthfully() {
            let name = database(PORT).await;
            let (accounts, met) = (pool(PORT, &name), Seen::new());
            let mut killer = Link::connect(&format!("{URL}:{PORT}/{name}")).await.unwrap();
            let killer = tokio::spawn(async move {
                loop {
                    sleep(ms(25)).await;
                    for victim in sqlx::query_scalar::<_, String>(KILL_ONE).fetch_all(&mut killer).await.unwrap() {
                        let _ = killer.execute(AssertSqlSafe(victim)).await;
                    }
                }
            });
            let policy = Policy::builder().initial_delay(ms(2)).max_delay(ms(200)).max_attempts(40).build().unwrap();
            let runner = Runner::new(&accounts).isolation(Isolation::Serializable).policy(policy);
            let task = |task: i32| {
                let (runner, met) = (runner.clone(), met.clone());
                tokio::spawn(async move {
                    let mut outcomes = Vec::new();
                    for id in task * 125..(task + 1) * 125 {
                        let (from, to, amount) = transfer(id);
                        let outcome = runner.run(async |transaction| {
                            let mut result = add(transaction, from, -amount).await;
                            if result.is_ok() {
                                result = add(transaction, to, amount).await;
                            }
                            result.inspect_err(|error| met.push((classify_sqlx(error), error.to_string().to_lowercase())))?;
                            transaction.execute(AssertSqlSafe(format!("INSERT INTO transfers VALUES ({id})"))).await?;
                            Ok(())
                        });
                        outcomes.push((id, outcome.await));
                    }
                    outcomes
                })
            };
            let outcomes = futures_util::future::try_join_all((0..16).map(task)).await.unwrap();
            killer.abort();
            assert!(killer.await.unwrap_err().is_cancelled());

            let reader = pool(PORT, &name);
            let applied: Vec<i32> = sqlx::query_scalar("SELECT id FROM transfers").fetch_all(&reader).await.unwrap();
            let distinct: HashSet<i32> = applied.iter().copied().collect();
            assert_eq!(applied.len(), distinct.len());
            let mut expected = vec![0; 10];
            for (from, to, amount) in applied.iter().copied().map(transfer) {
                expected[from as usize] -= amount;
                expected[to as usize] += amount;
            }
            assert_eq!(balances(&reader).await, expected);
            let mut unknown = 0;
            for (id, outcome) in outcomes.into_iter().flatten() {
                match outcome {
                    Ok(()) => assert!(distinct.contains(&id)),
                    Err(SqlError::CommitUnknown(_)) => unknown += 1,
                    Err(error) => assert!(!distinct.contains(&id) && error.attempts() == 40, "{error:?}"),
                }
            }
            let count = |kind| met.all().iter().filter(|(met, _)| *met == kind).count();
            let deadlocks = met.all().iter().filter(|(_, message)| message.contains("deadlock")).count();
            let (conflicts, lost) = (count(SqlErrorKind::Conflict), count(SqlErrorKind::Disconnected));
            println!("{} applied, {unknown} unknown; {conflicts} conflicts, {deadlocks} deadlocks, {lost} lost", applied.len());
            assert!(applied.len() > 1_900 && conflicts > 0 && deadlocks > 0 && lost > 0);
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn a_link_cut_after_commit_is_unknown_and_replayed_only_if_idempotent() {
            let (name, cuts) = (database(PORT).await, Arc::new(AtomicUsize::new(1)));
            let runner = Runner::new(&pool(proxy(PORT, cuts.clone()).await, &name));
            assert!(matches!(increment(&runner).await, Err(SqlError::CommitUnknown(error)) if error.attempts() == 1));
            assert_eq!(balances(&pool(PORT, &name)).await[0], 1);
            cuts.store(1, SeqCst);
            increment(&runner.idempotent(true)).await.unwrap();
            assert_eq!(balances(&pool(PORT, &name)).await[0], 3);
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn permanent_errors_and_the_callers_own_return_at_once() {
            let accounts = fresh().await;
            let runner = Runner::new(&accounts).error_type(|error: &anyhow::Error| error.downcast_ref());
            for statement in ["INSERT INTO accounts VALUES (0, 0)", "SELEKT", "SELECT 1"] {
                let outcome = runner.run(async |transaction| {
                    transaction.execute(INCREMENT).await?;
                    transaction.execute(statement).await?;
                    Err::<(), _>(anyhow::anyhow!("mine"))
                });
                let Err(SqlError::NotCommitted(error)) = outcome.await else { panic!("{statement}") };
                assert_eq!((error.cause(), error.attempts()), (Cause::Rejected, 1));
                assert_eq!(error.last_error().unwrap().is::<sqlx::Error>(), statement != "SELECT 1");
            }
            assert_eq!(balances(&accounts).await[0], 0);
            let stranger = Pool::<Db>::connect_lazy(&format!("{}:{PORT}", URL.replace("//", "//not_"))).unwrap();
            assert_eq!(increment(&Runner::new(&stranger)).await.unwrap_err().attempts(), 1);
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn a_swallowed_deadlock_is_not_reported_as_committed() {
            let (accounts, both_locked) = (fresh().await, tokio::sync::Barrier::new(2));
            let runner = Runner::new(&accounts);
            let update = |id: i32| AssertSqlSafe(format!("UPDATE accounts SET n = n + 1 WHERE id = {id}"));
            let careless = |first: i32| {
                let (both_locked, update) = (&both_locked, &update);
                runner.run(async move |transaction| {
                    transaction.execute(update(first)).await?;
                    both_locked.wait().await;
                    let _ = transaction.execute(update(1 - first)).await;
                    let _ = transaction.execute(update(2)).await;
                    Ok(())
                })
            };
            let outcomes = tokio::join!(careless(0), careless(1));
            assert!(matches!(outcomes, (Ok(()), Err(SqlError::NotCommitted(_))) | (Err(SqlError::NotCommitted(_)), Ok(()))));
            assert_eq!(balances(&accounts).await[..3], [1, 1, 1]);
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn no_ending_leaves_a_transaction_open_in_the_pool() {
            let name = database(PORT).await;
            let single = PoolOptions::<Db>::new().max_connections(1).connect(&format!("{URL}:{PORT}/{name}")).await.unwrap();
            let runner = Runner::new(&single);
            let stall = async |runner: Runner<Db>| {
                let work = runner.run(async |transaction| {
                    transaction.execute(INCREMENT).await?;
                    std::future::pending::<sqlx::Result<()>>().await
                });
                work.await.unwrap_err()
            };
            let late = stall(runner.clone().deadline(Deadline::after(ms(200)))).await;
            assert!(matches!(late, SqlError::NotCommitted(error) if error.cause() == Cause::Deadline));
            tokio::time::timeout(ms(200), stall(runner.clone())).await.unwrap_err();
            let impatient = attempts(2).to_builder().attempt_timeout(ms(100)).build().unwrap();
            assert!(matches!(stall(runner.clone().policy(impatient)).await, SqlError::NotCommitted(error) if error.attempts() == 2));
            increment(&runner).await.unwrap();
            // Another connection sees this one only if it was outside any transaction.
            single.execute(INCREMENT).await.unwrap();
            assert_eq!(balances(&pool(PORT, &name)).await[0], 2);
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn a_lock_time_out_is_replayed() {
            let (accounts, runs) = (fresh().await, AtomicUsize::new(0));
            let mut holder = accounts.begin().await.unwrap();
            holder.execute(INCREMENT).await.unwrap();
            let runner = Runner::new(&accounts);
            let waiter = runner.run(async |transaction| {
                runs.fetch_add(1, SeqCst);
                transaction.execute(SHORT_LOCK_WAIT).await?;
                transaction.execute(INCREMENT).await
            });
            let release = async {
                while runs.load(SeqCst) < 2 {
                    sleep(ms(10)).await;
                }
                holder.commit().await.unwrap();
            };
            tokio::join!(async { waiter.await.unwrap() }, release);
            assert_eq!(balances(&accounts).await[0], 2);
        }

        #[tokio::test]
        #[ignore = "needs a database"]
        async fn a_restart_a_failover_and_a_full_server_are_survived() {
            let mut server = Server::start(KIND).await;
            let (port, runs) = (server.port, AtomicUsize::new(0));
            let name = database(port).await;
            let accounts = pool(port, &name);
            let runner = Runner::new(&accounts);
            let restarting = tokio::sync::Mutex::new(&mut server);
            let interrupted = runner.run(async |transaction| {
                transaction.execute(INCREMENT).await?;
                if runs.fetch_add(1, SeqCst) == 0 {
                    restarting.lock().await.restart().await;
                }
                Ok(())
            });
            interrupted.await.unwrap();
            assert_eq!((balances(&accounts).await[0], runs.swap(0, SeqCst) > 1), (1, true));

            // More sessions than attempts stay read-only for good, as those to a demoted writer do.
            let mut demoted = futures_util::future::try_join_all((0..16).map(|_| accounts.acquire())).await.unwrap();
            for session in &mut demoted {
                session.execute(SESSION_READ_ONLY).await.unwrap();
                session.return_to_pool().await;
            }
            increment(&runner.clone().policy(attempts(2))).await.unwrap();

            let counted = async |transaction: &mut Transaction<'_, Db>| {
                runs.fetch_add(1, SeqCst);
                transaction.execute(INCREMENT).await
            };
            let mut admin = Link::connect(&format!("{URL}:{port}")).await.unwrap();
            for statement in SERVER_READ_ONLY[0] {
                admin.execute(*statement).await.unwrap();
            }
            let accounts = pool(port, &name);
            let runner = Runner::new(&accounts);
            while accounts.execute("UPDATE accounts SET n = 0 WHERE id = 9").await.is_ok() {}
            let promote = async {
                while runs.load(SeqCst) < 3 {
                    sleep(ms(10)).await;
                }
                for statement in SERVER_READ_ONLY[1] {
                    admin.execute(*statement).await.unwrap();
                }
            };
            tokio::join!(async { runner.run(counted).await.unwrap() }, promote);

            let mut crowd = Vec::new();
            while let Ok(link) = Link::connect(&format!("{URL}:{port}")).await {
                crowd.push(link);
            }
            let disperse = async {
                sleep(ms(300)).await;
                crowd.clear();
            };
            let latecomer = Runner::new(&pool(port, &name));
            tokio::join!(biased; async { increment(&latecomer).await.unwrap() }, disperse);
            assert_eq!(balances(&accounts).await[0], 4);
        }
    };
}

mod postgres {
    type Db = sqlx::Postgres;
    const KIND: &str = "postgres";
    const URL: &str = "postgres://postgres@127.0.0.1";
    const PORT: u16 = 5432;
    const KILL_ONE: &str = "SELECT 'SELECT pg_terminate_backend(' || pid || ')' FROM pg_stat_activity \
        WHERE datname = current_database() AND pid <> pg_backend_pid() ORDER BY random() LIMIT 1";
    const SHORT_LOCK_WAIT: &str = "SET LOCAL lock_timeout = '20ms'";
    const SESSION_READ_ONLY: &str = "SET default_transaction_read_only = on";
    const SERVER_READ_ONLY: [&[&str]; 2] = [
        &["ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"],
        &["ALTER SYSTEM SET default_transaction_read_only = off", "SELECT pg_reload_conf()"],
    ];

    const SLEEP: &str = "SELECT pg_sleep(30)";
    const CANCEL_SLEEPER: &str = "SELECT 'SELECT pg_cancel_backend(' || pid || ')' FROM pg_stat_activity \
        WHERE datname = current_database() AND wait_event = 'PgSleep'";
    const SESSIONS_IN_UPDATE: &str = "SELECT count(*) FROM pg_stat_activity \
        WHERE datname = current_database() AND state = 'active' AND query LIKE 'UPDATE%'";
    const BEGIN_READ_ONLY: &str = "SET TRANSACTION READ ONLY";
    const DUPLICATE: &str = "23505";

    on_a_real_database!();
    on_a_rough_database!();

    #[tokio::test]
    #[ignore = "needs a database"]
    async fn going_on_after_a_failed_nested_begin_is_not_reported_as_committed() {
        let accounts = fresh().await;
        let runner = Runner::new(&accounts);
        let careless = runner.run(async |transaction| {
            transaction.execute(INCREMENT).await?;
            let _ = transaction.execute("SELEKT").await;
            let _ = transaction.begin().await;
            for _ in 0..2 {
                let _ = transaction.execute("UPDATE accounts SET n = 7 WHERE id = 1").await;
            }
            Ok(())
        });
        assert!(matches!(careless.await, Err(SqlError::CommitUnknown(error)) if error.attempts() == 1));
        assert_eq!(balances(&accounts).await[..2], [0, 7]);
    }

    #[tokio::test]
    #[ignore = "needs a database"]
    async fn only_a_clear_refusal_of_commit_removes_the_doubt() {
        for (state, is_unknown) in [("23505", false), ("58030", true)] {
            let accounts = fresh().await;
            let trigger = format!(
                "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE SQLSTATE '{state}'; END $$; \
                 CREATE CONSTRAINT TRIGGER late AFTER UPDATE ON accounts INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()"
            );
            accounts.execute(AssertSqlSafe(trigger)).await.unwrap();
            let error = increment(&Runner::new(&accounts)).await.unwrap_err();
            assert_eq!((matches!(error, SqlError::CommitUnknown(_)), error.attempts()), (is_unknown, 1));
        }
    }
}

/// What MySQL and MariaDB share.
macro_rules! in_the_mysql_family {
    () => {
        type Db = sqlx::MySql;
        const URL: &str = "mysql://root@127.0.0.1";
        const KILL_ONE: &str = "SELECT CONCAT('KILL ', id) FROM information_schema.processlist \
            WHERE db = DATABASE() AND id <> CONNECTION_ID() ORDER BY RAND() LIMIT 1";
        const SHORT_LOCK_WAIT: &str = "SET innodb_lock_wait_timeout = 1";
        const SESSION_READ_ONLY: &str = "SET SESSION TRANSACTION READ ONLY";
        const SLEEP: &str = "SELECT 1 FROM accounts WHERE SLEEP(30)";
        const CANCEL_SLEEPER: &str = "SELECT CONCAT('KILL QUERY ', id) FROM information_schema.processlist \
            WHERE db = DATABASE() AND state = 'User sleep'";
        const SESSIONS_IN_UPDATE: &str =
            "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'UPDATE%'";
        const BEGIN_READ_ONLY: &str = "SELECT 1";
        const DUPLICATE: &str = "23000";

        on_a_real_database!();
        on_a_rough_database!();
        with_implicit_commits!();
    };
}

mod mysql {
    const KIND: &str = "mysql";
    const PORT: u16 = 3306;
    const SERVER_READ_ONLY: [&[&str]; 2] =
        [&["SET GLOBAL super_read_only = ON"], &["SET GLOBAL read_only = OFF"]];

    in_the_mysql_family!();
}

mod mariadb {
    const KIND: &str = "mariadb";
    const PORT: u16 = 3307;
    /// It has no `super_read_only`, so new sessions lose the right to write on a read-only server.
    const SERVER_READ_ONLY: [&[&str]; 2] = [
        &[
            "REVOKE SUPER, READ_ONLY ADMIN ON *.* FROM root@localhost, root@'127.0.0.1'",
            "SET GLOBAL read_only = ON",
        ],
        &["SET GLOBAL read_only = OFF"],
    ];

    in_the_mysql_family!();
}
