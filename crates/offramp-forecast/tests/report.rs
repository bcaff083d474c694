//! The HTML page, in a real browser too, and the Chrome trace.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use offramp_forecast::ErrorKind;
use offramp_forecast::report::{Report, speed_against_budget};
use offramp_plan::{
    Access, CyclicPlanner, Link, Machine, Move, Planner, Tensor, Timeline, Trace, timeline,
};
use offramp_sched::{Recording, Runtime};
use offramp_transfer::{ALIGNMENT, DiskEngine, DiskStore, HostStore, IoMode};
use serde_json::{Value, json};

const MARKUP: &str = "</script><!--<img src=x onerror=\"document.title='ran'\">&amp;";

/// Ten steps on ten tensors of 1 MB, of which four fit. Every name is markup.
fn problem() -> (Trace, Machine, Timeline) {
    let (mut trace, mut machine) = (Trace::default(), Machine::default());
    let (near, far) = (machine.add_tier(MARKUP, 4_000_000), machine.add_tier("disk", 1 << 30));
    machine.add_link(Link::new(far, near, 1e9, 0.0));
    for _ in 0..10 {
        let tensor = trace.add_named_tensor(MARKUP, Tensor::persistent(1_000_000));
        trace.add_named_step(MARKUP, 0.0005, [(tensor, Access::Read)]);
    }
    let plan = CyclicPlanner::default().plan(&trace, &machine).unwrap();
    let timeline = timeline(&plan, &trace, &machine, 3).unwrap();
    (trace, machine, timeline)
}

fn page() -> String {
    let (trace, machine, timeline) = problem();
    let report = Report::new(MARKUP, &trace, &machine, &timeline).unwrap().fact(MARKUP, MARKUP);
    report.speed_curve(MARKUP, speed_against_budget(&trace, &machine)).html()
}

