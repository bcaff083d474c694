use std::env;
use std::path::{Path, PathBuf};

use offramp_topo::host::{self, Mount};
use offramp_topo::{Choice, Part, Topology};
use rustix::fs::{Access, access};

pub(super) fn choose(
    topology: &Topology,
    gpu: Option<Part>,
    root: &Path,
) -> Option<Choice<PathBuf>> {
    let usual = host::disk_folder();
    let gpu = gpu.filter(|_| env::var_os("TMPDIR").is_none());
    gpu.and_then(|gpu| nearer_than(usual.as_deref(), topology, gpu, root)).or(usual
        .map(|folder| Choice::new(folder, "it is the first temporary folder that is on a disk")))
}

pub(super) fn nearer_than(
    usual: Option<&Path>,
    topology: &Topology,
    gpu: Part,
    root: &Path,
) -> Option<Choice<PathBuf>> {
    let (best, mounts) = (topology.best_drive(gpu)?, Mount::all(root));
    let class = |drive| topology.link_type(gpu, Part::Drive(drive));
    let usual_mount = usual.and_then(|folder| Mount::holding(&mounts, folder));
    let usual_drive =
        usual_mount.and_then(|mount| topology.drives().iter().position(|drive| mount.is_on(drive)));
    if usual_drive.is_some_and(|drive| class(drive) >= class(best.value)) {
        return None;
    }
    let room = |folder: &Path| host::room_bytes(folder).unwrap_or(0);
    let least = usual.map_or(1, room);
    let own = mounts
        .iter()
        .filter(|mount| mount.is_on(&topology.drives()[best.value]))
        .map(|mount| &mount.point);
    let writable =
        own.filter(|folder| folder.is_dir() && access(*folder, Access::WRITE_OK).is_ok());
    let (bytes, folder) = writable.map(|folder| (room(folder), folder)).max()?;
    // The disks are in use, so their room moves a little between two looks.
    (bytes >= least - least / 16).then(|| Choice::new(folder.clone(), best.reason))
}
