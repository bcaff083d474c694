//! The three formats, and what is said of bad files.

use offramp_plan::{
    Access, CyclicPlanner, Error, ErrorKind, Machine, Move, Plan, Planner, Span, Stay, Tensor,
    Timeline, Trace,
};

const TRACE: &str = include_str!("golden/trace.json");
const MACHINE: &str = include_str!("golden/machine.json");

fn plan(trace: &str, machine: &str) -> Result<Plan, Error> {
    CyclicPlanner::default().plan(&Trace::from_json(trace)?, &Machine::from_json(machine)?)
}

#[test]
fn the_golden_files_are_read_and_written_exactly() {
    let (trace, machine) = (Trace::from_json(TRACE).unwrap(), Machine::from_json(MACHINE).unwrap());
    assert_eq!(trace.steps()[0].accesses, [(0, Access::Read), (1, Access::Overwrite)]);
    assert_eq!(trace.steps()[1].accesses, [(1, Access::Read), (2, Access::Update)]);
    assert_eq!((&*trace.to_json(), &*machine.to_json()), (TRACE, MACHINE));

    let stay = |tier, offset| Stay { tensor: 0, tier, start: 0.0, end: 1.75, offset };
    let timeline = Timeline {
        steps: vec![Span { start: 0.75, end: 1.75 }],
        moves: vec![Move { tensor: 0, from: 1, to: 0, start: 0.0, end: 0.75 }],
        stays: vec![stay(1, None), stay(0, Some(2000))],
    };
    assert_eq!(timeline.to_json(&trace, &machine), include_str!("golden/timeline.json"));
}

#[test]
fn files_as_people_write_them_give_the_same_trace() {
    let variants = [
        format!("\u{feff}{}", TRACE.replace(',', ",\r\n\t")),
        TRACE.replace("4000", "4e3").replace(":1,", ":1.0,"),
        TRACE.replace(r#"["weight"]"#, r#"["weight","weight"]"#),
        TRACE.replace(r#""seconds":1.0"#, r#""seconds":1,"stream":7"#),
    ];
    for variant in variants {
        assert_eq!(Trace::from_json(&variant).unwrap().to_json(), TRACE);
    }
}

#[test]
fn names_that_repeat_or_need_escapes_survive_a_round_trip() {
    let mut trace = Trace::default();
    for name in ["a", "a", "a#1", "", "\"</b>\n"] {
        let tensor = trace.add_named_tensor(name, Tensor::persistent(8));
        trace.add_step(1.0, [(tensor, Access::Read)]);
    }
    let read = Trace::from_json(&trace.to_json()).unwrap();
    let names: Vec<_> = (0..5).map(|index| read.tensor_name(index)).collect();
    assert_eq!(names, ["a", "a#1", "a#1#2", "tensor 3", "\"</b>\n"]);
    assert_eq!(read.steps()[2].accesses, [(2, Access::Read)]);
}

#[test]
fn a_bad_entry_is_named() {
    use ErrorKind::{BudgetTooSmall, InvalidData, NoRoute};
    let cases = [
        (
            r#"["weight"]"#,
            r#"["wieght"]"#,
            InvalidData,
            r#"step 0 ("forward") uses unknown tensor "wieght""#,
        ),
        ("0.5", "-0.5", InvalidData, r#"step 1 ("update") takes -0.5 seconds"#),
        ("0.5", "1e308", InvalidData, r#"step 1 ("update") takes 1e308 seconds"#),
        ("2000", "-2000", InvalidData, r#"tensor "hidden" has -2000 bytes"#),
        ("2000", "2000.5", InvalidData, r#"tensor "hidden" has 2000.5 bytes"#),
        ("2000", "99999999999999999999999", InvalidData, r#"tensor "hidden" has"#),
        ("2000", "18446744073709551615", InvalidData, r#"overflow at tensor "hidden""#),
        ("2000", "0", InvalidData, r#"tensor "hidden" is empty"#),
        (
            r#""name":"head""#,
            r#""name":"weight""#,
            InvalidData,
            r#"two tensors are named "weight""#,
        ),
        (
            r#""writes":["hidden"]"#,
            r#""writes":[]"#,
            InvalidData,
            r#"reads tensor "hidden" before any write"#,
        ),
        (
            r#""version":1,"tensors""#,
            r#""version":2,"arrays""#,
            InvalidData,
            "the trace has version 2",
        ),
        (r#","persistent":false"#, "", InvalidData, "missing field `persistent` at line 1"),
        (
            "6000",
            "5999",
            BudgetTooSmall,
            r#""gpu" has 5999 bytes and needs at least 6000, for step 0 ("forward")"#,
        ),
        ("100000", "7999", BudgetTooSmall, r#""host" has 7999 bytes and needs at least 8000"#),
        (r#""to":"gpu""#, r#""to":"gpu0""#, InvalidData, r#"link 0 joins unknown tier "gpu0""#),
        ("8000.0", "0", InvalidData, r#"link 0 ("host to gpu") needs a positive rate"#),
        ("0.25", "-1", InvalidData, r#"link 0 ("host to gpu") needs a latency"#),
        (
            "100000}",
            r#"100000},{"name":"disk","bytes":1e9}"#,
            NoRoute,
            r#"from "disk", the home of tensor "weight", to "gpu""#,
        ),
        (
            r#",{"from":"gpu""#,
            r#"],"unused":[{"from":"gpu""#,
            NoRoute,
            r#"tensor "head" is written, and no route leads from "gpu" to "host""#,
        ),
    ];
    plan(TRACE, MACHINE).unwrap();
    for (good, bad, kind, cause) in cases {
        let error = plan(&TRACE.replace(good, bad), &MACHINE.replace(good, bad)).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{bad}: {error}");
    }
}

#[test]
fn damaged_files_are_refused_or_planned_and_never_panic() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut planned = 0;
    for _ in 0..5000 {
        let mut files = [TRACE.to_owned(), MACHINE.to_owned()];
        let file = &mut files[rng.usize(..2)];
        let at = rng.usize(..file.len());
        let filler = ["", "0", "9", "-", "e9", "e-300", "e300", "9999999999999999", "[", "\""];
        file.replace_range(at..at + rng.usize(..2), filler[rng.usize(..filler.len())]);
        planned += usize::from(plan(&files[0], &files[1]).is_ok());
    }
    assert!((100..4000).contains(&planned), "{planned} were planned");
    assert!(Trace::from_json(&"[".repeat(1 << 20)).is_err());
}

#[test]
fn a_machine_of_a_later_version_or_with_too_many_tiers_is_refused_as_that() {
    let tiers = Vec::from_iter((0..257).map(|tier| format!(r#"{{"name": "{tier}", "bytes": 1}}"#)));
    let crowded = format!(r#"{{"version": 1, "tiers": [{}], "links": []}}"#, tiers.join(","));
    for (text, cause) in [(r#"{"version": 2}"#, "has version 2"), (&crowded, "at most 256 tiers")] {
        let error = Machine::from_json(text).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
