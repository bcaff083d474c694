//! The manual's links lead somewhere, and none of its examples escapes the compiler.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Each page's path from the root, and its text.
fn pages() -> Vec<(PathBuf, String)> {
    let folders = ["docs", "docs/guides", "docs/internals", "docs/reference"].map(Path::new);
    let docs = folders.into_iter().flat_map(|folder| {
        let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
        entries.map(|entry| folder.join(entry.unwrap().file_name()))
    });
    let names = docs.filter(|name| name.extension() == Some("md".as_ref()));
    let read =
        |name: PathBuf| (name.clone(), fs::read_to_string(Path::new(ROOT).join(name)).unwrap());
    names.chain(["README.md".into(), "CHANGELOG.md".into()]).map(read).collect()
}

fn anchors(page: &str) -> impl Iterator<Item = String> {
    let headings = page.lines().filter(|line| line.starts_with('#'));
    headings.map(|heading| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    })
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let mut broken = Vec::new();
    for (name, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let page = Path::new(ROOT).join(&name);
            let target = if file.is_empty() { page } else { page.with_file_name(file) };
            let has_heading = |text: String| anchors(&text).any(|heading| heading == anchor);
            if !target.exists()
                || !(anchor.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))
            {
                broken.push(format!("{}: {link}", name.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_page_with_rust_in_it_is_a_doctest() {
    for (name, _) in pages().iter().filter(|(_, text)| text.contains("```rust")) {
        let inclusion = format!("\"../../../{}\"", name.display());
        assert!(
            include_str!("../src/lib.rs").contains(&inclusion),
            "add {inclusion} to src/lib.rs"
        );
    }
}
