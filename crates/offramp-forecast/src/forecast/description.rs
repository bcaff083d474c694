//! A machine as its user knows it: by names and sizes.

use std::path::PathBuf;

use bytesize::ByteSize;
use offramp_catalog::{Basis, Catalog, Device, Link, LinkKind, Match, Workload};

use super::found_gpu::FoundGpu;
use super::setup::{MEASURED_ERROR, Priced, Processor, Setup, Speed};
use super::shape::MAX_BYTES;
use crate::calibration::{Duplex, Profile, Rate, Streaming};
use crate::{Error, ErrorKind};

const USUAL_CPU: &str = "DDR4-3200 x2";
const USUAL_GPU_LINK: &str = "PCIe 4.0 x16";
const USUAL_DRIVE: &str = "NVMe PCIe 3.0";
/// Both it and Offramp's decoder are bound by the memory's bandwidth.
const BACKEND: &str = "llamacpp";
/// The model whose size chooses among a user's measurements.
const TYPICAL_MODEL: (u64, u32) = (16_000_000_000, 32);
/// Stands for a latency that the catalog lacks.
const USUAL_LATENCY_SECONDS: f64 = 50e-6;

/// A machine to forecast for. What is left out is assumed, and [`Setup::notes`] says so.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Description {
    pub(super) gpu: Option<String>,
    pub(super) gpu_memory_bytes: Option<u64>,
    pub(super) gpu_link: Option<String>,
    pub(super) cpu: Option<String>,
    pub(super) host_memory_bytes: Option<u64>,
    pub(super) disk: Option<String>,
    pub(super) profile: Option<(Profile, PathBuf)>,
    /// What a topology says, for want of a name or a measurement.
    pub(super) found_gpu: Option<FoundGpu>,
    pub(super) found_host_memory_bytes: Option<u64>,
    pub(super) likely_disk: Option<&'static str>,
}

impl Description {
    /// Computes on this GPU. In a topology, it takes the slot of the one there.
    pub fn gpu(self, name: impl Into<String>) -> Self {
        Self { gpu: Some(name.into()), ..self }
    }

    /// Computes on the CPU.
    pub fn without_gpu(self) -> Self {
        Self { gpu: None, gpu_memory_bytes: None, gpu_link: None, found_gpu: None, ..self }
    }

    /// Sets the GPU's memory. A GPU that the catalog lacks is then known by its vendor and this.
    pub fn gpu_memory_bytes(self, bytes: u64) -> Self {
        Self { gpu_memory_bytes: Some(bytes), ..self }
    }

    /// Sets the GPU's link: a name in the catalog, or a rate such as `25GB/s`.
    pub fn gpu_link(self, name_or_rate: impl Into<String>) -> Self {
        Self { gpu_link: Some(name_or_rate.into()), ..self }
    }

    /// Names the CPU's memory, such as `DDR5-5600 x2`. It matters only without a GPU.
    pub fn cpu(self, name: impl Into<String>) -> Self {
        Self { cpu: Some(name.into()), ..self }
    }

    /// Sets the host's memory.
    pub fn host_memory_bytes(self, bytes: u64) -> Self {
        Self { host_memory_bytes: Some(bytes), ..self }
    }

    /// Sets the drive: a name in the catalog, or a rate such as `3.5GB/s`.
    pub fn disk(self, name_or_rate: impl Into<String>) -> Self {
        Self { disk: Some(name_or_rate.into()), ..self }
    }

    /// Uses these measurements for each part that is not named, with the drive that holds `path`.
    pub fn profile(self, profile: Profile, path: impl Into<PathBuf>) -> Self {
        Self { profile: Some((profile, path.into())), ..self }
    }

    /// Looks every figure up: by measurement, else by name, else by capacity.
    pub fn resolve(&self, catalog: &Catalog) -> Result<Setup, Error> {
        let (mut named, mut notes) = (self.clone(), Vec::new());
        if let (None, Some(bytes)) = (self.host_memory_bytes, self.found_host_memory_bytes) {
            let device = self.gpu.as_ref().and_then(|name| catalog.device(name).ok());
            if let Some(device) = device.filter(|device| shares_host_memory(device, catalog)) {
                return Err(bad(format!(
                    "{} has only the host's memory: give its size",
                    device.name
                )));
            }
            if self.gpu.is_some() || self.cpu.is_some() {
                notes.push(format!(
                    "Host memory is not given, so the machine's {} is assumed.",
                    ByteSize(bytes)
                ));
            }
            named.host_memory_bytes = Some(bytes);
        }
        if let (None, Some(found)) = (&self.gpu, &self.found_gpu) {
            let unknown = || bad("the topology does not tell which GPU it has: name one, or none");
            named.gpu = Some(found.name(catalog).ok_or_else(unknown)?);
            named.gpu_memory_bytes = self.gpu_memory_bytes.or(found.memory_bytes);
        }
        named.look_up(catalog, notes)
    }

