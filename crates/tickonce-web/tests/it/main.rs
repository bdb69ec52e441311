//! The service, called as a browser or a program would.

mod access;
mod editing;
mod firing;
mod input;
mod leases;
mod limits;
mod mounted;
mod openapi;
mod outage;
mod reading;
mod removing;
mod resetting;
mod site;
mod tasks;
mod troubles;
mod workers;
