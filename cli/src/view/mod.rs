//! What people see on a terminal: tables, a plot, and the view that is redrawn in place.

pub mod live;
pub mod plot;
pub mod table;

use dbo_engine::Location;
use dbo_engine::display::printable;

/// So many characters are shown on each side of a location in the SQL.
const EXCERPT_REACH: usize = 50;

/// Gives the line of `sql` around a location, with a caret under that location.
pub fn excerpt(sql: &str, at: Location) -> String {
    let Some(line) = sql.lines().nth((at.line as usize).saturating_sub(1)) else {
        return String::new();
    };
    let column = (at.column as usize).saturating_sub(1);
    let part = |skip, take| {
        printable(&line.chars().skip(skip).take(take).collect::<String>().replace('\t', " "))
    };
    let before = part(column.saturating_sub(EXCERPT_REACH), column.min(EXCERPT_REACH));
    format!(
        "\n  {before}{}\n  {}^",
        part(column, EXCERPT_REACH),
        " ".repeat(console::measure_text_width(&before))
    )
}
