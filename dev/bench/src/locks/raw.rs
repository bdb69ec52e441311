//! The least that a fenced, owner-checked lock asks of each store.

use std::sync::{Arc, LazyLock};

use redis::Script;
use redis::aio::MultiplexedConnection;
use sqlx::{Connection, Executor, PgConnection};
use tokio::sync::Mutex;

use crate::Result;

const OWNER: &str = "me";

const TABLE: &str = "CREATE TABLE IF NOT EXISTS raw_locks (
    name text COLLATE \"C\" PRIMARY KEY, owner text, token bigint, expires timestamptz)
    WITH (fillfactor = 50)";
const ACQUIRE_SQL: &str = "INSERT INTO raw_locks AS l VALUES ($1, $2, 1, clock_timestamp() + '1 h')
    ON CONFLICT (name) DO UPDATE SET owner = $2, token = l.token + 1, expires = excluded.expires
    WHERE l.expires <= clock_timestamp() RETURNING token";
const RELEASE_SQL: &str =
    "UPDATE raw_locks SET expires = clock_timestamp() WHERE name = $1 AND owner = $2";
const RENEW_SQL: &str = "UPDATE raw_locks l SET expires = clock_timestamp() + '1 h'
    FROM unnest($1::text[], $2::text[]) c (name, owner) WHERE l.name = c.name AND l.owner = c.owner";

static ACQUIRE_LUA: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if not redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', '3600000') then return 0 end
         return redis.call('INCR', KEYS[2])",
    )
});
static RELEASE_LUA: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
         return redis.call('DEL', KEYS[1])",
    )
});
static RENEW_LUA: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local renewed = 0
         for i, key in ipairs(KEYS) do
             if redis.call('GET', key) == ARGV[i] then
                 renewed = renewed + redis.call('PEXPIRE', key, '3600000')
             end
         end
         return renewed",
    )
});

#[derive(Clone)]
pub enum Raw {
    Postgres(Arc<Mutex<PgConnection>>),
    Redis(MultiplexedConnection),
}

impl Raw {
    pub async fn connect(url: &str) -> Result<Self> {
        if url.starts_with("redis:") {
            let client = redis::Client::open(url)?;
            let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None);
            let connection = client.get_multiplexed_async_connection_with_config(&patient);
            return Ok(Self::Redis(connection.await?));
        }
        let mut db = PgConnection::connect(url).await?;
        db.execute(TABLE).await?;
        // Or a batch might be joined with a scan of the whole table, which is slower.
        db.execute(
            "SET enable_seqscan = off; SET enable_mergejoin = off; SET enable_hashjoin = off",
        )
        .await?;
        Ok(Self::Postgres(Arc::new(db.into())))
    }

    pub async fn acquire(&mut self, name: &str) -> Result<()> {
        let granted = match self {
            Self::Postgres(db) => {
                let query = sqlx::query(ACQUIRE_SQL).bind(name).bind(OWNER);
                query.execute(&mut *db.lock().await).await?.rows_affected()
            }
            Self::Redis(redis) => {
                let mut call = ACQUIRE_LUA.key(name);
                let token: u64 = call.key("token").arg(OWNER).invoke_async(redis).await?;
                token.min(1)
            }
        };
        expect(granted, 1)
    }

    pub async fn release(&mut self, name: &str) -> Result<()> {
        let released = match self {
            Self::Postgres(db) => {
                let query = sqlx::query(RELEASE_SQL).bind(name).bind(OWNER);
                query.execute(&mut *db.lock().await).await?.rows_affected()
            }
            Self::Redis(redis) => {
                let mut call = RELEASE_LUA.key(name);
                call.arg(OWNER).invoke_async(redis).await?
            }
        };
        expect(released, 1)
    }

    /// Has them held, in one call, so that they can be renewed.
    pub async fn hold(&mut self, names: &[String]) -> Result<()> {
        match self {
            Self::Postgres(db) => {
                let hold = "INSERT INTO raw_locks SELECT unnest($1::text[]), $2, 1, 'infinity'";
                sqlx::query(hold)
                    .bind(names)
                    .bind(OWNER)
                    .execute(&mut *db.lock().await)
                    .await?;
            }
            Self::Redis(redis) => {
                let pairs = Vec::from_iter(names.iter().map(|name| (name, OWNER)));
                redis::cmd("MSET").arg(pairs).exec_async(redis).await?;
            }
        }
        Ok(())
    }

    pub async fn renew(&mut self, names: &[String]) -> Result<()> {
        let owners = vec![OWNER; names.len()];
        let renewed = match self {
            Self::Postgres(db) => {
                let query = sqlx::query(RENEW_SQL).bind(names).bind(owners);
                query.execute(&mut *db.lock().await).await?.rows_affected()
            }
            Self::Redis(redis) => RENEW_LUA.key(names).arg(owners).invoke_async(redis).await?,
        };
        expect(renewed, names.len())
    }
}

fn expect(done: u64, wanted: usize) -> Result<()> {
    match done == wanted as u64 {
        true => Ok(()),
        false => Err(format!("{done} of {wanted} raw operations applied").into()),
    }
}
