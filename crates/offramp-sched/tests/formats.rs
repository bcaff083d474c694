//! What other programs read of the scheduler.

use offramp_sched::CPUOffloadStats;

#[test]
fn the_compatible_statistics_are_read_and_written_as_their_golden_file() {
    let golden = include_str!("offload-stats-v1.json");
    let stats = CPUOffloadStats {
        total_cpu_memory_bytes: 1,
        total_gpu_memory_bytes: 2,
        transfers_to_cpu: 3,
        transfers_to_gpu: 4,
        transfer_time_ms: 5.5,
    };
    assert_eq!(serde_json::to_string_pretty(&stats).unwrap() + "\n", golden);
    for text in [golden, &golden.replace('{', r#"{"added_later": [],"#)] {
        assert_eq!(serde_json::from_str::<CPUOffloadStats>(text).unwrap(), stats);
    }
}
