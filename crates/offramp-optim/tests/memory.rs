//! Alone in its process, because it reads the process's peak memory.

use offramp_optim::{AdamW, DType, Optimizer, Parameter, bf16};
use offramp_sched::Runtime;
use offramp_transfer::{DiskEngine, DiskStore, HostStore, IoMode};

const BUDGET_BYTES: u64 = 128 << 20;
const COUNT: usize = 100_000_000;

#[test]
fn over_a_gigabyte_of_state_steps_saves_and_restores_within_its_budget() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let spill = DiskStore::spill(&folder, 1 << 40, IoMode::default()).unwrap();
    let engine = DiskEngine::new(&spill).unwrap();
    let runtime =
        Runtime::builder(HostStore::new(BUDGET_BYTES).unwrap()).tier(spill, engine).build();
    let (mut weights, gradient) = (vec![bf16::ONE; COUNT], vec![bf16::ONE; COUNT]);
    let rule = AdamW { learning_rate: 0.125, weight_decay: 0.0, ..AdamW::default() };
    let parameters = [Parameter::new("weights", [COUNT], DType::BF16)];
    let mut optimizer = Optimizer::builder(&runtime).build([(rule, parameters)]).unwrap();
    assert_eq!(optimizer.state_bytes(), 1_200_000_000);

    let path = folder.path().join("checkpoint");
    optimizer.step([&mut weights], [&gradient]).unwrap();
    optimizer.save(&path, [&weights]).unwrap();
    optimizer.restore(&path, [&mut weights]).unwrap();
    optimizer.step([&mut weights], [&gradient]).unwrap();
    let expected = bf16::from_f32(0.75).to_bits();
    assert!(weights.iter().all(|weight| weight.to_bits() == expected));

    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let peak_bytes = peak.unwrap().trim().parse::<u64>().unwrap() << 10;
    let beyond = peak_bytes.saturating_sub(BUDGET_BYTES + 4 * COUNT as u64);
    println!("{} MiB beyond the budget and the arrays", beyond >> 20);
    assert!(beyond < 64 << 20);
}
