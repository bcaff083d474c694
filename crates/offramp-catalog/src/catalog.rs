use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::names::{self, model, squash};
use crate::{Device, Error, Family, Link, LinkKind, Measurement, PerfClass, PerfDataset, json};

const VERSION: u64 = 1;
const MAX_ENTRIES: usize = 2000;
const MAX_ALIASES: usize = 32;

/// Families, devices, links and classes by capacity. The default is empty.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    hardware: Hardware,
    /// Those of the latest overlay first.
    classes: Vec<PerfClass>,
}

/// Our own document.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Hardware {
    version: u64,
    families: Vec<Family>,
    devices: Vec<Device>,
    links: Vec<Link>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    measurements: Vec<Measurement>,
}

#[derive(Deserialize)]
#[serde(expecting = "a catalog")]
struct Format {
    #[serde(rename = "schemaVersion")]
    schema_version: Option<IgnoredAny>,
    version: Option<u64>,
}

impl Catalog {
    /// The catalog that `cargo xtask codegen` builds from this crate's tables.
    pub fn builtin() -> Self {
        let hardware = json::parse(include_str!("../generated/hardware.json"));
        Self {
            hardware: hardware.expect("codegen validates it"),
            classes: PerfDataset::builtin().classes().to_vec(),
        }
    }

    /// Lays a document over this catalog: rigspark's JSON, or that of [`to_json`](Self::to_json).
    ///
    /// An entry replaces the one of its name, and classes are tried before those already here. Up
    /// to 2,000 entries, of up to 32 aliases each, are accepted. After a failure nothing has changed.
    pub fn overlay(&mut self, text: &str) -> Result<(), Error> {
        let format: Format = json::parse(text)?;
        if format.schema_version.is_some() {
            let mut classes = PerfDataset::parse(text)?.classes().to_vec();
            require!(classes.len() <= MAX_ENTRIES, "there are more than {MAX_ENTRIES} classes");
            self.classes.retain(|old| classes.iter().all(|new| new.id != old.id));
            classes.append(&mut self.classes);
            self.classes = classes;
            return Ok(());
        }
        require!(format.version.is_some(), "a catalog needs \"version\": {VERSION}");
        require!(
            format.version == Some(VERSION),
            "only version {VERSION} of a catalog is supported"
        );
        let Hardware { families, devices, links, measurements, .. } = json::parse(text)?;
        let entries = families.len() + devices.len() + links.len() + measurements.len();
        require!(entries <= MAX_ENTRIES, "there are more than {MAX_ENTRIES} entries");
        let aliases = devices.iter().map(|device| &device.aliases);
        require!(
            aliases.chain(links.iter().map(|link| &link.aliases)).all(|of| of.len() <= MAX_ALIASES),
            "an entry has more than {MAX_ALIASES} aliases"
        );

        let mut merged = self.clone();
        let Hardware { families: all_families, devices: all_devices, links: all_links, .. } =
            &mut merged.hardware;
        let same_id = |new: &Family| self.families().iter().position(|old| old.id == new.id);
        merge(all_families, families, same_id, |_, _| {});
        merge(all_devices, devices, |new| self.device_index(&new.name), inherit_identity);
        merge(
            all_links,
            links,
            |new| self.link_index(&new.name),
            |new, old| {
                new.aliases.extend(names_lacking(new.names(), old.names()));
            },
        );
        merged.hardware.measurements.splice(..0, measurements);
        merged.check()?;
        *self = merged;
        Ok(())
    }

    /// Everything but the classes, in our own format.
    pub fn to_json(&self) -> String {
        json::write(&Hardware { version: VERSION, ..self.hardware.clone() })
    }

    /// The families.
    pub fn families(&self) -> &[Family] {
        &self.hardware.families
    }

    /// The devices.
    pub fn devices(&self) -> &[Device] {
        &self.hardware.devices
    }

    /// The links.
    pub fn links(&self) -> &[Link] {
        &self.hardware.links
    }

    /// The classes by capacity, in the order in which they are tried.
    pub fn classes(&self) -> &[PerfClass] {
        &self.classes
    }

    /// The overlays' measurements, those of the latest first.
    pub fn measurements(&self) -> &[Measurement] {
        &self.hardware.measurements
    }

    /// The family with this id.
    pub fn family(&self, id: &str) -> Option<&Family> {
        self.families().iter().find(|family| family.id == id)
    }

    /// The device of this name. Case, spacing and brands such as "GeForce" do not matter.
    pub fn device(&self, name: &str) -> Result<&Device, Error> {
        self.device_index(name).map(|index| &self.devices()[index]).ok_or_else(|| {
            let entries = self.devices().iter().map(|device| (self.vendor(device), device.names()));
            names::unknown("device", name, entries)
        })
    }

    /// The device of this vendor, as a [`Family`] spells it, that has this PCI device id.
    pub fn device_by_pci_id(&self, vendor: &str, id: u16) -> Option<&Device> {
        self.devices().iter().find(|device| {
            self.vendor(device) == vendor
                && device.pci_ids.iter().any(|own| u16::from_str_radix(own, 16) == Ok(id))
        })
    }

    /// The link of this name. Case and spacing do not matter.
    pub fn link(&self, name: &str) -> Result<&Link, Error> {
        self.link_index(name).map(|index| &self.links()[index]).ok_or_else(|| {
            names::unknown("link", name, self.links().iter().map(|link| ("", link.names())))
        })
    }

