use tickonce_testkit::{eventually, wait_until};

#[tokio::test(start_paused = true)]
async fn probes_are_repeated_until_they_give_a_value() {
    let mut answers = [None, None, Some(1), None, Some(2)].into_iter();
    assert_eq!(wait_until("one", || answers.next().unwrap()), 1);
    assert_eq!(eventually("two", async || answers.next().unwrap()).await, 2);
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "waiting for: the impossible")]
async fn a_probe_that_hangs_ends_in_a_panic_that_names_it() {
    eventually::<()>("the impossible", async || std::future::pending().await).await;
}
