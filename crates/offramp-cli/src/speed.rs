//! A speed as people say it.

use offramp_util::{duration, three_digits};

/// `12.5 tokens/s`, or `2.17 min a token` for less than one a second.
pub(crate) fn pace(tokens_per_second: f64) -> String {
    match tokens_per_second >= 1.0 {
        true => format!("{} tokens/s", three_digits(tokens_per_second)),
        false => format!("{} a token", duration(tokens_per_second.recip())),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_slow_pace_is_a_time_for_each_token() {
        let shown = [250.0, 1.0, 0.145, 0.00768].map(super::pace);
        assert_eq!(shown, ["250 tokens/s", "1.00 tokens/s", "6.90 s a token", "2.17 min a token"]);
    }
}