    /// As [`link`](Self::link), among the drives.
    pub fn drive(&self, name: &str) -> Result<&Link, Error> {
        let is_drive = |link: &&Link| link.kind == LinkKind::Drive;
        self.link(name).ok().filter(is_drive).ok_or_else(|| {
            let drives = self.links().iter().filter(is_drive);
            names::unknown("drive", name, drives.map(|link| ("", link.names())))
        })
    }

    /// The entries whose names, family, vendor or kind contain `text`, whatever its case and
    /// spacing. The families are those of the devices found.
    pub fn search(&self, text: &str) -> Self {
        let wanted = squash(text);
        let has = |name: &String| squash(name).contains(&wanted);
        let (mut found, named) = (self.clone(), self.device(text).ok());
        let Hardware { families, devices, links, measurements, .. } = &mut found.hardware;
        devices.retain(|device| {
            let family = self.family(&device.family).map(|family| &family.label);
            device.names().chain([&device.family]).chain(family).any(has) || named == Some(device)
        });
        families.retain(|family| devices.iter().any(|device| device.family == family.id));
        links.retain(|link| link.names().any(has) || has(&link.kind.to_string()));
        measurements.retain(|made| self.device(&made.device).is_ok_and(|on| devices.contains(on)));
        found.classes.retain(|class| has(&class.id) || has(&class.label));
        found
    }

    /// Who makes the device of this name, such as `nvidia`. One that is not listed goes by its brand.
    pub fn vendor_of(&self, name: &str) -> Option<&str> {
        self.device(name)
            .ok()
            .map(|device| self.vendor(device))
            .or_else(|| crate::names::vendor(name))
    }

    fn vendor(&self, device: &Device) -> &str {
        self.family(&device.family).map_or("", |family| &family.vendor)
    }

    pub(crate) fn device_index(&self, name: &str) -> Option<usize> {
        let mut wanted = HashMap::new();
        self.devices().iter().position(|device| {
            let vendor = self.vendor(device);
            let wanted = wanted.entry(vendor).or_insert_with(|| model(name, vendor));
            device.names().any(|own| model(own, vendor) == *wanted)
        })
    }

    fn link_index(&self, name: &str) -> Option<usize> {
        let wanted = squash(name);
        self.links().iter().position(|link| link.names().any(|own| squash(own) == wanted))
    }

    fn check(&self) -> Result<(), Error> {
        let mut owners = HashMap::new();
        let mut claim = |space: &str, key: String, owner: usize| {
            require!(!key.is_empty(), "a name is empty");
            let first = *owners.entry(format!("{space} {key}")).or_insert(owner);
            require!(first == owner, "another entry is also called {key:?}");
            Ok(())
        };
        for (index, family) in self.families().iter().enumerate() {
            about("family", &family.id, || {
                claim("family", family.id.clone(), index)?;
                family.check()
            })?;
        }
        for (index, link) in self.links().iter().enumerate() {
            about("link", &link.name, || {
                link.names().try_for_each(|name| claim("link", squash(name), index))?;
                link.check()
            })?;
        }
        for (index, device) in self.devices().iter().enumerate() {
            about("device", &device.name, || {
                let (family, vendor) = (&device.family, self.vendor(device));
                require!(self.family(family).is_some(), "no family has the id {family:?}");
                device.names().try_for_each(|name| claim(vendor, model(name, vendor), index))?;
                device.host_link.iter().try_for_each(|name| self.link(name).map(drop))?;
                device.check()
            })?;
        }
        self.measurements().iter().try_for_each(|made| {
            about("measurement on", &made.device, || self.device(&made.device).and(made.check()))
        })
    }
}

fn about(what: &str, name: &str, check: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    check().map_err(|cause| {
        Error::new(crate::ErrorKind::InvalidData, format!("{what} {name:?}: {cause}"))
    })
}

/// Puts each of `new` in the place that `find` gives, once, or else at the end.
fn merge<T>(
    entries: &mut Vec<T>,
    new: Vec<T>,
    find: impl Fn(&T) -> Option<usize>,
    inherit: impl Fn(&mut T, &T),
) {
    let mut replaced = vec![false; entries.len()];
    for mut entry in new {
        match find(&entry).filter(|&index| !replaced[index]) {
            Some(index) => {
                inherit(&mut entry, &entries[index]);
                (entries[index], replaced[index]) = (entry, true);
            }
            None => entries.push(entry),
        }
    }
}

/// Whoever corrects one figure still wants the device to be found, and to have a size and a link.
fn inherit_identity(new: &mut Device, old: &Device) {
    new.aliases.extend(names_lacking(new.names(), old.names()));
    if new.pci_ids.is_empty() {
        new.pci_ids.clone_from(&old.pci_ids);
    }
    new.memory_bytes = new.memory_bytes.take().or_else(|| old.memory_bytes.clone());
    new.host_link = new.host_link.take().or_else(|| old.host_link.clone());
}

fn names_lacking<'a>(
    new: impl Iterator<Item = &'a String>,
    old: impl Iterator<Item = &'a String>,
) -> Vec<String> {
    let new = Vec::from_iter(new);
    old.filter(|name| !new.contains(name)).cloned().collect()
}
