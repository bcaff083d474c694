//! The rules by which rigspark accepts a catalog.

use std::collections::HashSet;
use std::net::Ipv6Addr;

use super::{Document, PerfClass};
use crate::Error;
use crate::error::require;
use crate::json::MAX_EXACT;

pub(crate) const VENDORS: [&str; 5] = ["apple", "nvidia", "amd", "intel", "none"];
pub(crate) const KINDS: [&str; 3] = ["discrete", "unified", "cpu"];
const BACKENDS: [&str; 5] = ["ollama", "llamacpp", "mlx", "lmstudio", "bitnet"];
const TRUST_TIERS: [&str; 2] = ["session-verified", "spec-grade"];
const SCHEMES_WITH_HOSTS: [&str; 5] = ["http", "https", "ftp", "ws", "wss"];

pub(super) fn accept(mut document: Document) -> Result<Document, Error> {
    let Document { generated_at, classes, .. } = &mut document;
    require!(
        generated_at.ends_with('Z') && humantime::parse_rfc3339(generated_at).is_ok(),
        "generatedAt {generated_at:?} is not an RFC 3339 time that ends in Z"
    );
    require!(!classes.is_empty(), "there are no classes");
    let mut ids = HashSet::new();
    for class in &*classes {
        require!(ids.insert(&class.id), "two classes have the id {:?}", class.id);
        check_class(class)
            .map_err(|cause| Error::new(cause.kind(), format!("class {:?}: {cause}", class.id)))?;
    }
    let mut sorted = Vec::from_iter(&*classes);
    sorted.sort_by_key(|class| (&class.vendor, &class.kind, class.min_bytes as u64));
    for [low, high] in sorted.array_windows() {
        require!(
            (&low.vendor, &low.kind) != (&high.vendor, &high.kind)
                || low.max_bytes <= high.min_bytes,
            "the ranges of classes {:?} and {:?} overlap",
            low.id,
            high.id
        );
    }
    for PerfClass { label, sources, .. } in classes {
        let urls = sources.efficiency_by_backend.iter_mut().flatten().map(|(_, by)| &mut by.url);
        for text in urls.chain([label, &mut sources.bandwidth, &mut sources.efficiency]) {
            *text = strip_ansi_escapes::strip_str(&*text).replace(char::is_control, "");
        }
    }
    Ok(document)
}

fn check_class(class: &PerfClass) -> Result<(), Error> {
    let PerfClass { id, label, vendor, kind, min_bytes, max_bytes, sources, .. } = class;
    let is_share = |value: f64| value > 0.0 && value <= 1.0;
    let is_positive = |value: f64| value > 0.0 && value.is_finite();
    require!(
        !id.is_empty() && id.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-')),
        "an id has only lower-case letters, digits and hyphens"
    );
    require!(
        [label, &sources.bandwidth, &sources.efficiency].iter().all(|text| !text.is_empty()),
        "its label or a source is empty"
    );
    require!(VENDORS.contains(&vendor.as_str()), "vendor {vendor:?} is not one of {VENDORS:?}");
    require!(KINDS.contains(&kind.as_str()), "kind {kind:?} is not one of {KINDS:?}");
    require!(is_positive(class.mem_bandwidth_gbps), "memBandwidthGBps must be positive");
    require!(is_share(class.efficiency), "efficiency must be above 0 and at most 1");
    require!(
        [min_bytes, max_bytes].iter().all(|bytes| bytes.fract() == 0.0)
            && (0.0..*max_bytes).contains(min_bytes)
            && *max_bytes <= MAX_EXACT,
        "minBytes and maxBytes must be whole, with 0 <= minBytes < maxBytes < 2^53"
    );
    let values = || class.efficiency_by_backend.iter().flatten();
    let sourced = || sources.efficiency_by_backend.iter().flatten();
    require!(
        values().map(|(name, _)| name).eq(sourced().map(|(name, _)| name)),
        "efficiencyByBackend and its sources name different back ends"
    );
    for ((name, &value), (_, source)) in values().zip(sourced()) {
        require!(BACKENDS.contains(&name.as_str()), "back end {name:?} is not one of {BACKENDS:?}");
        require!(is_share(value), "the efficiency of {name} must be above 0 and at most 1");
        require!(source.value == value, "the efficiency of {name} differs from its source's value");
        require!(
            TRUST_TIERS.contains(&source.trust_tier.as_str()),
            "the trustTier of {name} is not one of {TRUST_TIERS:?}"
        );
        require!(
            is_positive(source.basis_bytes_per_token),
            "the basisBytesPerToken of {name} must be positive"
        );
        require!(is_url(&source.url), "the url of {name}, {:?}, is not a URL", source.url);
    }
    Ok(())
}

/// A WHATWG parser refuses only a bad scheme, host or port. A whole one would bring Unicode's tables.
fn is_url(text: &str) -> bool {
    let text = text.trim_matches(|letter| letter <= ' ').replace(['\t', '\n', '\r'], "");
    let Some((scheme, rest)) = text.split_once(':') else { return false };
    if !scheme.starts_with(|letter: char| letter.is_ascii_alphabetic())
        || !scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
    {
        return false;
    }
    if !SCHEMES_WITH_HOSTS.contains(&scheme.to_lowercase().as_str()) {
        return true;
    }
    let authority = rest.trim_start_matches(['/', '\\']).split(['/', '\\', '?', '#']).next();
    let address = authority.and_then(|authority| authority.rsplit('@').next()).unwrap_or_default();
    let (host, port) =
        address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, ""));
    let is_forbidden = |letter: char| letter.is_control() || " %:<>[]^|".contains(letter);
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(literal) => literal.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && !host.contains(is_forbidden),
    };
    is_host && (port.is_empty() || port.parse::<u16>().is_ok())
}
