//! Announcements, by publish and subscribe. A cluster passes each message to all its nodes.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use futures_util::StreamExt;
use redis::aio::PubSub;
use redis::{RedisConnectionInfo, Value};

use super::client::{Ack, Client};
use super::link;
use super::script::Script;
use crate::store::announcements::{Channel, Subscription};
use crate::{Error, Result};

/// A refusal is an answer here. As an error, it would cost the client its connection.
static PUBLISH: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&["return type(redis.pcall('PUBLISH', ARGV[1], ARGV[2])) == 'number'"])
});

pub(super) struct Publications {
    client: Arc<Client>,
    name: String,
    slot: u16,
}

impl Publications {
    pub(super) fn new(client: Arc<Client>) -> Self {
        let settings = &client.settings;
        Self {
            // A server's databases share its channels.
            name: format!("{}changes:{}", settings.base, settings.database),
            slot: settings.slot(&settings.base),
            client,
        }
    }
}

#[async_trait]
impl Channel for Publications {
    async fn send(&self, payload: &str) -> Result<()> {
        let mut call = PUBLISH.call(self.slot, &[""; 0]);
        call.arg(&self.name).arg(payload);
        match self.client.run(call, Ack::Primary).await? {
            true => Ok(()),
            false => Err(Error::unavailable("the account may not publish")),
        }
    }

    async fn subscribe(&self) -> Result<Option<Box<dyn Subscription>>> {
        let settings = &self.client.settings;
        let server = self.client.look_afresh().await?.primary(self.slot)?.clone();
        let account = &settings.account;
        let mut info = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(user) = &account.user {
            info = info.set_username(user).set_password("");
        }
        if let Some(password) = &account.password {
            info = info.set_password(password);
        }
        let opened = PubSub::new(&info, link::dial(settings, &server).await?).await;
        // The crate's message can quote what was sent.
        let mut connection = opened.map_err(|_| Error::unavailable("cannot log in"))?;
        match connection.subscribe(&self.name).await {
            Ok(()) => Ok(Some(Box::new(connection))),
            Err(error) if error.code() == Some("NOPERM") => Ok(None),
            Err(error) => Err(Error::unavailable(error)),
        }
    }
}

#[async_trait]
impl Subscription for PubSub {
    async fn next(&mut self) -> Result<Vec<u8>> {
        let message = self.on_message().next().await;
        let message = message.ok_or_else(|| Error::unavailable("the connection has ended"))?;
        Ok(message.get_payload_bytes().into())
    }

    async fn check(&mut self) -> Result<()> {
        let answer = self.ping::<Value>().await;
        answer.map(drop).map_err(Error::unavailable)
    }
}
