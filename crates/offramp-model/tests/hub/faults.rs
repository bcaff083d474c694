//! A hub that sends the wrong bytes, stops, or is busy.

use std::net::TcpListener;
use std::{fs, thread};

use offramp_testing::hub::Fault::{Cut, NoRange, Page, Short, Silence, Stall, Status, Zeros};
use offramp_testing::hub::{LISTING, Style, hash};

use crate::user::{User, WEIGHTS, model, weights, write};

const IMPATIENT: [(&str, &str); 2] =
    [("HF_HUB_ETAG_TIMEOUT", "0.2"), ("HF_HUB_DOWNLOAD_TIMEOUT", "0.2")];

#[test]
fn a_damaged_body_is_never_cached() {
    let check = |style, file: &str, fault| {
        let user = User::new(style, model());
        user.hub.fail(file, &[fault; 8]);
        user.fetch().assert_fails(file);
        assert!(!user.snapshot().join(file).exists() && !user.path("refs/main").exists());
        assert!(!user.path("blobs").join(hash(file, &model()[file])).exists());
        user.offline().assert_fails("HF_HUB_OFFLINE");
        user.hub.fail(file, &[]);
        user.fetch().assert_holds(&model());
    };
    for style in [Style::Real, Style::Terse, Style::Mirror, Style::Bare] {
        // The cases spend their time in pauses.
        thread::scope(|scope| {
            for file in [WEIGHTS, "generation_config.json"] {
                for fault in [Zeros, Short, Page] {
                    scope.spawn(move || check(style, file, fault));
                }
            }
            scope.spawn(move || check(style, "additional_chat_templates/tool_use.jinja", Page));
        });
    }
}

#[test]
fn a_body_that_is_damaged_once_is_fetched_again() {
    let user = User::new(Style::Real, model());
    user.hub.fail(LISTING, &[Page]);
    user.hub.fail(WEIGHTS, &[Zeros]);
    user.fetch().assert_holds(&model());
    assert_eq!(user.offsets(WEIGHTS), [0, 0]);
}

#[test]
fn any_two_faults_in_a_row_are_survived() {
    let check = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let user =
            User::new([Style::Real, Style::Terse, Style::Mirror][random.usize(..3)], model());
        for (name, bytes) in model() {
            let cut = Cut(random.usize(..bytes.len()));
            let faults = [Zeros, Short, Page, cut, cut, NoRange, Status(503, "Retry-After: 0")];
            user.hub.fail(&name, &[(); 2].map(|()| faults[random.usize(..faults.len())]));
        }
        user.fetch().assert_holds(&model());
    };
    thread::scope(|scope| (0..16).for_each(|seed| _ = scope.spawn(move || check(seed))));
}

#[test]
fn a_transfer_resumes_as_often_as_it_gets_further() {
    let user = User::new(Style::Real, model());
    user.hub.fail(WEIGHTS, &[Cut(1000); 7]);
    user.fetch().assert_holds(&model());
    assert_eq!(user.offsets(WEIGHTS), Vec::from_iter((0..=7000).step_by(1000)));
}

#[test]
fn a_resumed_transfer_survives_a_page_and_a_server_that_ignores_ranges() {
    let user = User::new(Style::Real, model());
    user.hub.fail(WEIGHTS, &[Cut(1000), Page, NoRange]);
    user.fetch().assert_holds(&model());
    assert_eq!(user.offsets(WEIGHTS), [0, 1000, 1000]);
}

#[test]
fn a_transfer_that_gets_no_further_is_an_error() {
    let user = User::new(Style::Bare, model());
    user.hub.fail(WEIGHTS, &[Cut(1000); 8]);
    user.fetch().assert_fails(WEIGHTS);
    assert!(!user.snapshot().join(WEIGHTS).exists());
}

#[test]
fn a_killed_download_is_resumed_by_the_next() {
    let user = User::new(Style::Real, model());
    user.hub.fail(WEIGHTS, &[Stall(5000)]);
    let mut first = user.start_fetch(&[]);
    first.wait_for(",5000,");
    first.kill();
    assert!(!user.snapshot().join(WEIGHTS).exists());
    user.fetch().assert_holds(&model());
    assert_eq!(user.offsets(WEIGHTS), [0, 5000]);
}

