//! The tests that are not checked in full, and why.

const SLOW: &str = "too slow there";

/// Valgrind does not run these.
pub(super) const LEFT_OUT: &[(&str, &str)] = &[
    (
        "refusals_fall_back_and_are_reported",
        "valgrind has no seccomp call. AddressSanitizer runs it",
    ),
    (
        "a_reused_address_gets_a_fresh_key_on_whole_pages_and_the_mappings_stay_flat",
        "it counts the process's mappings, and valgrind adds its own",
    ),
    ("a_million_random_allocations_leave_pinned_memory_flat", SLOW),
    ("a_prompt_longer_than_one_pass_gives_the_same_bits", SLOW),
    ("logits_are_bit_identical_across_budgets_threads_and_chunks", SLOW),
    ("over_a_gigabyte_of_state_steps_saves_and_restores_within_its_budget", SLOW),
    ("plain_threads_and_pool_threads_can_share_a_full_budget", SLOW),
    ("taking_out_either_event_wait_corrupts_the_bytes", SLOW),
    ("the_pass_for_a_device_agrees_with_ours_and_keeps_to_its_plan", SLOW),
    ("the_statistics_agree_with_the_drivers_own_count", SLOW),
    ("three_tiers_give_the_bytes_of_a_serial_run_on_every_kind_of_stream", SLOW),
    ("three_tiers_give_the_bytes_of_a_serial_run_under_many_seeds", SLOW),
];

const QUARANTINE: &str = "memory that a device may still write is never freed";

/// These leak by design, so they are checked for everything else.
pub(super) const LEAKING: &[(&str, &str)] = &[
    ("a_code_from_a_future_driver_loses_the_device", QUARANTINE),
    ("a_gpu_that_is_lost_in_mid_step_leaves_it_refusing_until_it_is_restored", QUARANTINE),
    ("a_job_that_its_engine_loses_quarantines_its_target", QUARANTINE),
    ("a_kernels_fault_fails_every_later_lease", QUARANTINE),
    ("a_sticky_error_fails_everything_pending_once", QUARANTINE),
    ("late_bytes_never_land_in_a_reused_buffer", "it forgets a ticket"),
    ("no_thread_calls_the_driver_once_it_has_shut_down", "it exits with copies in flight"),
    (
        "locked_memory_is_locked_until_it_is_dropped_and_a_child_cannot_undo_that",
        "a forked child leaves its parent's registrations alone",
    ),
];

/// Whether `list` has the test at this path.
pub(super) fn names(list: &[(&str, &str)], test: &str) -> bool {
    list.iter().any(|(name, _)| test.rsplit("::").next() == Some(name))
}
