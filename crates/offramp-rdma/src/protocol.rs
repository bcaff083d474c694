//! The three control messages. They travel in rdma_cm's own handshake, which pads them with zeros,
//! so a server receives nothing else and sets nothing aside for a stranger.
//!
//! After the magic, in little-endian order:
//!
//! | Message | Fields |
//! |---|---|
//! | Request | bytes: u64, the token's SHA-256 |
//! | Grant | address: u64, window bytes: u64, an rkey: u32 for each window |
//! | Refusal | reason: u8, the bytes to be had: u64 |

use std::fmt::{self, Debug};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{Error, ErrorKind};

/// The last byte is the protocol's version.
const MAGIC: [u8; 4] = *b"OFR\x01";
/// What fits in InfiniBand's 196 bytes for an acceptance.
pub(crate) const MAX_WINDOWS: usize = 44;

/// The secret that a server shares with its clients. Space around it does not count.
#[derive(Clone)]
pub struct Token([u8; 32]);

impl Token {
    /// A token from any text that is not blank.
    pub fn new(secret: &str) -> Result<Self, Error> {
        match secret.trim_start_matches('\u{feff}').trim() {
            "" => Err(Error::new(ErrorKind::InvalidRequest, "the token is empty")),
            secret => Ok(Self(Sha256::digest(secret).into())),
        }
    }

    pub(crate) fn request(&self, bytes: u64) -> Vec<u8> {
        [&MAGIC[..], &bytes.to_le_bytes(), &self.0].concat()
    }

    /// The bytes that `request` asks for, if it has this token.
    pub(crate) fn admit(&self, request: &[u8]) -> Result<u64, Refusal> {
        let parse = || {
            let mut fields = Fields::of(request)?;
            let (bytes, digest) = (fields.number()?, fields.take::<32>()?);
            fields.end().then_some((bytes, digest)).filter(|_| bytes > 0)
        };
        let (bytes, digest) = parse().ok_or(Refusal::Malformed)?;
        if digest.ct_eq(&self.0).into() { Ok(bytes) } else { Err(Refusal::WrongToken) }
    }
}

impl Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token")
    }
}

/// A lent region, as windows of one size that each have a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub(crate) address: u64,
    pub(crate) window_bytes: u64,
    pub(crate) keys: Vec<u32>,
}

