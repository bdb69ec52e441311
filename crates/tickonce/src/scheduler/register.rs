//! What the expansion of `#[tickonce::job]` needs at run time.

use crate::{Error, Job, JobError, Result, RunContext, SchedulerBuilder};

/// Implemented by the attribute, for the state that the fn of the job `J` takes.
///
/// It is no part of the API, and may change in any release.
/// It is on the state, not an associated type of `J`, so that a `pub` fn may take a private type.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the state that the job `{J}` takes",
    note = "pass a value of the type of the fn's state parameter, or `()` if it has none"
)]
pub trait StateOf<J>: Clone + Send + Sync + 'static {
    /// The fn is a handler of tasks, and its job is their policy.
    const IS_FOR_TASKS: bool;

    fn job() -> Result<Job>;

    fn run(self, cx: RunContext) -> impl Future<Output = Result<(), JobError>> + Send + 'static;
}

impl SchedulerBuilder {
    /// Declares a fn marked [`#[tickonce::job]`](macro@crate::job), or adds one marked
    /// [`#[tickonce::task]`](macro@crate::task) as a handler, as in `.register::<report>(app)`.
    /// Each run gets a clone of `state`, which is `()` for a fn that takes none.
    pub fn register<J: 'static>(self, state: impl StateOf<J>) -> Self {
        fn job_of<J, S: StateOf<J>>(_: &S) -> Result<(Job, bool)> {
            Ok((S::job()?, S::IS_FOR_TASKS))
        }
        match job_of(&state) {
            Ok((job, false)) => self.job(job, move |cx| state.clone().run(cx)),
            Ok((job, true)) if self.has_handler(job.name()) => {
                let name = job.name();
                self.refuse(Error::invalid(format_args!(
                    "handler {name:?} is registered twice; give {} another `name`",
                    std::any::type_name::<J>()
                )))
            }
            Ok((job, true)) => self
                .handler(job.name(), move |cx| state.clone().run(cx))
                .task_policy(job),
            Err(error) => self.refuse(error.about(std::any::type_name::<J>())),
        }
    }
}
