//! Each library's features and public items, committed so that a change to them is deliberate.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use regex::{Captures, Regex};
use serde_json::Value;

use crate::cargo::{cargo, metadata, published};
use crate::codegen::emit;

/// Compiler details, which no program can name.
const UNSTABLE_TRAITS: [&str; 3] = ["Freeze", "StructuralPartialEq", "UnsafeUnpin"];

#[derive(Args)]
pub(crate) struct Options {
    /// Write nothing, and fail if a committed listing differs
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    // Together, the workspace's members turn on every feature that needs no toolkit.
    let mut doc = cargo("doc --quiet --workspace --no-deps --lib");
    doc.args(["--features", "offramp/jemalloc,offramp/optim,offramp-transfer/testing"]);
    doc.args(["--features", "offramp-unify/below-jemalloc"]);
    doc.env("RUSTDOC", std::path::absolute("xtask/rustdoc-json")?);
    doc.env("RUSTDOCFLAGS", "-Zunstable-options --output-format json");
    ensure!(doc.status()?.success(), "rustdoc failed");

    let metadata = metadata()?;
    let docs = Path::new(metadata["target_directory"].as_str().context("no target")?).join("doc");
    for package in published(&metadata) {
        let name = package["name"].as_str().context("a package has no name")?;
        let mut lines = features(package);
        // Neither door has a Rust API. The command's own tests list its flags and its JSON.
        if !["offramp-cli", "offramp-preload"].contains(&name) {
            let library = name.replace('-', "_");
            lines.extend(items(&docs.join(format!("{library}.json")), &library)?);
        }
        emit(&format!("crates/{name}/api.txt"), &(lines.join("\n") + "\n"), options.check, "api")?;
    }
    Ok(())
}

fn features(package: &Value) -> Vec<String> {
    let features = package["features"].as_object().into_iter().flatten();
    let line = |(name, implied): (&String, &Value)| match name.as_str() {
        "default" => format!("default features {implied}"),
        _ => format!("feature {name}"),
    };
    features.map(line).collect()
}

/// One line an item. A type's traits share a line, and their methods are left out.
fn items(rustdoc_json: &Path, library: &str) -> Result<Vec<String>> {
    let api = public_api::Builder::from_rustdoc_json(rustdoc_json)
        .omit_blanket_impls(true)
        .include_function_parameter_names(true)
        .build()?;
    let shorten = shortener(library)?;
    let implementation = Regex::new(r"^impl(?:<.*?>)? (.+) for (.+)$")?;
    let (mut lines, mut traits) = (Vec::new(), BTreeMap::<String, BTreeSet<String>>::new());
    let mut implementations = HashSet::new();
    for item in api.items() {
        let line = shorten(&item.to_string());
        if let Some((_, [name, target])) = implementation.captures(&line).map(|all| all.extract()) {
            implementations.insert(item.id());
            let target = target.split(" where ").next().unwrap_or(target);
            if !UNSTABLE_TRAITS.contains(&name.trim_start_matches('!')) {
                traits.entry(target.to_owned()).or_default().insert(name.to_owned());
            }
        } else if !line.starts_with("impl") {
            lines.push((item.parent_id(), line));
        }
    }
    lines.retain(|(parent, line)| {
        line.starts_with("pub type") || !parent.is_some_and(|id| implementations.contains(&id))
    });
    let traits = traits
        .into_iter()
        .map(|(target, names)| format!("{target}: {}", Vec::from_iter(names).join(" + ")));
    Ok(lines.into_iter().map(|(_, line)| line).chain(traits).collect())
}

/// Drops the modules from other crates' paths, since rustdoc gives private ones, which may move.
fn shortener(library: &str) -> Result<impl Fn(&str) -> String> {
    let path = Regex::new(r"\b([a-z]\w*)::((?:[a-z]\w*::)*)(\w)")?;
    Ok(move |line: &str| {
        let shortened = path.replace_all(line, |found: &Captures| {
            let (_, [root, modules, rest]) = found.extract();
            match root {
                "std" if modules.starts_with("io::") => format!("io::{rest}"),
                "core" if modules == "error::" => format!("std::{rest}"),
                "alloc" | "core" | "std" => rest.to_owned(),
                _ if root == library => format!("{modules}{rest}"),
                _ => format!("{root}::{rest}"),
            }
        });
        shortened.into_owned()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_our_own_modules_stay_in_a_path() {
        let shorten = super::shortener("ours").unwrap();
        let line = "pub fn ours::text::read(a: other::private::Id) -> std::io::error::Result<alloc::string::String>";
        assert_eq!(shorten(line), "pub fn text::read(a: other::Id) -> io::Result<String>");
    }
}
