//! A one-line plot of how the bounds have narrowed.

use dbo_engine::display::numbers::percent;
use dbo_engine::{Snapshot, State};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_BARS: usize = 40;
/// The width that the two numbers beside the bars take.
const LABEL_WIDTH: usize = 20;

/// The widest relative error of each snapshot that had one.
#[derive(Default)]
pub struct Plot(Vec<f64>);

impl Plot {
    pub fn add(&mut self, snapshot: &Snapshot) {
        let error = snapshot.relative_error().filter(|_| snapshot.state != State::Exact);
        self.0.extend(error.filter(|error| error.is_normal()));
    }

    /// Draws the errors on a logarithmic scale. Gives `None` until there is something to see.
    pub fn line(&self, width: usize) -> Option<String> {
        let [first, _, .., last] = &self.0[..] else { return None };
        let count = width.saturating_sub(LABEL_WIDTH).min(MAX_BARS).min(self.0.len());
        if count < 2 {
            return None;
        }
        let (least, most) = self
            .0
            .iter()
            .fold((*first, *first), |(least, most), &error| (error.min(least), error.max(most)));
        let bar = |position: usize| {
            let height =
                (self.0[position * (self.0.len() - 1) / (count - 1)] / least).log(most / least);
            BARS[(height * (BARS.len() - 1) as f64).round() as usize]
        };
        Some(format!(
            "±{} {} ±{}",
            percent(*first),
            (0..count).map(bar).collect::<String>(),
            percent(*last)
        ))
    }
}
