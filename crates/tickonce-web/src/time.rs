//! A time, as the API and the audit log give it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// RFC 3339, in UTC.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub(crate) struct Time(pub(crate) Timestamp);
