use offramp_model::text::Tokenizer;
use serde_json::{Map, json};

use crate::{bytes_file, folder, streamed};

const SPECIAL: u32 = 256;
const WORD: u32 = 257;
const UNKNOWN: u32 = u32::MAX;

/// Ids below 256 are bytes. A byte-level word is ` é` and the first two bytes of `中`.
fn tokenizer(is_byte_level: bool) -> (Tokenizer, &'static [u8]) {
    let mut file = bytes_file();
    if is_byte_level {
        let mut spare = '\u{100}'..;
        let spelled = (0..=255_u8).map(|byte| match byte {
            0x21..=0x7e | 0xa1..=0xac | 0xae.. => (char::from(byte).to_string(), byte.into()),
            _ => (spare.next().unwrap().to_string(), byte.into()),
        });
        file["model"]["vocab"] = spelled.collect::<Map<_, _>>().into();
        file["decoder"] =
            json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    }
    let (word, bytes): (_, &[u8]) =
        if is_byte_level { ("ĠÃ©ä¸", b" \xc3\xa9\xe4\xb8") } else { ("ok", b"ok") };
    file["model"]["vocab"]["<s>"] = SPECIAL.into();
    file["model"]["vocab"][word] = WORD.into();
    let folder =
        folder(&json!({"tokenizer.json": file, "tokenizer_config.json": {"bos_token": "<s>"}}));
    (Tokenizer::open(&folder).unwrap(), bytes)
}

fn ids(bytes: &[u8]) -> Vec<u32> {
    bytes.iter().map(|&byte| byte.into()).collect()
}

#[test]
fn any_ids_give_every_character_as_soon_as_it_is_whole() {
    let mut rng = fastrand::Rng::with_seed(1);
    for is_byte_level in [false, true] {
        let (tokenizer, word) = tokenizer(is_byte_level);
        let bytes_of = |ids: &[u32]| -> Vec<u8> {
            let bytes = |&id| {
                if id == WORD { word.to_vec() } else { u8::try_from(id).into_iter().collect() }
            };
            ids.iter().flat_map(bytes).collect()
        };
        let lossy = |ids: &[u32]| -> String {
            let marks =
                |stray: usize| "\u{fffd}".repeat(if is_byte_level { stray.min(1) } else { stray });
            bytes_of(ids)
                .utf8_chunks()
                .map(|it| it.valid().to_owned() + &marks(it.invalid().len()))
                .collect()
        };
        for _ in 0..1000 {
            let mut all = Vec::new();
            for _ in 0..rng.usize(..12) {
                let character =
                    rng.choice(["a", "\n", "é", "中", "😀", "\u{fffd}"]).unwrap().as_bytes();
                all.extend(match rng.u8(..5) {
                    0 => vec![rng.choice([SPECIAL, WORD, UNKNOWN]).unwrap()],
                    1 => vec![rng.u32(..256)],
                    2 => ids(&character[..rng.usize(..character.len())]),
                    _ => ids(character),
                });
            }
            let (mut stream, mut shown) = (tokenizer.stream(&[]), String::new());
            for (at, &id) in all.iter().enumerate() {
                shown += &stream.push(id).unwrap();
                let so_far = lossy(&all[..=at]);
                let held = so_far.strip_prefix(&shown).unwrap();
                assert!(
                    held.chars().count() <= 3 && held.chars().all(|c| c == '\u{fffd}'),
                    "{all:?}"
                );
                // What follows a prompt is the rest of the text, but for the prompt's own stray bytes.
                let rest = streamed(&tokenizer, &all[..=at], &all[at + 1..]);
                let whole = lossy(&all);
                assert!(
                    [&shown, &so_far].iter().any(|start| format!("{start}{rest}") == whole),
                    "{all:?} {at}"
                );
            }
            assert_eq!(shown + &stream.finish(), lossy(&all), "{all:?}");
        }
    }
}

#[test]
fn stray_bytes_are_shown_once() {
    for is_byte_level in [false, true] {
        let (tokenizer, _) = tokenizer(is_byte_level);
        for (prompt, reply, wanted) in [
            (&b"x"[..], &b"go\n\xe2ok"[..], "go\n\u{fffd}ok"),
            ("x\u{fffd}".as_bytes(), b"ok", "ok"),
            (b"x\xe4\xb8", b"ok", "ok"),
            (b"x\xe4\xb8", b"", ""),
            (b"x\xe4\xb8", b"\xad", "中"),
            (b"x", b"ok\xe4", "ok\u{fffd}"),
        ] {
            assert_eq!(streamed(&tokenizer, &ids(prompt), &ids(reply)), wanted);
        }
        // A long run of them is not held back, so the work for a token does not grow.
        let mut stream = tokenizer.stream(&[0xe4; 10_000]);
        assert_eq!(stream.push(0xe4).unwrap(), "");
        assert!((0..10_000).all(|_| stream.push(0xe4).unwrap() == "\u{fffd}"));
    }
}

#[test]
fn only_the_start_of_a_text_loses_its_space() {
    let settings = json!({"tokenizer_class": "LlamaTokenizer"});
    let mut file = bytes_file();
    file["model"]["vocab"]["▁"] = 256.into();
    let folder = folder(&json!({"tokenizer.json": file, "tokenizer_config.json": settings}));
    let (tokenizer, start) = (Tokenizer::open(&folder).unwrap(), 257);
    assert_eq!(streamed(&tokenizer, &[start], &[256, 256, 97]), " a");
    assert_eq!(streamed(&tokenizer, &[start, 97, start], &[256, 98]), " b");
}
