//! The testkit's own tests.

mod ensemble;
mod mysql;
mod postgres;
mod proxy;
mod redis;
mod scenarios;
mod tls;
mod wait;
