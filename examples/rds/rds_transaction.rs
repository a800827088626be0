//! Eight tasks count on one PostgreSQL row at SERIALIZABLE, and every conflict is replayed.
//!
//! ```text
//! cargo build --example rds_transaction && localstack/servers start
//! localstack/servers exec target/debug/examples/rds_transaction
//! ```

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use futures_util::future::try_join_all;
use relent_rds::sql::{Isolation, Runner};
use sqlx::postgres::PgPoolOptions;

/// Counts in a table called relent_example, which it creates.
#[derive(Parser)]
struct Arguments {
    #[arg(default_value = "postgres://postgres@127.0.0.1:5432")]
    url: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let connect = PgPoolOptions::new().acquire_timeout(Duration::from_secs(3));
    let pool = connect
        .connect(&Arguments::parse().url)
        .await
        .context("cannot reach PostgreSQL; see localstack/README.md")?;
    sqlx::query("CREATE TABLE IF NOT EXISTS relent_example (id serial PRIMARY KEY, n int)")
        .execute(&pool)
        .await?;
    let id: i32 =
        sqlx::query_scalar("INSERT INTO relent_example (n) VALUES (0) RETURNING id").fetch_one(&pool).await?;

    let runner = Runner::new(&pool).isolation(Isolation::Serializable);
    let increment = || {
        runner.run(async |transaction| {
            let read = sqlx::query_scalar("SELECT n FROM relent_example WHERE id = $1").bind(id);
            let n: i32 = read.fetch_one(&mut **transaction).await?;
            let write = sqlx::query("UPDATE relent_example SET n = $1 WHERE id = $2").bind(n + 1).bind(id);
            write.execute(&mut **transaction).await?;
            Ok(n + 1)
        })
    };
    println!("the tasks counted {:?}", try_join_all((0..8).map(|_| increment())).await?);
    Ok(())
}
