//! The Trace Event format: a track for each lane, and a counter for each tier.

use serde_json::{Value, json};

use super::{Activity, Report, nanoseconds};

pub(super) fn write(report: &Report) -> String {
    let microseconds = |nanoseconds: u64| nanoseconds as f64 / 1e3;
    let mut events = String::new();
    let mut add = |event: Value| {
        events += if events.is_empty() { "\n" } else { ",\n" };
        events += &event.to_string();
    };
    let kind = if report.measured { "measured" } else { "simulated" };
    let name = format!("{} ({kind})", report.title);
    add(json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": name}}));

    let mut tracks = 1;
    for lane in report.lanes() {
        // Slices on one track may only nest, so measured moves that overlap get more tracks.
        let mut free_at = Vec::new();
        for (span, item) in lane.spans {
            let (start, end) = (nanoseconds(span.start), nanoseconds(span.end.max(span.start)));
            let row = free_at.iter().position(|&free| free <= start).unwrap_or(free_at.len());
            let track = tracks + 1 + row;
            if row == free_at.len() {
                let args = json!({"name": lane.name});
                add(
                    json!({"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": args}),
                );
                free_at.push(0);
            }
            free_at[row] = end;
            let (name, args) = match lane.activity {
                Activity::Compute => (report.trace.step_name(item), json!({"step": item})),
                Activity::Waiting => ("waiting".into(), json!({})),
                Activity::Transfer => (
                    report.trace.tensor_name(item),
                    json!({"bytes": report.trace.tensors()[item].bytes}),
                ),
            };
            let (ts, dur) = (microseconds(start), microseconds(end - start));
            add(
                json!({"ph": "X", "pid": 1, "tid": track, "name": name, "ts": ts, "dur": dur, "args": args}),
            );
        }
        tracks += free_at.len();
    }
    for (index, pass) in report.routed_passes.iter().enumerate() {
        let name = report.pass_names.get(index).cloned().unwrap_or(format!("Pass {}", index + 1));
        let ts = microseconds(nanoseconds(pass.start));
        add(json!({"ph": "i", "pid": 1, "s": "p", "name": name, "ts": ts}));
    }
    for (index, tier) in report.tiers() {
        for (seconds, bytes) in report.timeline.occupancy(report.trace, index) {
            let ts = microseconds(nanoseconds(seconds));
            add(
                json!({"ph": "C", "pid": 1, "name": tier.name, "ts": ts, "args": {"bytes": bytes}}),
            );
        }
    }
    format!("{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[{events}\n]}}\n")
}
