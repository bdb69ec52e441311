//! Scheduled jobs that fire once across any number of machines.
