//! The request, the grant and the refusal of `offramp-rdma`.
#![no_main]

#[allow(dead_code)]
#[path = "../../../../crates/offramp-rdma/src/error.rs"]
mod error;
#[allow(dead_code)]
#[path = "../../../../crates/offramp-rdma/src/protocol.rs"]
mod protocol;

use error::{Error, ErrorKind};
use protocol::{Grant, Refusal, Token};

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    let is_padded_form_of = |written: Vec<u8>| {
        message.strip_prefix(&written[..]).is_some_and(|rest| rest.iter().all(|&byte| byte == 0))
    };
    // The token of the golden request.
    let token = Token::new("abc").unwrap();
    if let Ok(bytes) = token.admit(message) {
        assert!(bytes > 0 && is_padded_form_of(token.request(bytes)));
        assert_eq!(Token::new("abd").unwrap().admit(message), Err(Refusal::WrongToken));
    }
    for bytes in [1, 0x3000, 1 << 40, u64::MAX] {
        let Ok(grant) = Grant::decode(message, bytes) else { continue };
        let covered = u128::from(grant.window_bytes) * grant.keys.len() as u128;
        assert!(covered >= bytes.into() && grant.address.checked_add(bytes).is_some());
        assert!(is_padded_form_of(grant.encode()));
    }
    if let Some(refusal) = Refusal::decode(message) {
        assert_eq!(Refusal::decode(&refusal.encode()), Some(refusal));
    }
});
