//! The testkit's own tests.

mod postgres;
mod proxy;
mod wait;
