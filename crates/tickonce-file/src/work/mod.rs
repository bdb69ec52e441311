//! What a job of the file does: the payloads of the binary's handlers.

pub mod command;
pub mod http;
pub mod variables;
