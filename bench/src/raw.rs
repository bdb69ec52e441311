//! The least that a fenced, owner-checked lock asks of each store.

use redis::Script;
use redis::aio::MultiplexedConnection;
use sqlx::{Connection, Executor, PgConnection};

use crate::Result;

pub trait Raw: Sized {
    async fn connect(url: &str) -> Result<Self>;
    async fn acquire(&mut self, name: &str) -> Result<()>;
    async fn release(&mut self, name: &str) -> Result<()>;
    async fn renew(&mut self, names: &[String]) -> Result<()>;
}

fn expect(done: u64, wanted: usize) -> Result<()> {
    match done == wanted as u64 {
        true => Ok(()),
        false => Err(format!("{done} of {wanted} raw operations applied").into()),
    }
}

pub struct RawPostgres(PgConnection);

impl Raw for RawPostgres {
    async fn connect(url: &str) -> Result<Self> {
        let mut db = PgConnection::connect(url).await?;
        let table = "CREATE TABLE IF NOT EXISTS raw_locks (
            name text COLLATE \"C\" PRIMARY KEY, owner text, token bigint, expires timestamptz)";
        db.execute(table).await?;
        Ok(Self(db))
    }

    async fn acquire(&mut self, name: &str) -> Result<()> {
        let acquire = "INSERT INTO raw_locks AS l VALUES ($1, 'me', 1, clock_timestamp() + '60 s')
            ON CONFLICT (name) DO UPDATE SET owner = 'me', token = l.token + 1, expires = excluded.expires
            WHERE l.expires <= clock_timestamp() RETURNING token";
        sqlx::query(acquire)
            .bind(name)
            .fetch_one(&mut self.0)
            .await?;
        Ok(())
    }

    async fn release(&mut self, name: &str) -> Result<()> {
        let release =
            "UPDATE raw_locks SET expires = clock_timestamp() WHERE name = $1 AND owner = 'me'";
        let done = sqlx::query(release).bind(name).execute(&mut self.0).await?;
        expect(done.rows_affected(), 1)
    }

    async fn renew(&mut self, names: &[String]) -> Result<()> {
        let renew = "UPDATE raw_locks l SET expires = clock_timestamp() + '60 s'
            FROM unnest($1::text[], $2::text[]) c (name, owner)
            WHERE l.name = c.name AND l.owner = c.owner RETURNING l.name";
        let renew = sqlx::query(renew).bind(names).bind(vec!["me"; names.len()]);
        expect(
            renew.fetch_all(&mut self.0).await?.len() as u64,
            names.len(),
        )
    }
}

pub struct RawRedis {
    connection: MultiplexedConnection,
    acquire: Script,
    release: Script,
    renew: Script,
}

impl Raw for RawRedis {
    async fn connect(url: &str) -> Result<Self> {
        let client = redis::Client::open(url)?;
        Ok(Self {
            connection: client.get_multiplexed_async_connection().await?,
            acquire: Script::new(
                "if not redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', 60000) then return 0 end
                 return redis.call('INCR', KEYS[2])",
            ),
            release: Script::new(
                "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
                 return redis.call('DEL', KEYS[1])",
            ),
            renew: Script::new(
                "local renewed = {}
                 for i, key in ipairs(KEYS) do
                     renewed[i] = redis.call('GET', key) == ARGV[i] and redis.call('PEXPIRE', key, 60000) or 0
                 end
                 return renewed",
            ),
        })
    }

    async fn acquire(&mut self, name: &str) -> Result<()> {
        let mut call = self.acquire.key(name);
        let token: u64 = (call
            .key("token")
            .arg("me")
            .invoke_async(&mut self.connection))
        .await?;
        expect(token.min(1), 1)
    }

    async fn release(&mut self, name: &str) -> Result<()> {
        let mut call = self.release.key(name);
        expect(call.arg("me").invoke_async(&mut self.connection).await?, 1)
    }

    async fn renew(&mut self, names: &[String]) -> Result<()> {
        let mut call = self.renew.key(names);
        let call = call.arg(vec!["me"; names.len()]);
        let renewed: Vec<u64> = call.invoke_async(&mut self.connection).await?;
        expect(renewed.iter().sum(), names.len())
    }
}
