//! tickonce's dashboard and HTTP API.
