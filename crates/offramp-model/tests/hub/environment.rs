//! huggingface_hub's variables.

use offramp_testing::hub::{Style, TOKEN};

use crate::user::{User, model, write};

#[test]
fn the_cache_is_where_huggingface_hub_puts_it() {
    let user = User::new(Style::Real, model());
    for (variables, folder) in [
        (&[("HF_HOME", "~/a")][..], "a/hub"),
        (&[("HF_HOME", "$HOME/${SUB}"), ("SUB", "b")], "b/hub"),
        (&[("HF_HOME", ""), ("XDG_CACHE_HOME", "~/c")], "c/huggingface/hub"),
        (&[("HF_HOME", "~/a"), ("HUGGINGFACE_HUB_CACHE", "~/d")], "d"),
        (&[("HF_HUB_CACHE", "~/e"), ("HUGGINGFACE_HUB_CACHE", "~/d")], "e"),
    ] {
        let wanted = user.home.path().join(folder).join("models--owner--tiny");
        assert!(user.fetch_with(variables).folder().starts_with(wanted), "{variables:?}");
    }
    user.fetch_with(&[("HF_HOME", "~someone/a")]).assert_fails("HF_HOME");
}

#[test]
fn a_token_is_found_and_cleaned() {
    let user = User::new(Style::Real, model());
    let sent = |variables: &[(&str, &str)]| {
        user.fetch_with(variables);
        user.hub.requests()[0].token.clone()
    };
    assert_eq!(sent(&[("HF_TOKEN", "")]), None);
    write(&user.home.path().join(".cache/huggingface/token"), "usual\n");
    write(&user.home.path().join("saved"), "\u{feff}saved\r\n");
    for (variables, token) in [
        (&[("HF_TOKEN", &*format!(" {TOKEN}\r\n"))][..], Some(TOKEN)),
        (&[("HF_TOKEN", "\n")], Some("usual")),
        (&[("HF_TOKEN", ""), ("HF_HUB_CACHE", "~/elsewhere")], Some("usual")),
        (&[("HF_TOKEN", ""), ("HF_TOKEN_PATH", "~/saved")], Some("saved")),
        (&[("HF_TOKEN", ""), ("HUGGING_FACE_HUB_TOKEN", "older")], Some("older")),
        (&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes")], None),
    ] {
        assert_eq!(sent(variables).as_deref(), token, "{variables:?}");
    }
}

#[test]
fn a_bad_token_is_named_and_never_shown() {
    let user = User::new(Style::Real, model());
    for token in ["hunter2", "hunter2 \u{e9}"] {
        let outcome = user.fetch_with(&[("HF_TOKEN", token)]);
        outcome.assert_fails("HF_TOKEN");
        assert_eq!(outcome.notices.len(), usize::from(token.contains(' ')));
        assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    }
}

#[test]
fn any_time_out_is_accepted_or_named() {
    let user = User::new(Style::Real, model());
    for name in ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"] {
        for value in ["99999999999999999999999", "1500000000", "inf", "0", " 20\n"] {
            user.fetch_with(&[(name, value)]).assert_holds(&model());
        }
        for value in ["-1", "soon", "NaN"] {
            user.fetch_with(&[(name, value)]).assert_fails(name);
        }
    }
}

#[test]
fn offline_means_no_request() {
    let user = User::new(Style::Real, model());
    for (name, value) in [("HF_HUB_OFFLINE", "True"), ("TRANSFORMERS_OFFLINE", "1")] {
        user.fetch_with(&[(name, value)]).assert_fails(name);
    }
    user.fetch_with(&[("HF_ENDPOINT", "127.0.0.1")]).assert_fails("HF_ENDPOINT");
    assert!(user.hub.requests().is_empty());
    let endpoint = format!("{}/", user.hub.endpoint());
    user.fetch_with(&[("HF_HUB_OFFLINE", "0"), ("HF_ENDPOINT", &endpoint)]).assert_holds(&model());
}
