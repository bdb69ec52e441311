//! What a record costs in memory and in the store.

use super::*;

#[test]
fn an_idle_record_is_small_and_has_nothing_on_the_heap_but_its_spec() {
    assert!(size_of::<Record>() <= 120, "{}", size_of::<Record>());
    assert!(size_of::<Spec>() <= size_of::<Job>() + 24);
    let yearly = Job::new("job", Schedule::cron("@yearly").unwrap());
    for job in [every_ten(), once_at_ten(), on_demand(), yearly] {
        let mut stored = Stored::new(job.clone());
        stored
            .on(1, Event::Declare(Spec::new(job), Others::DoNot))
            .on(1, Event::DeclaredBy(None));
        stored.on(1, Event::CountParents(Vec::new())).due([1]);
        let State {
            runs,
            rare,
            progress,
            ..
        } = &stored.state;
        assert!(!(runs.is_allocated() || rare.is_allocated() || progress.steps.is_allocated()));
    }
}

#[test]
fn a_clone_shares_its_runs_until_it_changes() {
    let mut job = Stored::new(every_ten());
    let clone = Record::clone(job.due([10]));
    assert!(std::ptr::eq(clone.live(), job.live()));
    job.ends(11, Outcome::SUCCEEDED);
    assert_eq!((clone.live().len(), job.live().len()), (1, 0));
}

#[test]
fn the_stored_form_of_a_firing_is_short() {
    let mut job = Stored::new(every_ten());
    job.due([10]).ends(11, Outcome::SUCCEEDED).due([20]);
    let expected = concat!(
        r#"{"cursor":1800000030000000,"progress":{"settled":1800000020000000},"revision":0,"#,
        r#""runs":{"live":[{"sequence":1800000020000000,"due":1800000020000000,"is":{"running":"#,
        r#"{"node":"1","session":[4294967296,10000],"token":1800000020000000,"started":1800000020000000}}}],"#,
        r#""sequence":1800000020000000,"token":1800000020000000,"#,
        r#""health":{"recent":1,"lengths":[20833,1000,0]},"#,
        r#""last":{"sequence":1800000010000000,"due":1800000010000000,"is":{"ended":{"as":"succeeded","#,
        r#""node":"1","token":1800000010000000,"started":1800000010000000,"at":1800000011000000}}},"#,
        r#""successes":[1,1800000011000000,1800000010000000]},"created":1800000000000000}"#,
    );
    assert_eq!(serde_json::to_string(job.stored_state()).unwrap(), expected);
}

#[test]
fn the_ends_of_time_can_be_read_back() {
    for time in [Timestamp::MIN, Timestamp::MAX] {
        let json = serde_json::to_string(&Entry::pending(Cause::Schedule, time)).unwrap();
        let read: Entry = serde_json::from_str(&json).unwrap();
        assert_eq!(time.duration_since(read.due).as_micros(), 0);
    }
}
