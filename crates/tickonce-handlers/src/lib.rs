//! The handlers of the `tickonce` binary: commands, HTTP requests and xxl-job's executors.
//!
//! A node starts [`Handlers`] and adds them to its scheduler. The modules have what the
//! binary needs around that. All of it is for that binary, and may change in any release.

#[cfg(not(unix))]
compile_error!(
    "the tickonce binary needs Unix process groups and signals; on Windows use WSL, or the tickonce library"
);

pub mod cgroup;
mod command;
pub mod crontab;
mod http;
pub mod process;
pub mod variables;
mod xxl_job;

use std::sync::Arc;

use tickonce::{SchedulerBuilder, Store};
use tickonce_file::work;

use http::Clients;
use process::Supervisor;
use xxl_job::Admin;

/// All the handlers of one node.
pub struct Handlers {
    supervisor: Supervisor,
    clients: Arc<Clients>,
    xxl_job: Option<Arc<Admin>>,
}

/// Why [`Handlers`] could not start, in words for the user.
#[derive(Debug)]
pub enum StartError {
    /// The node's variables do not fit the jobs file.
    BadInput(String),
    /// The system or the store has refused something.
    Failed(String),
}

impl Handlers {
    /// Starts the guard and, with the settings of an `[xxl_job]` table, the stand-in for xxl-job's admin.
    pub async fn start(
        store: &Store,
        xxl_job: Option<work::xxl_job::Settings>,
    ) -> Result<Self, StartError> {
        let supervisor = Supervisor::start().map_err(|it| StartError::Failed(it.to_string()))?;
        let xxl_job = match xxl_job {
            Some(settings) => Some(Arc::new(Admin::start(settings, store).await?)),
            None => None,
        };
        Ok(Self {
            supervisor,
            clients: Arc::default(),
            xxl_job,
        })
    }

    /// Without `allow_commands`, they run only what the node itself declares. A client's command
    /// could do anything, its request could send the node's variables to a server of its choice,
    /// and an executor's handler may well take its parameter for a command.
    pub fn add_to(&self, mut builder: SchedulerBuilder, allow_commands: bool) -> SchedulerBuilder {
        let (supervisor, clients) = (self.supervisor.clone(), self.clients.clone());
        let mut names = vec![work::command::HANDLER, work::http::HANDLER];
        builder = builder
            .handler(work::command::HANDLER, move |cx| {
                command::run(supervisor.clone(), cx)
            })
            .handler(work::http::HANDLER, move |cx| {
                http::run(clients.clone(), cx)
            });
        if let Some(admin) = self.xxl_job.clone() {
            let name = work::xxl_job::HANDLER;
            let run = move |cx| xxl_job::run(admin.clone(), cx);
            builder = builder.handler(name, run).resumable(name);
            names.push(name);
        }
        match allow_commands {
            true => builder,
            false => names.into_iter().fold(builder, SchedulerBuilder::restrict),
        }
    }

    /// The routes on which xxl-job's executors register and call back, if there are any to serve.
    pub fn routes(&self) -> Option<axum::Router> {
        self.xxl_job.clone().map(xxl_job::router)
    }
}
