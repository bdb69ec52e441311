//! One suite for every store.

#[cfg(any(feature = "postgres", feature = "redis"))]
mod announcements;
mod chunks;
mod documents;
#[cfg(feature = "etcd")]
mod etcd;
mod jobs;
mod leases;
mod lines;
mod locks;
mod marks;
#[cfg(feature = "_sql")]
mod schema;
mod shares;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::any::Any;

use crate::job::Layout;
use crate::{Locks, Store};

/// A store that exists for one test.
struct Site {
    url: String,
    namespace: String,
    layout: Layout,
    memory: Option<Store>,
    _keep: Box<dyn Any + Send + Sync>,
}

impl Site {
    fn new(url: String, keep: impl Any + Send + Sync) -> Self {
        Self {
            url,
            namespace: "default".into(),
            layout: Layout::Native,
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

    /// A connection as another node would have.
    async fn connect(&self) -> Store {
        match &self.memory {
            Some(store) => store.clone(),
            None => {
                let store = Store::builder(&self.url).namespace(&self.namespace);
                let store = store.connect().await.unwrap();
                store.in_layout(self.layout).unwrap()
            }
        }
    }

    async fn locks(&self) -> Locks {
        Locks::new(self.connect().await).layout(self.layout)
    }

    async fn elsewhere(&self) -> Store {
        let store = Store::builder(&self.url).namespace(format!("其他 '{}'", self.namespace));
        store
            .connect()
            .await
            .unwrap()
            .in_layout(self.layout)
            .unwrap()
    }
}

/// `suite!(name = site, [groups])`, with `ignore = "why"` at the end if it needs a server.
macro_rules! suite {
    ($name:ident = $site:expr, [$($group:ident),*] $(, ignore = $why:literal)?) => {
        suite!(@groups $name $site, [$(#[ignore = $why])?] $($group)*);
    };
    (@groups $name:ident $site:expr, $attributes:tt $($group:ident)*) => {
        mod $name {
            use super::*;
            $(suite!(@$group $site, $attributes);)*
        }
    };
    (@jobs $site:expr, $attributes:tt) => {
        suite!(@tests $site, $attributes
            jobs::a_write_applies_only_to_the_version_it_expects,
            jobs::each_write_of_a_batch_stands_alone,
            jobs::a_poll_shows_what_wakes_in_time_earliest_first,
            shares::a_share_is_what_would_be_picked_from_all_heads,
            jobs::names_are_exact_and_listed_in_byte_order,
            lines::a_scan_follows_each_records_latest_position,
            jobs::a_snapshot_shows_one_moment_whatever_is_written_while_it_is_read,
            jobs::history_is_paged_and_keeps_output,
            jobs::one_jobs_runs_are_read_forwards_and_can_be_closed_by_its_heir,
            marks::a_run_is_found_by_the_marks_that_it_has_now,
            marks::whole_rows_come_with_their_output,
            chunks::chunks_are_read_in_order_and_only_grow,
            chunks::chunks_go_with_their_runs,
            jobs::pruning_takes_only_old_finished_runs,
            jobs::pruning_by_job_takes_only_those_jobs_old_finished_runs,
            jobs::pruning_by_job_takes_full_batches,
            jobs::contending_nodes_lose_no_update,
            jobs::namespaces_keep_records_apart,
            documents::documents_are_listed_by_prefix_and_expire,
            documents::contenders_for_a_document_lose_no_update_and_one_wins_a_swap,
            locks::a_sessions_expiry_changes_only_when_it_is_renewed,
        );
    };
    // In every layout.
    (@locks $site:expr, $attributes:tt) => {
        suite!(@tests $site, $attributes
            locks::a_lock_has_one_holder_until_it_is_released,
            locks::an_expired_lock_passes_on_and_its_old_owner_is_powerless,
            locks::a_release_can_hold_the_lock_but_ends_its_renewal,
            locks::a_full_batch_is_answered_lock_by_lock,
            locks::a_lock_can_be_cleared_and_its_tokens_still_grow,
            leases::contenders_never_hold_a_lock_together,
            leases::a_lease_is_renewed_past_its_ttl_and_listed,
            leases::another_process_can_free_a_listed_holder,
            leases::a_lent_lock_is_kept_and_released_through_other_processes,
            leases::a_borrower_who_asks_again_gets_the_same_place,
        );
    };
    (@native $site:expr, $attributes:tt) => {
        suite!(@tests $site, $attributes
            locks::locks_are_listed_by_prefix_and_namespace,
            locks::the_first_waiter_has_the_lock_kept_for_it,
            leases::names_are_exact,
            leases::a_limit_admits_that_many,
            leases::a_greedy_holder_does_not_starve_a_waiter,
        );
    };
    (@marks $site:expr, $attributes:tt) => {
        suite!(@tests $site, $attributes locks::a_mark_must_grow_and_outlives_the_lock,);
    };
    (@tests $site:expr, $attributes:tt $($file:ident::$test:ident,)*) => {
        $(suite!(@test $site, $attributes $file $test);)*
    };
    (@test $site:expr, [$($attribute:tt)*] $file:ident $test:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $($attribute)*
        async fn $test() {
            $crate::store::conformance::$file::$test(&$site).await;
        }
    };
}

suite!(memory = Site::memory(), [jobs, locks, native, marks]);
#[cfg(feature = "sqlite")]
suite!(sqlite = Site::sqlite(), [jobs, locks, native]);
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "_sql_server")]
mod sql;
#[cfg(feature = "zookeeper")]
suite!(
    zookeeper_native = Site::zookeeper(),
    [locks, native, marks],
    ignore = "needs ZooKeeper; run scripts/test"
);
#[cfg(feature = "zookeeper")]
suite!(
    zookeeper_shedlock = Site::zookeeper_shedlock(),
    [locks],
    ignore = "needs ZooKeeper; run scripts/test"
);
#[cfg(feature = "etcd")]
suite!(
    etcd_native = Site::etcd(Layout::Native),
    [locks, native, marks],
    ignore = "needs etcd; run scripts/test"
);
#[cfg(feature = "etcd")]
suite!(
    etcd_shedlock = Site::etcd(Layout::ShedLock),
    [locks],
    ignore = "needs etcd; run scripts/test"
);
