//! The result of a statement, as it is kept for paging and download.

use std::io::{self, Write};

use dbo_engine::export::{CsvOutput, PageRows, as_part, write_page, write_page_of_parts};
use dbo_engine::{Comparison, Result, Snapshot};

use crate::spool::Spool;

pub(crate) struct Answer {
    pub statement: usize,
    pub last: Snapshot,
    pub has_stop_rule: bool,
    pub kind: Kind,
}

pub(crate) enum Kind {
    /// The last snapshot holds all the rows.
    Whole,
    /// The last snapshot holds all the rows, and the twin has given its answer too.
    Compared(Box<Snapshot>, Comparison),
    /// The rows came in parts. The spool holds all of them, and the last snapshot none.
    Spooled(Spool),
}

impl Answer {
    /// Gives the line of JSON that shows these `rows`.
    pub fn page(&self, rows: PageRows) -> Result<Vec<u8>> {
        let Self { statement, ref last, .. } = *self;
        match &self.kind {
            Kind::Whole => write_page(statement, last, None, rows),
            Kind::Compared(exact, comparison) => {
                write_page(statement, last, Some((exact, comparison)), rows)
            }
            Kind::Spooled(spool) => spooled_page(statement, last, spool, rows),
        }
    }

    pub fn write_csv(&self, out: impl Write) -> io::Result<()> {
        let mut csv = CsvOutput::new(out, self.has_stop_rule);
        if let Kind::Spooled(spool) = &self.kind {
            for rows in spool.parts() {
                csv.write_part(&as_part(&self.last, rows.map_err(io::Error::other)?))?;
            }
        }
        csv.finish(&self.last).map(drop)
    }

    pub fn is_spooled(&self) -> bool {
        matches!(self.kind, Kind::Spooled(_))
    }

    pub fn memory_bytes(&self) -> usize {
        let twin_bytes = match &self.kind {
            Kind::Compared(exact, _) => exact.rows.get_array_memory_size(),
            Kind::Whole | Kind::Spooled(_) => 0,
        };
        self.last.rows.get_array_memory_size() + twin_bytes
    }
}

/// Gives the line of JSON that shows these `rows` of a spool, with the status of the `latest` snapshot.
pub(crate) fn spooled_page(
    statement: usize,
    latest: &Snapshot,
    spool: &Spool,
    rows: PageRows,
) -> Result<Vec<u8>> {
    let chosen = spool.take(&rows.among(spool.row_count()))?;
    write_page_of_parts(statement, latest, spool.row_count(), rows.offset, chosen)
}
