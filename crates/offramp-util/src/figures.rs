/// A positive number with three significant digits, or as many as it has before the point.
pub fn three_digits(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 12.0) as usize)
}

/// A rate, such as `3.50 GB/s`.
pub fn rate(bytes_per_second: f64) -> String {
    format!("{} GB/s", three_digits(bytes_per_second / 1e9))
}

/// A time in the unit that suits it, such as `250 ms` or `2.17 min`.
pub fn duration(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..=0.0 => return "0 s".into(),
        ..1e-3 => (1e6 * seconds, "us"),
        ..1.0 => (1e3 * seconds, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        _ => (seconds / 3600.0, "h"),
    };
    format!("{} {unit}", three_digits(value))
}

/// The middle value, or the mean of the middle two.
///
/// # Panics
///
/// If there are no values.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_time_has_three_digits_in_any_unit() {
        let shown = [0.0, 5e-5, 0.012_34, 6.9, 130.2, 9000.0].map(super::duration);
        assert_eq!(shown, ["0 s", "50.0 us", "12.3 ms", "6.90 s", "2.17 min", "2.50 h"]);
    }
}
