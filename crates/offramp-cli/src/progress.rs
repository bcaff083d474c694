//! Progress: a bar on a terminal, and elsewhere a line now and then.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use offramp_util::duration;

/// Work that ends sooner is not worth a line.
const FIRST_LINE: Duration = Duration::from_secs(2);
const BETWEEN_LINES: Duration = Duration::from_secs(10);

pub(crate) struct Progress {
    bar: ProgressBar,
    next_line: Instant,
}

impl Progress {
    pub(crate) fn of_bytes(title: String) -> Self {
        Self::new(title, "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")
    }

    pub(crate) fn of_tokens(title: String) -> Self {
        Self::new(title, "{msg} {wide_bar} {pos}/{len} tokens, {eta} left")
    }

    fn new(title: String, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates are constants");
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        let bar = bar.with_message(offramp_util::printable(title));
        Self { bar, next_line: Instant::now() + FIRST_LINE }
    }

    pub(crate) fn is_bar(&self) -> bool {
        !self.bar.is_hidden()
    }

    pub(crate) fn set(&mut self, done: u64, all: u64) {
        self.bar.set_length(all);
        self.bar.set_position(done);
        if !self.is_bar() && done < all && Instant::now() >= self.next_line {
            self.next_line = Instant::now() + BETWEEN_LINES;
            let (share, spent) = (100 * u128::from(done) / u128::from(all), self.bar.elapsed());
            note!("{}: {share}% after {}", self.bar.message(), duration(spent.as_secs_f64()));
        }
    }
}
