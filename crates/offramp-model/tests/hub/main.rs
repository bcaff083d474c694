//! Downloads from a hub of our own on loopback.

mod cache;
mod choice;
mod environment;
mod faults;
mod user;

use std::{env, fs};

use offramp_testing::hub::{Style, hash};
use user::{User, WEIGHTS, model};

/// Each [`User`] runs this test in a process of its own, where it makes that user's call instead.
#[test]
fn a_model_is_downloaded_once_into_huggingface_hubs_layout() {
    if let Ok(call) = env::var(user::CALL) {
        return user::make(&call);
    }
    for style in [Style::Real, Style::Terse, Style::Mirror, Style::Bare] {
        let user = User::new(style, model());
        let first = user.fetch();
        first.assert_holds(&model());
        assert!(first.notices.is_empty(), "{first:?}");
        let size = model()[WEIGHTS].len() as u64;
        assert_eq!(first.progress.last(), Some(&(WEIGHTS.into(), size, Some(size))));
        for (name, bytes) in model() {
            let up = if name.contains('/') { "../../.." } else { "../.." };
            let link = user.snapshot().join(&name).read_link().unwrap();
            assert_eq!(link.to_str().unwrap(), format!("{up}/blobs/{}", hash(&name, &bytes)));
        }
        assert_eq!(fs::read_to_string(user.path("refs/main")).unwrap(), user.hub.commit());
        assert_eq!(user.path("blobs").read_dir().unwrap().count(), model().len());

        let requests = user.hub.requests();
        let is_redirected = matches!(style, Style::Real | Style::Terse);
        assert_eq!(requests.iter().any(|request| request.to_storage), is_redirected);
        assert!(requests.iter().all(|request| request.token.is_none() == request.to_storage));

        let second = user.fetch();
        second.assert_holds(&model());
        assert!(second.notices.is_empty() && second.progress.is_empty(), "{second:?}");
        assert_eq!(user.hub.requests().len(), if style == Style::Bare { 2 } else { 1 });
        user.offline().assert_holds(&model());
        assert!(user.hub.requests().is_empty());
    }
}
