//! URLs, accounts and TLS.

use tickonce_testkit::{Setup, ZooKeeper, ca_file, key_file, self_signed, wrong_ca_file};
use zookeeper_client::{self as zk, Acls, CreateMode};

use super::{LONG, SERVER, acquire, claim, fresh_root, renew, stranger};
use crate::job::Layout;
use crate::{ErrorKind, Store};

async fn assert_refused(url: &str, kind: ErrorKind, cause: &str) {
    let error = Store::connect(url).await.unwrap_err();
    let text = format!("{error} {error:?}");
    assert!(text.contains(cause) && !text.contains("s3cret"), "{text}");
    assert_eq!(error.kind(), kind, "{error}");
}

/// Takes and renews a lock in each layout.
async fn assert_works(url: &str, name: &str) {
    let store = Store::connect(url).await.unwrap();
    for layout in [Layout::Native, Layout::ShedLock] {
        let (store, claim) = (store.in_layout(layout).unwrap(), claim(name, "a", LONG));
        acquire(&store, &claim).await.unwrap();
        assert!(renew(&store, &claim).await);
    }
}

#[tokio::test]
async fn a_bad_url_is_refused_with_the_fix() {
    // Ours, so that a URL that is let through reaches nobody else.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap();
    let long = format!("/{}", "x".repeat(201));
    for (rest, cause) in [
        ("?ssl=true", "other than auth, tls, ca, cert, key"),
        ("?tls=yes", "tls must be true or false"),
        ("?tls=false&ca=x", "contradicts"),
        ("?ca=/no/such/file", "cannot read ca"),
        ("?auth=kerberos", "auth must be sasl or digest"),
        ("?shedlock_acl=all", "must be account or open"),
        ("?shedlock_prefix=", "shedlock_prefix must be"),
        ("/a//b", "path must be"),
        ("/a/..", "path must be"),
        (&long, "200 bytes"),
    ] {
        let url = format!("zookeeper://me:s3cret@{host}{rest}");
        assert_refused(&url, ErrorKind::Invalid, cause).await;
    }
    let url = format!("zookeeper://:s3cret@{host}");
    assert_refused(&url, ErrorKind::Invalid, "USER:PASSWORD").await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn only_the_account_may_change_its_nodes() {
    let (root, tree) = (fresh_root(), stranger().await);
    let open = CreateMode::Persistent.with_acls(Acls::anyone_all());
    tree.mkdir(&root, &open).await.unwrap();
    let url = |account: &str, params: &str| {
        let server = SERVER.url().replace("://", &format!("://{account}"));
        format!("{server}{root}?auth=digest&shedlock_prefix={root}/{params}")
    };
    assert_works(&url("me:s3cret%2F@", "java"), "x").await;
    for path in ["default", "default/x", "java/x", "java/x/tickonce"] {
        let written = tree.set_data(&format!("{root}/{path}"), b"0", None).await;
        assert_eq!(written, Err(zk::Error::NoAuth), "{path}");
    }
    let owner = format!("{root}/default/x/owner.a");
    assert_eq!(tree.delete(&owner, None).await, Err(zk::Error::NoAuth));
    for account in ["me:s3cret@", ""] {
        let url = url(account, "java");
        assert_refused(&url, ErrorKind::Unavailable, "not authorized").await;
    }

    assert_works(&url("me:s3cret%2F@", "open&shedlock_acl=open"), "y").await;
    let path = format!("{root}/open/y");
    tree.set_data(&path, b"", None).await.unwrap();
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn a_password_is_not_ignored_by_a_server_without_accounts() {
    let url = format!("{}{}", SERVER.url(), fresh_root());
    Store::connect(&url).await.unwrap();
    let url = url.replace("://", "://me:s3cret@");
    assert_refused(&url, ErrorKind::Unavailable, "auth=digest").await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn the_password_and_the_servers_certificate_are_checked() {
    let server = ZooKeeper::start_with(Setup {
        password: true,
        tls: true,
        ..Setup::default()
    });
    let refused = async |url: &str, cause| assert_refused(url, ErrorKind::Unavailable, cause).await;
    let (plain, password) = (server.url(), server.password().unwrap());
    let url = format!("{plain}?ca={}", ca_file().display());
    assert_works(&url, "x").await;

    refused(&url.replace(password, "s3cret"), "authentication failed").await;
    let anonymous = url.replace(&format!("tickonce:{password}@"), "");
    refused(&anonymous, "authentication failed").await;
    let untrusting = format!("{plain}?ca={}", wrong_ca_file().display());
    refused(&untrusting, "invalid peer certificate").await;
    refused(&format!("{plain}?tls=TRUE"), "invalid peer certificate").await;
    refused(&plain, "tls=true").await;
    server.stop();
    refused(&url, "refused").await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn a_server_that_asks_for_a_certificate_is_shown_ours() {
    let server = ZooKeeper::start_with(Setup {
        tls: true,
        settings: &[("ssl.clientAuth", "need")],
        ..Setup::default()
    });
    let file = |name| ca_file().with_file_name(name).display().to_string();
    let url = format!("{}?ca={}", server.url(), ca_file().display());
    assert_refused(&url, ErrorKind::Unavailable, "cert and key").await;
    let url = format!("{url}&cert={}", file("server.crt"));
    assert_refused(&url, ErrorKind::Invalid, "cert and key together").await;
    assert_works(&format!("{url}&key={}", file("server.key")), "x").await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper; run scripts/test"]
async fn a_self_signed_certificate_works_once_it_is_made_as_the_error_says() {
    let start = |options: &str| {
        let own = self_signed(&format!("-subj /CN=127.0.0.1 {options}"));
        let both = [&key_file(), &own].map(|file| std::fs::read(file).unwrap());
        let keys = own.with_extension("pem");
        std::fs::write(&keys, both.concat()).unwrap();
        let server = ZooKeeper::start_with(Setup {
            tls: true,
            settings: &[("ssl.keyStore.location", keys.to_str().unwrap())],
            ..Setup::default()
        });
        (format!("{}?ca={}", server.url(), own.display()), server)
    };
    let advice = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let (url, _server) = start("");
    assert_refused(&url, ErrorKind::Unavailable, advice).await;
    let (url, _server) = start(advice);
    assert_works(&url, "x").await;
}