#[test]
fn a_partial_file_may_hold_anything() {
    let cases = [
        (weights(1), vec![]),
        (weights(2)[..3000].into(), vec![3000, 0]),
        (weights(2), vec![0]),
        ([weights(1), vec![0]].concat(), vec![0]),
    ];
    for (bytes, offsets) in cases {
        let user = User::new(Style::Real, model());
        let partial = user.blob().with_extension("incomplete");
        write(&partial, bytes);
        user.fetch().assert_holds(&model());
        assert_eq!(user.offsets(WEIGHTS), offsets);
        assert!(!partial.exists());
    }
}

#[test]
fn a_stalled_transfer_times_out_and_resumes() {
    let user = User::new(Style::Real, model());
    user.hub.fail(WEIGHTS, &[Stall(5000), Silence]);
    let outcome = user.fetch_with(&[("HF_HUB_DOWNLOAD_TIMEOUT", "1")]);
    outcome.assert_holds(&model());
    outcome.assert_notice("did not answer in time");
    assert_eq!(user.offsets(WEIGHTS).last(), Some(&5000));
}

#[test]
fn a_silent_hub_is_an_error() {
    let user = User::new(Style::Real, model());
    user.hub.fail(LISTING, &[Silence, Stall(10), Silence]);
    user.fetch_with(&IMPATIENT).assert_fails("did not answer in time");

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("https://{}", silent.local_addr().unwrap());
    let outcome = user.fetch_with(&[IMPATIENT[0], ("HF_ENDPOINT", &endpoint)]);
    assert!(outcome.result.is_err(), "{outcome:?}");
}

#[test]
fn the_cached_revision_stands_in_at_once_and_with_a_notice() {
    let user = User::with_cache(Style::Real);
    let old = user.hub.commit();
    user.hub.publish(model());
    for fault in [Page, Cut(10), Status(429, "Retry-After: 200"), Status(404, "A: b"), Silence] {
        user.hub.fail(LISTING, &[fault; 2]);
        let outcome = user.fetch_with(if matches!(fault, Silence) { &IMPATIENT } else { &[] });
        outcome.assert_holds(&model());
        outcome.assert_notice(&format!("the cached revision {old} is used"));
        assert_eq!(outcome.notices.len(), 1);
    }
}

#[test]
fn a_busy_hub_is_asked_again_when_it_says() {
    let user = User::new(Style::Real, model());
    user.hub.fail(LISTING, &[Status(429, "Retry-After: 2")]);
    user.hub.fail(WEIGHTS, &[Status(503, "A: b"), Status(429, r#"RateLimit: "api";r=0;t=0"#)]);
    let outcome = user.fetch();
    outcome.assert_holds(&model());
    let said = |(status, pause)| format!("the hub answers {status}; trying again in {pause} s");
    assert_eq!(outcome.notices, [(429, 2), (503, 1), (429, 0)].map(said));
}

#[test]
fn a_hub_that_stays_busy_is_an_error() {
    let user = User::new(Style::Real, model());
    user.hub.fail(LISTING, &[Status(500, "Retry-After: 0"); 6]);
    user.fetch().assert_fails("500");
    for header in
        ["Retry-After: 18446744073709551615", "Retry-After: Fri, 31 Dec 9999 23:59:59 GMT"]
    {
        user.hub.fail(LISTING, &[Status(429, header)]);
        user.fetch().assert_fails("asks for a pause");
    }
}

#[test]
fn a_loop_of_redirects_is_an_error() {
    let user = User::new(Style::Real, model());
    user.hub.fail(LISTING, &[Status(307, "Location: tiny"); 11]);
    user.fetch().assert_fails("redirects more than 10 times");
}

#[test]
fn a_failed_update_is_an_error_and_leaves_the_old_revision_whole() {
    let user = User::with_cache(Style::Real);
    let (old, mut newer) = (user.hub.commit(), model());
    newer.insert(WEIGHTS.into(), weights(2));
    user.hub.publish(newer);
    user.hub.fail(WEIGHTS, &[Status(403, "A: b")]);
    user.fetch().assert_fails("403");
    assert_eq!(fs::read_to_string(user.path("refs/main")).unwrap(), old);
    user.offline().assert_holds(&model());
}
