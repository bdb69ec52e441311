use super::Site;
use super::jobs::put;
use crate::store::{Kind, Stretch, Write};

fn at(position: Option<&str>, mut write: Write) -> Write {
    write.body.as_mut().unwrap().position = position.map(Into::into);
    write
}

fn between(after: &str, before: &str) -> Stretch {
    Stretch {
        after: after.into(),
        before: before.into(),
    }
}

pub(super) async fn a_scan_follows_each_records_latest_position(site: &Site) {
    let store = site.connect().await;
    let commit = async |writes: &[Write]| store.jobs().commit(Kind::Job, writes).await.unwrap();
    let scan = async |stretches: &[(Stretch, usize)]| {
        let found = store.jobs().scan(stretches).await.unwrap();
        let show = |rows: &Vec<crate::store::InLine>| {
            Vec::from_iter(
                rows.iter()
                    .map(|row| format!("{}:{}:{}", row.position, &row.name[1..], row.version)),
            )
            .join(" ")
        };
        Vec::from_iter(found.iter().map(show))
    };
    let first = [("a", "3"), ("b", "1"), ("c", "2"), ("d", "4")]
        .map(|(name, position)| at(Some(position), put(&format!("\u{1}{name}"), None, 1)));
    assert_eq!(commit(&first).await, [true; 4]);
    commit(&[put("job", None, 1)]).await;
    let stretches = [
        (between("", "g"), 3),
        (between("1", "4"), 9),
        (between("4", "g"), 9),
    ];
    assert_eq!(
        scan(&stretches).await,
        ["1:b:1 2:c:1 3:a:1", "2:c:1 3:a:1", ""]
    );
    assert_eq!(scan(&vec![(between("3", "g"), 1); 40]).await, ["4:d:1"; 40]);
    assert_eq!(store.jobs().count(&between("1", "g"), 9).await.unwrap(), 3);
    assert_eq!(store.jobs().count(&between("", "g"), 2).await.unwrap(), 2);

    let second = [
        at(Some("5"), put("\u{1}a", Some(1), 2)),
        at(None, put("\u{1}b", Some(1), 2)),
        Write::plain("\u{1}c".into(), Some(1), None),
        at(Some("0"), put("\u{1}d", Some(7), 2)),
    ];
    assert_eq!(commit(&second).await, [true, true, true, false]);
    assert_eq!(scan(&[(between("", "g"), 9)]).await, ["4:d:1 5:a:2"]);
    let other = site.elsewhere().await;
    assert_eq!(other.jobs().count(&between("", "g"), 9).await.unwrap(), 0);
}