    fn look_up(&self, catalog: &Catalog, mut notes: Vec<String>) -> Result<Setup, Error> {
        let host_memory_bytes = self
            .host_memory_bytes
            .ok_or_else(|| bad("the size of host memory is not known: give it"))?;
        if host_memory_bytes.max(self.gpu_memory_bytes.unwrap_or(0)) > MAX_BYTES {
            return Err(bad("a memory's size overflows: the limit is 1 PiB"));
        }
        let (compute, speed) = self.compute(catalog, &mut notes)?;
        let gpu_memory_bytes = self.own_gpu_memory(catalog)?;
        let gpu_link =
            gpu_memory_bytes.map(|_| self.link_to_gpu(catalog, &mut notes)).transpose()?;
        let (disk, disk_link, streaming) = self.drive(catalog, &mut notes)?;
        Ok(Setup {
            streaming,
            processor: match self.gpu.as_ref().map(|name| catalog.vendor_of(name)) {
                None => Processor::Cpu,
                Some(Some("nvidia")) => Processor::NvidiaGpu,
                Some(_) => Processor::OtherGpu,
            },
            links: gpu_link.iter().map(|(_, link)| *link).chain([disk_link]).collect(),
            compute,
            gpu_memory_bytes,
            gpu_link: gpu_link.map(|(priced, _)| priced),
            host_memory_bytes,
            disk,
            speed,
            notes,
        })
    }

    fn compute(
        &self,
        catalog: &Catalog,
        notes: &mut Vec<String>,
    ) -> Result<(Priced, Speed), Error> {
        let named = self.gpu.as_deref().or(self.cpu.as_deref());
        let measured = self.profile.as_ref().and_then(|(profile, _)| profile.compute());
        if let (None, Some(cpu)) = (named, measured) {
            let speed = Speed {
                bytes_per_second: cpu.bytes_per_second,
                seconds_per_layer: cpu.seconds_per_layer,
                products: Some([cpu.products_per_second, cpu.attention_products_per_second]),
                error: cpu.spread.max(MEASURED_ERROR),
            };
            return Ok((Priced::new("this CPU", cpu.bytes_per_second, Basis::Measured), speed));
        }
        let name = named.unwrap_or_else(|| {
            notes.push(format!(
                "The CPU is neither named nor calibrated, so {USUAL_CPU} is assumed."
            ));
            USUAL_CPU
        });
        let work = Workload::new(BACKEND, TYPICAL_MODEL.0, TYPICAL_MODEL.1);
        let found = catalog.estimate(name, self.gpu_memory_bytes, &work).map_err(bad)?;
        if let Err(unknown) = catalog.device(name) {
            notes.push(format!("The GPU is priced by its memory's size alone, since {unknown}."));
        }
        let basis =
            if found.matched_by == Match::Measurement { Basis::Measured } else { Basis::Fitted };
        let speed = Speed {
            bytes_per_second: found.bytes_per_second,
            seconds_per_layer: found.seconds_per_layer,
            products: None,
            error: found.error,
        };
        Ok((Priced::new(found.device, found.bytes_per_second, basis), speed))
    }

    /// `None` if compute shares the host's memory.
    fn own_gpu_memory(&self, catalog: &Catalog) -> Result<Option<u64>, Error> {
        let Some(name) = &self.gpu else {
            return match (self.gpu_memory_bytes, &self.gpu_link) {
                (None, None) => Ok(None),
                _ => Err(bad("a GPU's memory or link is given, but no GPU is named")),
            };
        };
        let Ok(device) = catalog.device(name) else { return Ok(self.gpu_memory_bytes) };
        if shares_host_memory(device, catalog) {
            return match self.gpu_memory_bytes {
                None => Ok(None),
                Some(_) => {
                    Err(bad(format!("{} has only the host's memory: give that", device.name)))
                }
            };
        }
        let listed = device.memory_bytes.as_ref().map(|bytes| (bytes.value as u64).min(MAX_BYTES));
        let unknown =
            || bad(format!("the size of the memory of {} is not known: give it", device.name));
        self.gpu_memory_bytes.or(listed).ok_or_else(unknown).map(Some)
    }

    fn link_to_gpu(
        &self,
        catalog: &Catalog,
        notes: &mut Vec<String>,
    ) -> Result<(Priced, Duplex), Error> {
        let device = self.gpu.as_ref().and_then(|name| catalog.device(name).ok());
        let mut measured = self.profile.iter().flat_map(|(profile, _)| profile.gpus());
        let measured = measured.find(|gpu| match device {
            Some(device) => catalog.device(&gpu.name).is_ok_and(|same| same == device),
            None => self.found_gpu.as_ref().is_some_and(|found| found.is_called(&gpu.name)),
        });
        if let (None, Some(gpu)) = (&self.gpu_link, measured) {
            let rate = gpu.link.inward.bytes_per_second;
            return Ok((Priced::new("this GPU's link", rate, Basis::Measured), gpu.link));
        }
        let listed = device.and_then(|device| device.host_link.as_deref());
        let slot = self.found_gpu.as_ref().and_then(|found| found.link_bytes_per_second);
        let own = listed.and_then(|name| nominal_rate(catalog.link(name).ok()?));
        let slot =
            slot.map(|rate| rate as f64).filter(|&slot| own.is_none_or(|own| slot < own * 0.99));
        if let (None, Some(priced)) =
            (&self.gpu_link, slot.and_then(|rate| price_slot(rate, catalog)))
        {
            return Ok(priced);
        }
        let name = self.gpu_link.as_deref().or(listed).unwrap_or_else(|| {
            notes.push(format!("The GPU's link is not known, so {USUAL_GPU_LINK} is assumed."));
            USUAL_GPU_LINK
        });
        price(name, || catalog.link(name))
    }

