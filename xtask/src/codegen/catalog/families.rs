//! Each family's fit to the published decoding speeds, and how good it is.

use anyhow::{Result, ensure};
use offramp_catalog::{Basis, Figure};
use serde_json::{Value, json};

use super::fit::{Fit, Sample, held_out_errors, quantile};
use super::round;
use super::table::{self, Row, cite};

/// The most that the median and the 90th percentile of the held-out errors may be.
const MAX_ERRORS: [f64; 2] = [0.06, 0.15];

pub(super) fn generate(devices: &[Row], sources: &[Row]) -> Result<Vec<Value>> {
    let (speeds, models) = (table::read("decode")?, table::read("models")?);
    ensure!(!speeds.is_empty(), "there are no decoding speeds to fit");
    let samples = speeds.iter().map(|row| sample(row, devices, &models));
    let samples = samples.collect::<Result<Vec<_>>>()?;
    let held_out = held_out_errors(&samples);
    let (mut families, mut fitted) = (Vec::new(), Vec::new());
    eprintln!(
        "{:<14}{:>5}{:>18}{:>18}",
        "error in %", "rows", "fitted p50, p90", "held out p50, p90"
    );
    for family in &table::read("families")? {
        let id = family.text("id")?;
        let own = Vec::from_iter((0..samples.len()).filter(|&index| samples[index].family == id));
        let figures = if own.is_empty() {
            let source = cite([family], sources)?;
            [family.number("efficiency")?, 0.0, family.number("error")?]
                .map(|value| Figure::new(value, Basis::Fitted, &source))
        } else {
            let fit = Fit::of(id, &samples);
            let errors = Vec::from_iter(own.iter().map(|&index| fit.error(&samples[index])));
            let unseen = Vec::from_iter(own.iter().map(|&index| held_out[index]));
            print_errors(id, &errors, &unseen);
            fitted.extend(errors);
            let citations = cite(own.iter().map(|&index| &speeds[index]), sources)?;
            let source = format!("{} decoding speeds: {citations}", own.len());
            // A family with few rows can look better than it is.
            let error = quantile(&unseen, 0.9).max(quantile(&held_out, 0.9));
            let method = "the 90th percentile with each device held out, in the family or overall";
            [(fit.slowdown.recip(), &*source), (fit.seconds_per_layer, &source), (error, method)]
                .map(|(value, source)| Figure::new(round(value), Basis::Fitted, source))
        };
        let [efficiency, seconds_per_layer, error] = figures;
        families.push(json!({
            "id": id,
            "label": family.text("label")?,
            "vendor": family.text("vendor")?,
            "kind": family.text("kind")?,
            "backends": {"llamacpp": {
                "efficiency": efficiency, "seconds_per_layer": seconds_per_layer, "error": error,
            }},
        }));
    }
    ensure!(fitted.len() == samples.len(), "a device's family is not in families.tsv");
    print_errors("all", &fitted, &held_out);
    ensure!(
        quantile(&held_out, 0.5) <= MAX_ERRORS[0] && quantile(&held_out, 0.9) <= MAX_ERRORS[1],
        "the held-out errors are above {MAX_ERRORS:?}"
    );
    Ok(families)
}

fn sample<'a>(row: &Row, devices: &'a [Row], models: &[Row]) -> Result<Sample<'a>> {
    let device = row.refers("device", devices, "name")?;
    let model = row.refers("model", models, "name")?;
    let ideal_seconds = model.number("weight_bytes")? / (device.number("gb_per_s")? * 1e9);
    let seconds = row.number("tokens_per_s")?.recip();
    ensure!(ideal_seconds <= seconds, "{}: faster than the device's memory", row.place);
    Ok(Sample {
        family: device.text("family")?,
        device: device.text("name")?,
        ideal_seconds,
        layers: model.number("layers")?,
        seconds,
    })
}

fn print_errors(name: &str, fitted: &[f64], held_out: &[f64]) {
    let [fitted_pair, held_out_pair] = [fitted, held_out].map(|errors| {
        format!("{:.1}, {:.1}", 100.0 * quantile(errors, 0.5), 100.0 * quantile(errors, 0.9))
    });
    eprintln!("{name:<14}{:>5}{fitted_pair:>18}{held_out_pair:>18}", fitted.len());
}
