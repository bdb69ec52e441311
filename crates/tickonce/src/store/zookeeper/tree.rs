//! Reads and transactions on the nodes under one folder, for both layouts.

use futures_util::future::try_join_all;
use zookeeper_client::{
    self as zk, Acls, Client, CreateMode, MultiReadResult, MultiWriteError, MultiWriteResult, Stat,
};

use crate::{Error, Result};

/// Locks in one request. A server hangs up at 1 MB, and with the longest names
/// a renewal of this many is a fifth of that, and a deletion under half.
const CHUNK: usize = 50;

/// One step of a transaction: a path, and the version that it must have.
pub(super) enum Op {
    Exists(String),
    Create(String, Vec<u8>),
    Set(String, Vec<u8>, Option<i32>),
    Delete(String, Option<i32>),
}

/// The stat of a transaction's last `Set`, or why the leader refused it.
pub(super) type Outcome = Result<Option<Stat>, zk::Error>;

pub(super) enum Get {
    Data(String),
    Children(String),
}

/// The answer to a [`Get`]; empty if there is no such node.
#[derive(Default)]
pub(super) struct Got {
    pub(super) node: Option<Node>,
    pub(super) children: Vec<String>,
}

pub(super) struct Node {
    pub(super) data: Vec<u8>,
    pub(super) stat: Stat,
}

#[derive(Clone)]
pub(super) struct Folder {
    pub(super) path: String,
    /// Of every node that is made.
    acls: Acls<'static>,
}

impl Folder {
    pub(super) fn new(path: String, acls: Acls<'static>) -> Self {
        Self { path, acls }
    }

    pub(super) fn child(&self, segment: &str) -> String {
        format!("{}/{segment}", self.path)
    }

    pub(super) async fn create(&self, client: &Client) -> Result<()> {
        let options = CreateMode::Persistent.with_acls(self.acls);
        let made = client.mkdir(&self.path, &options).await;
        made.map_err(|error| self.failure(error))
    }

    /// It may be stale, unless a write or a sync went first.
    pub(super) async fn children(&self, client: &Client) -> Result<Vec<String>> {
        match client.list_children(&self.path).await {
            Err(zk::Error::NoNode) => Ok(Vec::new()),
            listed => listed.map_err(|error| self.failure(error)),
        }
    }

    /// Reads each group at one instant, which may be stale unless a write or a sync went first.
    pub(super) async fn read<const N: usize>(
        &self,
        client: &Client,
        groups: &[[Get; N]],
    ) -> Result<Vec<[Got; N]>> {
        let chunks = groups.chunks(CHUNK).map(|chunk| read(client, chunk));
        let chunks = try_join_all(chunks).await;
        let chunks = chunks.map_err(|error| self.failure(error))?;
        Ok(chunks.into_iter().flatten().collect())
    }

    pub(super) async fn commit<'a>(
        &self,
        client: &Client,
        ops: impl IntoIterator<Item = &'a Op>,
    ) -> Result<Outcome> {
        let options = CreateMode::Persistent.with_acls(self.acls);
        let mut writer = client.new_multi_writer();
        let added = ops.into_iter().try_for_each(|op| match op {
            Op::Exists(path) => writer.add_check_version(path, -1),
            Op::Create(path, data) => writer.add_create(path, data, &options),
            Op::Set(path, data, version) => writer.add_set_data(path, data, *version),
            Op::Delete(path, version) => writer.add_delete(path, *version),
        });
        added.map_err(Error::invalid)?;
        // Some servers give no stat for a create in a transaction.
        let stat = |result| match result {
            MultiWriteResult::SetData { stat } => Some(stat),
            _ => None,
        };
        match writer.commit().await {
            Ok(results) => Ok(Ok(results.into_iter().rev().find_map(stat))),
            Err(MultiWriteError::OperationFailed { source, .. }) => Ok(Err(source)),
            Err(MultiWriteError::RequestFailed { source }) => Err(self.failure(source)),
        }
    }

    /// Commits transactions that each stand alone, and gives each one's refusal.
    /// They travel merged, and again one by one where one of them is refused.
    pub(super) async fn commit_each(
        &self,
        client: &Client,
        transactions: &[Vec<Op>],
    ) -> Result<Vec<Option<zk::Error>>> {
        let chunks = transactions.chunks(CHUNK).map(|chunk| async move {
            let merged = Vec::from_iter(chunk.iter().flatten());
            let refusal = self.commit(client, merged).await?.err();
            if refusal.is_none() || chunk.len() == 1 {
                return Ok(vec![refusal; chunk.len()]);
            }
            let singly = try_join_all(chunk.iter().map(|ops| self.commit(client, ops))).await?;
            Ok::<_, Error>(singly.into_iter().map(Result::err).collect())
        });
        Ok(try_join_all(chunks).await?.concat())
    }

    /// Lets a refusal pass if it only means that another writer came first.
    pub(super) fn raced(&self, refusal: zk::Error) -> Result<()> {
        use zk::Error::{BadVersion, NoNode, NodeExists, NotEmpty};
        match refusal {
            BadVersion | NoNode | NodeExists | NotEmpty => Ok(()),
            _ => Err(self.failure(refusal)),
        }
    }

    pub(super) fn failure(&self, error: zk::Error) -> Error {
        let advice = match error {
            zk::Error::NoAuth => "; check the user and the password, or the nodes' ACLs",
            zk::Error::InvalidAcl => {
                "; the server signed nobody in: if it has no SASL accounts, add auth=digest"
            }
            zk::Error::Unimplemented => "; ZooKeeper 3.6 or later is needed",
            _ => "",
        };
        Error::unavailable(format_args!("{}: {error}{advice}", self.path))
    }
}

async fn read<const N: usize>(
    client: &Client,
    groups: &[[Get; N]],
) -> Result<Vec<[Got; N]>, zk::Error> {
    let mut reader = client.new_multi_reader();
    groups.iter().flatten().try_for_each(|get| match get {
        Get::Data(path) => reader.add_get_data(path),
        Get::Children(path) => reader.add_get_children(path),
    })?;
    let got = |result| {
        let (node, children) = match result {
            MultiReadResult::Data { data, stat } => (Some(Node { data, stat }), Vec::new()),
            MultiReadResult::Children { children } => (None, children),
            MultiReadResult::Error { err } if err != zk::Error::NoNode => return Err(err),
            _ => (None, Vec::new()),
        };
        Ok(Got { node, children })
    };
    let results = reader.commit().await?.into_iter().map(got);
    let mut results = results.collect::<Result<Vec<_>, _>>()?.into_iter();
    let group = |_| std::array::from_fn(|_| results.next().unwrap_or_default());
    Ok(groups.iter().map(group).collect())
}

/// Whether a server takes `name` as one step of a path. It sees UTF-16, and refuses surrogates.
pub(super) fn is_segment(name: &str) -> bool {
    let allowed = |c| matches!(c, ' '..='~' | '\u{a0}'..='\u{d7ff}' | '\u{f900}'..='\u{ffef}');
    !matches!(name, "" | "." | "..") && name.chars().all(|c| c != '/' && allowed(c))
}
