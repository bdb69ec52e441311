//! The testkit's own tests.

mod ensemble;
mod mysql;
mod postgres;
mod proxy;
mod redis;
mod tls;
mod wait;
