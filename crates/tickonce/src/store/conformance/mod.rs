//! One suite for every store.

mod jobs;
mod locks;
#[cfg(feature = "_sql")]
mod schema;

use std::any::Any;

use crate::Store;

/// A store that exists for one test.
struct Site {
    url: String,
    memory: Option<Store>,
    _keep: Box<dyn Any + Send + Sync>,
}

impl Site {
    fn new(url: String, keep: impl Any + Send + Sync) -> Self {
        Self {
            url,
            memory: None,
            _keep: Box::new(keep),
        }
    }

    fn memory() -> Self {
        Self {
            memory: Some(Store::memory()),
            ..Self::new("memory:".into(), ())
        }
    }

    #[cfg(feature = "sqlite")]
    fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self::new(format!("sqlite:{}/a b.db", folder.path().display()), folder)
    }

    #[cfg(feature = "postgres")]
    fn postgres() -> Self {
        let server = tickonce_testkit::Postgres::start();
        Self::new(server.url(), server)
    }

    /// A connection as another node would have.
    async fn connect(&self) -> Store {
        match &self.memory {
            Some(store) => store.clone(),
            None => Store::connect(&self.url).await.unwrap(),
        }
    }

    async fn elsewhere(&self) -> Store {
        let store = Store::builder(&self.url).namespace("其他 'app'");
        store.connect().await.unwrap()
    }
}

macro_rules! suite {
    ($(#[$store_attribute:meta])* $store:ident $(, ignore = $why:literal)?) => {
        $(#[$store_attribute])*
        mod $store {
            suite!(@tests $store [$(#[ignore = $why])?]
                jobs::a_write_applies_only_to_the_version_it_expects,
                jobs::each_write_of_a_batch_stands_alone,
                jobs::a_poll_shows_what_wakes_in_time_earliest_first,
                jobs::names_are_exact_and_listed_in_byte_order,
                jobs::history_is_paged_and_keeps_output,
                jobs::pruning_takes_only_old_finished_runs,
                jobs::contending_nodes_lose_no_update,
                jobs::namespaces_keep_records_apart,
                locks::a_lock_has_one_holder_until_it_is_released,
                locks::an_expired_lock_passes_on_and_its_old_owner_is_powerless,
                locks::a_release_can_hold_the_lock_but_ends_its_renewal,
                locks::locks_are_listed_by_prefix_and_namespace,
                locks::tokens_grow_even_after_a_lock_is_forgotten,
                locks::contenders_never_hold_a_lock_together,
            );
        }
    };
    (@tests $store:ident $attributes:tt $($group:ident::$test:ident,)*) => {
        $(suite!(@test $store $attributes $group $test);)*
    };
    (@test $store:ident [$($attribute:tt)*] $group:ident $test:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $($attribute)*
        async fn $test() {
            super::$group::$test(&super::Site::$store()).await;
        }
    };
}

suite!(memory);
suite!(
    #[cfg(feature = "sqlite")]
    sqlite
);
suite!(
    #[cfg(feature = "postgres")]
    postgres,
    ignore = "needs PostgreSQL; run scripts/test"
);
