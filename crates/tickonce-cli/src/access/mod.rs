//! `tickonce users` and `tickonce tokens`. They work on the store, so they need no node and no role.

mod password;
pub(crate) mod tokens;
pub(crate) mod users;

use tickonce::ErrorKind;
use tickonce_web::Access;

use crate::common::Common;
use crate::failure::Failure;

async fn access(common: &Common, creates: bool) -> Result<Access, Failure> {
    let store = match creates {
        true => common.create_store().await?,
        false => common.open_store().await?,
    };
    if store.to_string() == "memory:" {
        return Err(Failure::bad_input(
            "a memory store is its node's alone; start that node with TICKONCE_ADMIN_TOKEN",
        ));
    }
    Ok(Access::new(store).acting_as(crate::api::actor()))
}

impl From<tickonce_web::Error> for Failure {
    fn from(error: tickonce_web::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Self::bad_input(error),
            _ => Self::Failed(error.to_string()),
        }
    }
}
