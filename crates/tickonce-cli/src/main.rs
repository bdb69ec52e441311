//! The `tickonce` binary.

fn main() {}
