//! Finding runs by their conditions.

use super::*;

#[tokio::test(start_paused = true)]
async fn every_combination_of_conditions_finds_just_its_runs_in_pages() {
    let rig = Rig::new();
    let jobs = [
        every("Mail-EU", 1.0),
        every("mail-us", 7.0).payload(-0.1),
        every("report", 2.0).payload(3),
        one_shot("endless", 0.0).payload(9999),
        every("slow", 50.0).payload(9).timeout(secs(1.0)).on(["1"]),
    ];
    let (_nodes, client) = (rig.nodes::<2>(&jobs).await, rig.client());
    rig.until(300.5).await;
    client.trigger("endless").await.unwrap();
    let all = client.runs(&RunFilter::new().limit(1000)).await.unwrap();
    let (since, until) = (rig.start + secs(40.0), rig.start + secs(160.0));
    use RunState::*;
    for state in [
        None,
        Some(Pending),
        Some(Running),
        Some(Succeeded),
        Some(Failed),
        Some(TimedOut),
        Some(Skipped),
        Some(Lost),
    ] {
        let mut found_any = false;
        for (node, search, is_timed) in (0..16).map(|n| {
            (
                [None, Some("1")][n & 1],
                ["", "MAIL", "s", "none"][n >> 2],
                n & 2 > 0,
            )
        }) {
            let filter = state
                .into_iter()
                .fold(RunFilter::new().search(search).limit(40), RunFilter::state);
            let filter = node.into_iter().fold(filter, RunFilter::node);
            let (mut next, mut found) = (
                Some(if is_timed {
                    filter.since(since).until(until)
                } else {
                    filter
                }),
                Vec::new(),
            );
            while let Some(filter) = next {
                let page = client.find_runs(&filter).await.unwrap();
                found.extend(page.runs().iter().map(Run::id));
                next = page.rest().map(|rest| filter.before(rest));
            }
            let wanted = all.iter().filter(|run| {
                state.is_none_or(|state| run.state() == state)
                    && node.is_none_or(|node| run.node() == Some(node))
                    && run.job().to_lowercase().contains(&search.to_lowercase())
                    && (!is_timed || (since..until).contains(&run.queued()))
            });
            assert_eq!(
                found,
                Vec::from_iter(wanted.map(Run::id)),
                "{state:?} {node:?} {search:?} {is_timed}"
            );
            found_any |= !found.is_empty();
        }
        assert_eq!(found_any, state != Some(Lost), "{state:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rare_run_far_back_takes_few_readings() {
    let rig = Rig::new();
    let _node = rig
        .node(
            "a",
            &[one_shot("old", 0.0).payload(-0.1), every("busy", 0.1)],
        )
        .await;
    rig.until(700.0).await;
    let (store, link) = rig.server.connect();
    let found = Client::new(store)
        .find_runs(&RunFilter::new().state(RunState::Failed).node("a"))
        .await
        .unwrap();
    assert_eq!((found.runs().len(), found.rest()), (1, None));
    assert_eq!(link.calls("history"), 2);
}
