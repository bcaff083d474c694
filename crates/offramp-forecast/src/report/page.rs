//! The HTML page. Its script draws everything from one JSON document.

use serde::Serialize;

use super::{Activity, Report, nanoseconds, plain_name};

/// Times are in nanoseconds.
#[derive(Serialize)]
struct Data<'a> {
    title: &'a str,
    measured: bool,
    facts: &'a [(String, String)],
    passes: &'a [String],
    routed: Vec<(u64, u64)>,
    steps: Vec<String>,
    /// Only those that move are ever named.
    tensors: Vec<Option<(String, u64)>>,
    lanes: Vec<Lane>,
    tiers: Vec<Tier>,
    unit: &'a str,
    speeds: &'a [(u64, f64)],
}

#[derive(Serialize)]
struct Lane {
    activity: Activity,
    name: String,
    rate: Option<f64>,
    /// Start, end, and the index of the step or the tensor.
    spans: Vec<(u64, u64, usize)>,
}

#[derive(Serialize)]
struct Tier {
    name: String,
    bytes: u64,
    levels: Vec<(u64, u64)>,
}

pub(super) fn write(report: &Report) -> String {
    let trace = report.trace;
    let mut tensors = vec![None; trace.tensors().len()];
    for index in report.timeline.moves.iter().map(|copy| copy.tensor) {
        tensors[index]
            .get_or_insert_with(|| (trace.tensor_name(index).into(), trace.tensors()[index].bytes));
    }
    let routed = report.routed_passes.iter();
    let lanes = report.lanes().into_iter().map(|lane| {
        let spans = lane.spans.into_iter();
        let spans =
            spans.map(|(span, item)| (nanoseconds(span.start), nanoseconds(span.end), item));
        Lane {
            activity: lane.activity,
            name: plain_name(&lane.name),
            rate: lane.bytes_per_second,
            spans: spans.collect(),
        }
    });
    let tiers = report.tiers().map(|(index, tier)| {
        let levels = report.timeline.occupancy(trace, index).into_iter();
        let levels = levels.map(|(seconds, bytes)| (nanoseconds(seconds), bytes));
        Tier { name: plain_name(&tier.name), bytes: tier.bytes, levels: levels.collect() }
    });
    let data = Data {
        title: &report.title,
        measured: report.measured,
        facts: &report.facts,
        passes: &report.pass_names,
        routed: routed.map(|pass| (nanoseconds(pass.start), nanoseconds(pass.end))).collect(),
        steps: (0..trace.steps().len()).map(|index| trace.step_name(index).into()).collect(),
        tensors,
        lanes: lanes.collect(),
        tiers: tiers.collect(),
        unit: &report.speed_unit,
        speeds: &report.speeds,
    };
    // With no `<` in it, no name can end the element that holds it.
    let data = serde_json::to_string(&data).expect("strings and numbers always serialise");
    let data = data.replace('<', "\\u003c");
    format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        data = data,
        script = include_str!("page.js")
    )
}
