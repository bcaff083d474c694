//! GGUF headers: whole, split, and damaged.

use std::fs;

use offramp_model::{Description, Error, ErrorKind, Role};
use offramp_testing::gguf::Gguf;

fn open(file: &Gguf) -> Result<Description, Error> {
    let folder = tempfile::tempdir().unwrap();
    // Ollama's blobs have no extension.
    file.save(folder.path().join("blob"));
    Description::open(folder.path().join("blob"))
}

fn attention(model: &Description) -> Vec<Role> {
    let roles = model.parts().iter().map(|part| part.role);
    roles.filter(|role| matches!(role, Role::Attention { .. })).collect()
}

#[test]
fn tensors_get_their_roles_sizes_and_order_of_use() {
    let model = open(&Gguf::mixture()).unwrap();
    let found =
        model.parts().iter().map(|part| (&part.name[..], part.role, part.stored_bytes.unwrap()));
    let experts = Role::Experts { count: 4, active: 1 };
    let attention = Role::Attention { kv_values: 64, queries_per_key: 2, window: None };
    assert_eq!(
        Vec::from_iter(found),
        [
            ("blk.0.attn_output.weight", Role::Dense, 8192),
            ("blk.0.attn", attention, 0),
            ("blk.0.ffn_up_exps.weight", experts, 13_824),
            ("blk.1.attn_output.weight", Role::Dense, 8192),
            ("blk.1.attn", attention, 0),
            ("blk.1.ffn_up_exps.weight", experts, 13_824),
            ("output_norm.weight", Role::Dense, 480),
            ("output.weight", Role::Head, 6800),
            ("token_embd.weight", Role::Lookup, 6800),
        ]
    );
    assert_eq!(
        (model.architecture(), model.layers(), model.longest_context()),
        ("toy", 2, Some(512))
    );
    assert_eq!((model.weight_bytes().unwrap(), model.parameters()), (58_112, 70_264));
    assert_eq!(model.decoder().unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn layers_may_differ_in_their_heads_and_windows() {
    let file = Gguf::mixture()
        .list("toy.attention.head_count_kv", 5, &[4i32, 1].map(|heads| heads.to_le_bytes().into()))
        .list("toy.attention.sliding_window_pattern", 7, &[vec![1], vec![0]])
        .number("toy.attention.sliding_window", 128)
        .number("toy.attention.key_length", 24);
    assert_eq!(
        attention(&open(&file).unwrap()),
        [
            Role::Attention { kv_values: 4 * (24 + 16), queries_per_key: 1, window: Some(128) },
            Role::Attention { kv_values: 24 + 16, queries_per_key: 4, window: None },
        ]
    );
}

#[test]
fn any_file_of_a_split_model_stands_for_all_of_them() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] =
        [1, 2].map(|at| folder.path().join(format!("a-b-0000{at}-of-00002.gguf")));
    Gguf::mixture().number("split.count", 2).save(&first);
    assert!(Description::open(&first).unwrap_err().to_string().contains("00002-of-00002"));
    Gguf::default().tensor("blk.1.ffn_norm.weight", &[64], Gguf::F16, 128).save(&second);
    for path in [&first, &second] {
        assert_eq!(Description::open(path).unwrap().weight_bytes().unwrap(), 58_112 + 128);
    }
    fs::rename(&first, folder.path().join("renamed.gguf")).unwrap();
    let error = Description::open(folder.path().join("renamed.gguf")).unwrap_err();
    assert!(error.to_string().contains("one of 2 files"), "{error}");
}

#[test]
fn a_bad_header_names_its_cause() {
    for (file, cause) in [
        (Gguf::default(), "general.architecture"),
        (Gguf::default().text("general.architecture", "\x1b[2J"), "\\u{1b}[2J.block_count"),
        (Gguf::mixture().number("toy.block_count", 5000), "limit of 1024"),
        (Gguf::mixture().number("toy.expert_used_count", 5), "only 4 experts"),
        (Gguf::mixture().tensor("x", &[1], 999, 0), "type 999"),
        (Gguf::mixture().tensor("x", &[1 << 40; 4], Gguf::F16, 0), "truncated"),
        (Gguf::mixture().list("nested", 9, &[vec![]]), "type 9"),
    ] {
        let message = open(&file).unwrap_err().to_string();
        assert!(message.contains("blob") && message.contains(cause), "{message}");
    }
}

#[test]
fn damage_anywhere_gives_an_answer_and_a_cut_anywhere_a_refusal() {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(0));
    let path = folder.path().join("model.gguf");
    Gguf::mixture().save(&path);
    let whole = fs::read(&path).unwrap();
    // Before the vocabulary, and after it.
    let places = Vec::from_iter((0..120).chain(18_100..18_800));
    let mut refused = 0;
    for _ in 0..500 {
        let mut bytes = whole.clone();
        bytes[places[rng.usize(..places.len())]] = rng.u8(..);
        fs::write(&path, bytes).unwrap();
        refused += usize::from(Description::open(&path).is_err());
        fs::write(&path, &whole[..rng.usize(..whole.len())]).unwrap();
        assert!(Description::open(&path).unwrap_err().to_string().contains("truncated"));
    }
    assert!((100..500).contains(&refused), "{refused}");
}