impl Grant {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let keys = self.keys.iter().flat_map(|key| key.to_le_bytes());
        MAGIC
            .into_iter()
            .chain(self.address.to_le_bytes())
            .chain(self.window_bytes.to_le_bytes())
            .chain(keys)
            .collect()
    }

    /// Reads the answer to a request for `bytes`.
    pub(crate) fn decode(message: &[u8], bytes: u64) -> Result<Self, Error> {
        let parse = || {
            let mut fields = Fields::of(message)?;
            let (address, window_bytes) =
                (fields.number()?, fields.number().filter(|&bytes| bytes > 0)?);
            let keys = (0..bytes.div_ceil(window_bytes))
                .map(|_| fields.take().map(u32::from_le_bytes))
                .collect::<Option<_>>()?;
            (fields.end() && address.checked_add(bytes).is_some()).then_some(Self {
                address,
                window_bytes,
                keys,
            })
        };
        parse().ok_or_else(|| {
            Error::new(
                ErrorKind::Protocol,
                "its answer is not that of an Offramp server of this version",
            )
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Malformed,
    WrongToken,
    OverQuota { available_bytes: u64 },
    LockLimit,
    Failed,
}

impl Refusal {
    pub(crate) fn encode(self) -> Vec<u8> {
        let (reason, bytes) = match self {
            Self::Malformed => (1, 0),
            Self::WrongToken => (2, 0),
            Self::OverQuota { available_bytes } => (3, available_bytes),
            Self::Failed => (4, 0),
            Self::LockLimit => (5, 0),
        };
        [&MAGIC[..], &[reason], &bytes.to_le_bytes()].concat()
    }

    pub(crate) fn decode(message: &[u8]) -> Option<Self> {
        let [name @ .., version] = MAGIC;
        if message.strip_prefix(&name)?.first()? != &version {
            return Some(Self::Malformed);
        }
        let mut fields = Fields::of(message)?;
        Some(match (fields.take()?, fields.number()?) {
            ([1], _) => Self::Malformed,
            ([2], _) => Self::WrongToken,
            ([3], available_bytes) => Self::OverQuota { available_bytes },
            ([5], _) => Self::LockLimit,
            _ => Self::Failed,
        })
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Malformed => Self::new(
                ErrorKind::Protocol,
                "the request is malformed, oversized or of another version",
            ),
            Refusal::WrongToken => {
                Self::new(ErrorKind::WrongToken, "the token is not the server's")
            }
            Refusal::OverQuota { available_bytes } => Self::new(
                ErrorKind::OverQuota,
                format_args!("that is past the quota: the server can lend {available_bytes} now"),
            ),
            Refusal::LockLimit => Self::new(
                ErrorKind::LockLimit,
                "the server's locked-memory limit is too low: raise its `ulimit -l`",
            ),
            Refusal::Failed => {
                Self::new(ErrorKind::Io, "the server could not set the memory up: its log says why")
            }
        }
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn of(message: &'a [u8]) -> Option<Self> {
        message.strip_prefix(&MAGIC).map(Self)
    }

    fn take<const BYTES: usize>(&mut self) -> Option<[u8; BYTES]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    fn number(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn end(&self) -> bool {
        self.0.iter().all(|&padding| padding == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(hex: &str) -> Vec<u8> {
        hex.split_whitespace()
            .flat_map(|word| {
                (0..word.len())
                    .step_by(2)
                    .map(|at| u8::from_str_radix(&word[at..at + 2], 16).unwrap())
            })
            .collect()
    }

    #[test]
    fn version_1_reads_and_writes_its_golden_messages() {
        let [request, grant, refusal] = include_str!("../tests/protocol-v1.hex")
            .lines()
            .map(bytes)
            .collect::<Vec<_>>()
            .try_into()
            .unwrap();
        let token = Token::new("\u{feff}abc\r\n").unwrap();
        assert_eq!(
            (token.request(0x3000), token.admit(&[&request[..], &[0; 12]].concat())),
            (request, Ok(0x3000))
        );
        let wanted = Grant { address: 0x7000, window_bytes: 0x2000, keys: vec![1, 2] };
        assert_eq!((Grant::decode(&grant, 0x3000).unwrap(), wanted.encode()), (wanted, grant));
        let wanted = Refusal::OverQuota { available_bytes: 0x1000 };
        assert_eq!((Refusal::decode(&refusal), wanted.encode()), (Some(wanted), refusal));
    }

    #[test]
    fn reasons_keep_their_numbers_and_a_later_version_is_named_by_both_sides() {
        let refusal = |version, reason| [&b"OFR"[..], &[version, reason], &[0; 8]].concat();
        let over_quota = Refusal::OverQuota { available_bytes: 0 };
        let reasons = [
            Refusal::Malformed,
            Refusal::WrongToken,
            over_quota,
            Refusal::Failed,
            Refusal::LockLimit,
        ];
        for (number, reason) in (1..).zip(reasons) {
            let message = refusal(1, number);
            assert_eq!((Refusal::decode(&message), reason.encode()), (Some(reason), message));
        }
        assert_eq!(Refusal::decode(&refusal(1, 200)), Some(Refusal::Failed));

        let token = Token::new("secret").unwrap();
        let mut request = token.request(4096);
        request[3] = 2;
        for heard in [token.admit(&request).err(), Refusal::decode(&refusal(2, 2))] {
            assert!(Error::from(heard.unwrap()).to_string().ends_with("of another version"));
        }
        assert_eq!([Refusal::decode(&[]), Refusal::decode(&[0; 148])], [None; 2]);
    }

    #[test]
    fn no_damaged_message_admits_more_or_panics() {
        let (token, rng) = (Token::new("secret").unwrap(), &mut fastrand::Rng::with_seed(0));
        let grant = Grant { address: 1 << 40, window_bytes: 4096, keys: vec![7, 8] };
        for _ in 0..20_000 {
            let mut message = [token.request(4096), grant.encode()][rng.usize(..2)].clone();
            message.resize(rng.usize(1..70), 0);
            let at = rng.usize(..message.len());
            message[at] ^= rng.u8(1..);
            assert!(
                token.admit(&message).is_err() || (4..12).contains(&at),
                "only the size may differ"
            );
            assert!(Grant::decode(&message, 8192).ok().is_none_or(
                |grant| grant.keys.len() as u64 == 8192u64.div_ceil(grant.window_bytes)
            ));
        }
        assert!(Token::new(" \n").is_err() && !format!("{token:?}").contains(char::is_numeric));
    }
}
