//! `Topology::read`: the nvidia-smi paste, NCCL XML, hwloc XML and our JSON.
#![no_main]

use offramp_topo::{Part, Topology};

/// Every pair is queried, so a large machine would only slow the search.
const MAX_QUERIED_DEVICES: usize = 12;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let read = Topology::read(input);
    if let Some(text) = str::from_utf8(input).ok().filter(|text| !text.contains('\r')) {
        let saved_on_windows = Topology::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n")));
        assert_eq!(saved_on_windows.as_ref().ok(), read.as_ref().ok());
    }
    let topology = match read {
        Ok(topology) => topology,
        Err(refusal) => return assert_stays_text(&refusal.to_string()),
    };
    let exported = serde_json::to_string(&topology).unwrap();
    assert_eq!(Topology::parse(&exported).unwrap(), topology);

    roxmltree::Document::parse(&topology.to_svg()).unwrap();
    assert_stays_text(&topology.to_tree());
    assert_stays_text(&topology.to_matrix());
    check_queries(&topology);
    if !input.contains(&b'<') && !input.contains(&b'{') {
        check_that_our_matrix_has_the_links_of_the_paste(&topology);
    }
});

fn assert_stays_text(printed: &str) {
    assert!(!printed.contains(|letter: char| letter.is_control() && letter != '\n'), "{printed:?}");
}

fn check_queries(topology: &Topology) {
    let devices = || topology.devices().take(MAX_QUERIED_DEVICES);
    for from in devices() {
        for to in devices() {
            assert_eq!(topology.link_type(from, to), topology.link_type(to, from));
            for hop in topology.path(from, to).unwrap().hops {
                assert!(
                    topology.sharing(&hop).iter().all(|&user| topology.location(user).is_some())
                );
            }
        }
        assert!(topology.best_node(from).is_none_or(|it| topology.numa_node(it.value).is_some()));
        assert!(topology.best_nic(from).is_none_or(|it| !topology.nics()[it.value].is_down()));
        assert_eq!(topology.best_drive(from).is_some(), !topology.drives().is_empty());
        if let Part::Gpu(index) = from {
            topology.locality(index).unwrap();
        }
    }
}

fn check_that_our_matrix_has_the_links_of_the_paste(topology: &Topology) {
    let read_back = Topology::parse(&topology.to_matrix()).unwrap();
    let columns = || topology.devices().filter(|part| !matches!(part, Part::Drive(_)));
    for (a, b) in columns().flat_map(|a| columns().map(move |b| (a, b))) {
        assert_eq!(read_back.link_type(a, b), topology.link_type(a, b), "{a} to {b}");
    }
}
