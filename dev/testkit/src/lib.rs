//! Throw-away servers and a fault proxy for tests.
//!
//! Everything listens on loopback, stops when dropped, and panics on failure.
//! All but [`eventually`] blocks, and works inside or outside a tokio runtime.
//!
//! A server also ends with the test process, however that ends, so it can live
//! in a `static`. Its URL is the same with TLS as without: the test adds
//! whatever asks for TLS, and names [`ca_file`].

mod ensemble;
mod etcd;
pub mod history;
mod https;
mod mysql;
mod pgbouncer;
mod port;
mod postgres;
mod proxy;
mod pyxxl;
mod redis;
mod server;
mod smtp;
mod tls;
mod wait;
mod zookeeper;

pub use ensemble::{Ensemble, Setup};
pub use etcd::Etcd;
pub use https::Https;
pub use mysql::{Flavor, MySql, MySqlPair};
pub use pgbouncer::PgBouncer;
pub use port::Port;
pub use postgres::Postgres;
pub use proxy::Proxy;
pub use pyxxl::Pyxxl;
pub use redis::{Redis, RedisCluster, RedisSentinel, ReplicatedRedisCluster};
pub use smtp::{Security, Smtp};
pub use tls::{ca_file, key_file, self_signed, version_1, wrong_ca_file};
pub use wait::{eventually, wait_until};
pub use zookeeper::ZooKeeper;