fn data_of(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

#[test]
fn names_cannot_leave_the_data_of_the_page() {
    let page = page();
    assert!(!page.contains("<img") && !page.contains("<!--") && !page.contains("http:"));
    let data = data_of(&page);
    assert_eq!(
        (&data["title"], &data["tensors"][3]),
        (&json!(MARKUP), &json!([MARKUP, 1_000_000]))
    );
}

#[test]
fn speed_rises_with_the_budget_up_to_that_of_compute() {
    let (trace, machine, _) = problem();
    let speeds = speed_against_budget(&trace, &machine);
    assert!(speeds.len() > 10 && speeds.iter().any(|&(bytes, _)| bytes == 4_000_000));
    assert!(speeds.is_sorted_by(|a, b| a.0 < b.0 && a.1 < 1.01 * b.1), "{speeds:?}");
    assert!(speeds[0].1 < 70.0 && (speeds[speeds.len() - 1].1 - 200.0).abs() < 1e-6, "{speeds:?}");
}

#[test]
fn a_chrome_trace_has_every_span_and_none_overlap_on_a_track() {
    let (trace, machine, mut timeline) = problem();
    // Measured moves on one link may overlap.
    timeline.moves.push(Move { start: 0.0005, end: 0.0015, ..timeline.moves[0] });
    let text = Report::new("run", &trace, &machine, &timeline).unwrap().measured().chrome_trace();
    let document: Value = serde_json::from_str(&text).unwrap();
    let events = document["traceEvents"].as_array().unwrap();
    let of_phase = |phase: &'static str| events.iter().filter(move |event| event["ph"] == phase);
    assert_eq!(of_phase("X").count(), timeline.steps.len() + timeline.moves.len());
    let mut free_at = HashMap::new();
    for slice in of_phase("X") {
        let [start, length] = ["ts", "dur"].map(|key| slice[key].as_f64().unwrap());
        let before = free_at.insert(slice["tid"].as_u64(), start + length).unwrap_or(0.0);
        assert!(before <= start + 1e-6 && slice["name"] == MARKUP, "{slice}");
    }
    assert_eq!(free_at.len(), 3);
    let levels = of_phase("C").filter(|counter| counter["name"] == MARKUP);
    let peak = levels.map(|counter| counter["args"]["bytes"].as_u64().unwrap()).max();
    assert_eq!(peak, Some(timeline.peak_bytes(&trace, &machine)[0]));
}

#[test]
fn a_timeline_of_another_trace_is_refused() {
    let ((_, machine, timeline), other) = (problem(), Trace::default());
    assert_eq!(
        Report::new("", &other, &machine, &timeline).unwrap_err().kind(),
        ErrorKind::InvalidRequest
    );
}

/// Four tokens of 48 layers, each with three routers that choose 8 of 128 experts. A quarter fit.
fn mixture() -> Recording {
    const EXPERTS: u64 = 48 * 3 * 128;
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    file.as_file().set_len(EXPERTS * ALIGNMENT).unwrap();
    let store = DiskStore::read_only(&[file.path()], IoMode::default()).unwrap();
    let engine = DiskEngine::new(&store).unwrap();
    let runtime = Runtime::builder(HostStore::new(EXPERTS / 4 * ALIGNMENT).unwrap()).build();
    let source = runtime.attach(store, engine).unwrap();
    let experts = Vec::from_iter((0..EXPERTS).map(|at| {
        let name = format!("router {}, expert {}", at / 128, at % 128);
        [runtime.register(name, source, at * ALIGNMENT..(at + 1) * ALIGNMENT).unwrap().read()]
    }));
    let routers = Vec::from_iter(experts.chunks(128).map(|it| runtime.add_router(it).unwrap()));
    let mut rng = fastrand::Rng::with_seed(0);
    for token in 0..10 {
        if token == 6 {
            runtime.record(4);
        }
        let pass = runtime.owned_pass();
        for layer in routers.chunks(3) {
            let chosen = rng.choose_multiple(0..128, 8);
            for mut routing in
                Vec::from_iter(layer.iter().map(|&it| pass.route(it, &chosen).unwrap()))
            {
                while let Some(first) = routing.next() {
                    let mut batch = vec![first.unwrap()];
                    while let Some(Ok(arrival)) = routing.next_within(Duration::ZERO) {
                        batch.push(arrival);
                    }
                }
            }
        }
    }
    runtime.recording().unwrap()
}

#[test]
fn a_mixtures_report_is_small_and_has_its_passes_reads_and_waits() {
    let recording = mixture();
    let Recording { timeline, routed_passes, .. } = &recording;
    let report = Report::of_recording("mixture", &recording).unwrap();
    let page = report.html();
    assert!(timeline.moves.len() > 2 * 1152 && page.len() < 2 << 20, "{}", page.len());
    assert!(recording.trace.tensors().len() < 9000, "untouched experts are left out");
    let data = data_of(&page);
    let lanes = data["lanes"].as_array().unwrap();
    let activities = Vec::from_iter(lanes.iter().map(|lane| &lane["activity"]));
    assert_eq!(activities, ["compute", "waiting", "transfer"]);
    let count = |list: &Value| list.as_array().unwrap().len();
    assert_eq!((count(&data["routed"]), count(&data["tiers"])), (4, 1));

    // Computing and waiting make up the passes, and nothing between them.
    let spans = lanes[..2].iter().flat_map(|lane| lane["spans"].as_array().unwrap());
    let drawn: f64 = spans.map(|it| it[1].as_f64().unwrap() - it[0].as_f64().unwrap()).sum();
    let passed: f64 = routed_passes.iter().map(|pass| pass.end - pass.start).sum();
    assert!((drawn / 1e9 - passed).abs() < 1e-8, "{drawn} ns of {passed} s");

    let document: Value = serde_json::from_str(&report.chrome_trace()).unwrap();
    let events = document["traceEvents"].as_array().unwrap();
    let matching = |test: fn(&Value) -> bool| events.iter().filter(|event| test(event)).count();
    assert_eq!(matching(|it| it["ph"] == "i"), 4);
    assert_eq!(matching(|it| it["name"] == "waiting"), count(&lanes[1]["spans"]));
    assert_eq!(
        matching(|it| it["ph"] == "X" && it["args"]["bytes"] == ALIGNMENT),
        timeline.moves.len()
    );
}

/// Runs after the page's own script, as a user would, and writes down what it sees.
const VISITOR: &str = r##"<script>
const chart = document.getElementById("timeline");
const text = (selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent);
const bar = chart.querySelector("path.transfer").getBoundingClientRect();
const point = (type, clientX) =>
  chart.dispatchEvent(new PointerEvent(type, { clientX, clientY: bar.top + 5, pointerId: 1 }));
const seen = { title: document.title, facts: text("dd"), images: document.images.length };
seen.drawn = ["path.compute", "path.transfer", "path.memory", "polyline"].map(
  (shape) => document.querySelector(shape).getBBox().width > 100);
point("pointermove", bar.left + 3);
seen.tip = text("#tip:not([hidden])")[0];
const labels = () => text("#timeline text").join();
const before = labels();
point("pointerdown", bar.left + 50);
point("pointerup", bar.left + 150);
seen.zooms = labels() !== before;
chart.dispatchEvent(new MouseEvent("dblclick"));
seen.view = text("[aria-pressed=true]");
document.body.textContent = "SEEN" + JSON.stringify(seen) + "SEEN";
</script>"##;

#[test]
#[ignore = "needs chromium on the PATH, or OFFRAMP_BROWSER"]
fn a_browser_draws_the_page_and_shows_names_as_text() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let file = folder.path().join("report.html");
    fs::write(&file, page() + VISITOR).unwrap();
    let output = Command::new(env::var_os("OFFRAMP_BROWSER").unwrap_or("chromium".into()))
        .args(["--headless", "--disable-gpu", "--no-first-run", "--window-size=1200,900"])
        .args(["--disable-background-networking", "--disable-component-update", "--disable-sync"])
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .args(["--dump-dom".as_ref(), file.as_os_str()])
        .output()
        .expect("the browser starts");
    let dom = String::from_utf8(output.stdout).unwrap();
    let seen = dom.split("SEEN").nth(1).unwrap_or_default();
    let seen = seen.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");
    let seen: Value =
        serde_json::from_str(&seen).unwrap_or_else(|_| panic!("a script failed: {dom}"));
    let expected = json!({
        "title": MARKUP, "facts": [MARKUP], "images": 0, "drawn": [true, true, true, true],
        "tip": format!("{MARKUP}\n977 KiB in 1 ms, disk to {MARKUP}"), "zooms": true, "view": ["Everything"],
    });
    assert_eq!(seen, expected);
}
