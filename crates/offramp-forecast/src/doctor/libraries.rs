//! The libraries that are loaded at run time, for the devices that need them and the features that are built.

use offramp_topo::Topology;

use super::{Finding, Status};

const LIBRARIES: &[Library] = &[
    #[cfg(feature = "cuda")]
    Library {
        name: "libcuda.so.1",
        needed: has_nvidia_gpu,
        refusal: || offramp_cuda::Device::count().err().map(|cause| cause.to_string()),
        loss: (Status::Error, "GPUs cannot be used"),
        remedy: INSTALL_THE_DRIVER,
    },
    #[cfg(feature = "nvml")]
    Library {
        name: "libnvidia-ml.so.1",
        needed: has_nvidia_gpu,
        refusal: || offramp_topo::Discovery::nvml_refusal(),
        loss: (Status::Warning, "NVLinks and GPU memory are unknown"),
        remedy: INSTALL_THE_DRIVER,
    },
    #[cfg(feature = "verbs")]
    Library {
        name: "libibverbs.so.1",
        needed: |topology| !topology.nics().is_empty(),
        refusal: || {
            offramp_mr::verbs::device_names().is_empty().then(|| "it lists no device".into())
        },
        loss: (Status::Error, "RDMA cannot be used"),
        remedy: "install libibverbs1, librdmacm1 and ibverbs-providers, load the adapter's driver, and give a container /dev/infiniband",
    },
];

#[cfg(any(feature = "cuda", feature = "nvml"))]
const INSTALL_THE_DRIVER: &str = "install NVIDIA's driver, and start a container with `--gpus all`";

pub(super) fn examine(topology: &Topology) -> Vec<Finding> {
    LIBRARIES.iter().map(|library| library.examine(topology)).collect()
}

#[cfg(any(feature = "cuda", feature = "nvml"))]
fn has_nvidia_gpu(topology: &Topology) -> bool {
    topology.gpus().iter().any(|gpu| gpu.vendor == Some(offramp_topo::Vendor::Nvidia))
}

struct Library {
    name: &'static str,
    needed: fn(&Topology) -> bool,
    refusal: fn() -> Option<String>,
    loss: (Status, &'static str),
    remedy: &'static str,
}

impl Library {
    fn examine(&self, topology: &Topology) -> Finding {
        let (name, (status, loss)) = (self.name, self.loss);
        match (self.needed)(topology).then(self.refusal) {
            None => Finding::ok("library", format!("no device here needs {name}")),
            Some(None) => Finding::ok("library", format!("{name} works")),
            Some(Some(cause)) => status.of(
                "library",
                format!("{name} is missing or does not work, so {loss}: {cause}"),
                self.remedy,
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_counts_only_if_a_device_needs_it() {
        let library = Library {
            name: "libmadeup.so",
            needed: |topology| !topology.gpus().is_empty(),
            refusal: || Some("no such file".into()),
            loss: (Status::Error, "all is lost"),
            remedy: "install it",
        };
        assert_eq!(library.examine(&Topology::default()).status, Status::Ok);
        let finding = library.examine(&Topology::parse("GPU0 X PIX\nGPU1 PIX X").unwrap());
        assert!(finding.status == Status::Error && finding.message.ends_with("no such file"));
    }
}
