//! One contract, for the embedded store and for a real etcd.

use std::net::TcpListener;
use std::process::Stdio;

use itertools::Itertools;
use tokio::time::{sleep, timeout};

use super::*;
use crate::state::State;

/// Only a store that hangs ever reaches this.
const DEADLINE: Duration = Duration::from_secs(120);
const LONG: Duration = Duration::from_secs(600);

async fn put(store: &dyn Store, key: &str, value: &str) -> Revision {
    store.commit(Transaction::default().put(key, value.into())).await.unwrap().unwrap()
}

async fn text(store: &dyn Store, key: &str) -> Option<String> {
    store.get(key).await.unwrap().map(|entry| String::from_utf8(entry.value).unwrap())
}

async fn transactions_are_all_or_nothing(store: &dyn Store) {
    let first = put(store, "t/a", "1").await;
    assert_eq!(store.get("t/a").await.unwrap(), Some(Entry { key: "t/a".into(), value: "1".into(), revision: first }));
    for (of_a, of_b) in [(0, 0), (first + 1, 0), (first, first)] {
        let mut stale = Transaction::default();
        stale.expect("t/a", of_a).expect("t/b", of_b).delete("t/a").put("t/b", "2".into());
        assert_eq!(store.commit(&stale).await.unwrap(), None);
        assert_eq!((text(store, "t/a").await, text(store, "t/b").await), (Some("1".into()), None));
    }
    let mut fresh = Transaction::default();
    fresh.expect("t/a", first).expect("t/b", 0).delete("t/a").put("t/b", Vec::new());
    assert!(store.commit(&fresh).await.unwrap() > Some(first));
    assert_eq!((text(store, "t/a").await, text(store, "t/b").await), (None, Some(String::new())));
}

async fn racing_writers_lose_no_update(store: &dyn Store) {
    let increment = || async {
        loop {
            let (count, revision) =
                store.get("count").await.unwrap().map_or((0, 0), |entry| (entry.value[0], entry.revision));
            let mut transaction = Transaction::default();
            if store
                .commit(transaction.expect("count", revision).put("count", vec![count + 1]))
                .await
                .unwrap()
                .is_some()
            {
                return;
            }
        }
    };
    futures::future::join_all((0..12).map(|_| increment())).await;
    assert_eq!(store.get("count").await.unwrap().unwrap().value, [12]);
}

async fn scans_are_ordered_and_bounded(store: &dyn Store) {
    for key in ["s/é", "s/b", "s0", "s/a", "s", "s/a/a"] {
        put(store, key, "").await;
    }
    for (from, limit, expected) in
        [("", usize::MAX, "s/a s/a/a s/b s/é"), ("s/a/", 2, "s/a/a s/b"), ("s/b", 1, "s/b"), ("t", 9, "")]
    {
        let entries = store.scan("s/", from, limit).await.unwrap();
        assert_eq!(entries.iter().map(|entry| &entry.key).join(" "), expected);
    }
}

async fn watches_see_writes_and_deletions(store: &dyn Store) {
    let mut watch = store.watch("w/");
    put(store, "elsewhere", "").await;
    // Until a watch on etcd stands, it says only that any key may have changed.
    loop {
        put(store, "w/a", "").await;
        if let Some(key) = watch.changed().await {
            break assert_eq!(&*key, "w/a");
        }
    }
    store.commit(Transaction::default().put("w/b", Vec::new())).await.unwrap();
    store.commit(Transaction::default().delete("w/b")).await.unwrap();
    let mut seen = 0;
    while seen < 2 {
        seen += usize::from(watch.changed().await.as_deref() == Some("w/b"));
    }
}

async fn keys_go_with_their_lease(store: &dyn Store) {
    let (brief, lasting) = (store.grant(Duration::from_secs(2)).await.unwrap(), store.grant(LONG).await.unwrap());
    let mut transaction = Transaction::default();
    transaction.put_leased("l/brief", Vec::new(), brief).put_leased("l/lasting", Vec::new(), lasting);
    store.commit(transaction.put_leased("l/freed", Vec::new(), lasting)).await.unwrap();
    put(store, "l/freed", "kept").await;
    let mut watch = store.watch("l/");
    while text(store, "l/brief").await.is_some() {
        watch.changed().await;
    }
    assert!(!store.renew(brief).await.unwrap() && store.renew(lasting).await.unwrap());
    assert!(text(store, "l/lasting").await.is_some());
    for _ in 0..2 {
        store.revoke(lasting).await.unwrap();
    }
    assert_eq!((text(store, "l/lasting").await, text(store, "l/freed").await), (None, Some("kept".into())));
    assert!(store.commit(Transaction::default().put_leased("l/late", Vec::new(), lasting)).await.is_err());
}

async fn one_leads_and_the_deposed_cannot_write(store: Arc<dyn Store>) {
    let state = State::open(store).await.unwrap();
    let first = state.campaign("first").await.unwrap();
    let write = async |state: &State| state.commit(Transaction::default().put("led", Vec::new())).await;
    let (second, ()) = tokio::join!(state.campaign("second"), async {
        assert!(write(&first.state).await.unwrap());
        assert_eq!(state.leader().await.unwrap().unwrap(), "first");
        state.store.revoke(first.lease.id).await.unwrap();
    });
    let second = second.unwrap();
    first.lost().await;
    assert_eq!(write(&first.state).await.unwrap_err().code(), tonic::Code::Aborted);
    assert!(write(&second.state).await.unwrap());
    assert_eq!(state.leader().await.unwrap().unwrap(), "second");

    put(&*state.store, "format", "0").await;
    assert!(State::open(state.store.clone()).await.is_err_and(|error| error.message().contains("format 0")));
}

async fn keeps_the_contract(store: Arc<dyn Store>) {
    let contract = async {
        transactions_are_all_or_nothing(&*store).await;
        racing_writers_lose_no_update(&*store).await;
        scans_are_ordered_and_bounded(&*store).await;
        watches_see_writes_and_deletions(&*store).await;
        keys_go_with_their_lease(&*store).await;
        one_leads_and_the_deposed_cannot_write(store.clone()).await;
    };
    timeout(DEADLINE, contract).await.unwrap();
}

#[tokio::test]
async fn the_embedded_store_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    keeps_the_contract(Arc::new(Embedded::open(&folder.path().join("state")).unwrap())).await;
}

#[tokio::test]
async fn etcd_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [url, peer] = ports.map(|port| format!("http://{}", port.local_addr().unwrap()));
    let _etcd = tokio::process::Command::new("etcd")
        .args(["--listen-client-urls", &url, "--advertise-client-urls", &url, "--listen-peer-urls", &peer])
        .args(["--initial-advertise-peer-urls", &peer, "--initial-cluster", &format!("default={peer}")])
        .current_dir(folder.path())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .expect("this test needs etcd on PATH; Debian's package is etcd-server");
    let store = Etcd::connect(&[url], None).await.unwrap();
    let started = async {
        while store.get("any").await.is_err() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(DEADLINE, started).await.unwrap();
    keeps_the_contract(Arc::new(store)).await;
}