    fn drive(
        &self,
        catalog: &Catalog,
        notes: &mut Vec<String>,
    ) -> Result<(Priced, Duplex, Option<Streaming>), Error> {
        let measured = self.profile.as_ref().and_then(|(profile, path)| profile.drive(path));
        if let (None, Some(drive)) = (&self.disk, measured) {
            // The drive is slower while the CPU decodes, and a forecast for the CPU goes by that rate.
            let streaming = drive.streaming.filter(|_| self.gpu.is_none());
            let rate =
                streaming.map_or(drive.link.inward.bytes_per_second, |on| on.bytes_per_second);
            return Ok((Priced::new(&drive.name, rate, Basis::Measured), drive.link, streaming));
        }
        let name = self.disk.as_deref().unwrap_or_else(|| {
            let name = self.likely_disk.unwrap_or(USUAL_DRIVE);
            notes.push(format!("The drive is neither named nor calibrated, so {name} is assumed."));
            name
        });
        price(name, || catalog.drive(name)).map(|(priced, link)| (priced, link, None))
    }
}

/// Reads `text` as a rate if it ends in `/s`, and else has `find` look it up.
fn price<'a>(
    text: &str,
    find: impl FnOnce() -> Result<&'a Link, offramp_catalog::Error>,
) -> Result<(Priced, Duplex), Error> {
    let duplex = |inward, outward, latency_seconds| Duplex {
        inward: Rate { bytes_per_second: inward, latency_seconds },
        outward: Rate { bytes_per_second: outward, latency_seconds },
    };
    let example = "a rate such as 3.5GB/s";
    if let Some(size) = text.trim().strip_suffix(['s', 'S']).and_then(|rest| rest.strip_suffix('/'))
    {
        if ["Mb", "Gb", "bit"].iter().any(|unit| size.trim_end().ends_with(unit)) {
            return Err(bad(format!("{text:?} may be in bits: give bytes, as in {example}")));
        }
        let rate = size.trim().parse().ok().map(|ByteSize(bytes)| bytes);
        let rate = rate.filter(|rate| (1000..=MAX_BYTES).contains(rate));
        let rate = rate.ok_or_else(|| bad(format!("{text:?} is not {example}")))? as f64;
        let priced = Priced::new("as given", rate, Basis::Specified);
        return Ok((priced, duplex(rate, rate, USUAL_LATENCY_SECONDS)));
    }
    let link = find().map_err(|cause| bad(format!("{cause}; or give {example}")))?;
    let inward = &link.bytes_per_second;
    let outward = link.write_bytes_per_second.as_ref().unwrap_or(inward);
    let latency = link.latency_seconds.as_ref().map_or(USUAL_LATENCY_SECONDS, |known| known.value);
    let priced = Priced::new(&link.name, inward.value, inward.basis);
    Ok((priced, duplex(inward.value, outward.value, latency)))
}

/// Prices a link that is known by its nominal rate, from the catalog's nearest.
fn price_slot(rate: f64, catalog: &Catalog) -> Option<(Priced, Duplex)> {
    let buses = catalog.links().iter().filter(|link| link.kind != LinkKind::Nic);
    let ratios = buses.filter_map(|link| Some((rate / nominal_rate(link)?, link)));
    let (ratio, like) = ratios.min_by(|a, b| a.0.ln().abs().total_cmp(&b.0.ln().abs()))?;
    let mut link = price("", || Ok(like)).ok().filter(|_| ratio > 0.0)?.1;
    link.inward.bytes_per_second *= ratio;
    link.outward.bytes_per_second *= ratio;
    let name = format!("a slot of {}", offramp_util::rate(rate));
    Some((Priced::new(name, link.inward.bytes_per_second, Basis::Fitted), link))
}

fn shares_host_memory(device: &Device, catalog: &Catalog) -> bool {
    catalog.family(&device.family).is_some_and(|family| family.kind != "discrete")
}

fn nominal_rate(link: &Link) -> Option<f64> {
    link.nominal_bytes_per_second.as_ref().map(|rate| rate.value)
}

impl Priced {
    fn new(name: impl Into<String>, bytes_per_second: f64, basis: Basis) -> Self {
        Self { name: name.into(), bytes_per_second, basis }
    }
}

fn bad(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidRequest, message)
}
