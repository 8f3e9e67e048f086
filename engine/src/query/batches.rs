//! The result of a query as Arrow record batches, in bounded memory.

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;

use super::Run;
use crate::export::{as_part, with_bounds};
use crate::{Error, Output, Query, Result, Snapshot, State};

/// An iterator over the rows of a result, of any size. [`Query::batches`] makes it.
///
/// The query works only while a batch is asked for, and dropping the iterator ends it. There is
/// at least one batch, which may be empty. Nothing follows an error.
pub struct Batches {
    schema: SchemaRef,
    wants_bounds: bool,
    /// The first batch is computed at once, as it gives the schema.
    first: Option<RecordBatch>,
    /// The query, while it has more rows to give.
    query: Option<Query>,
    last: Option<Snapshot>,
}

impl Query {
    /// Runs the query up to its first final rows, and gives an iterator over all of them. Unlike
    /// [`Self::finish`], it never holds a large result whole.
    ///
    /// Under a stop rule, or if the query is cancelled while it is estimating, each estimated column
    /// is followed by its bounds, as in [`with_bounds`]. If it is cancelled later, when some rows
    /// have been given, the last item is [`Error::Cancelled`].
    ///
    /// ```no_run
    /// use dbo_engine::{Database, Options};
    ///
    /// let database = Database::open("dbo-data")?;
    /// let batches = database.query("SELECT * FROM lineitem", &Options::default())?.batches()?;
    /// println!("{} columns", batches.schema().fields().len());
    /// for batch in batches {
    ///     println!("{} more rows", batch?.num_rows());
    /// }
    /// # Ok::<(), dbo_engine::Error>(())
    /// ```
    pub fn batches(mut self) -> Result<Batches> {
        let wants_bounds = self.options().has_stop_rule();
        let ended = || Error::Execution("the query has ended already".into());
        let (first, query, last) = match self.next_output(true).ok_or_else(ended)?? {
            Output::Part(part) => (with_bounds(&part, wants_bounds)?, Some(self), None),
            Output::Snapshot(last) => (with_bounds(&last, wants_bounds)?, None, Some(last)),
        };
        Ok(Batches { schema: first.schema(), wants_bounds, first: Some(first), query, last })
    }

    /// Makes a second query with the same tables, seed and handle, so that batches that were not
    /// kept can be read again. Gives `None` once this query has begun, or if it has nothing to run.
    pub fn duplicate(&self) -> Option<Self> {
        let Some(Run::Unplanned(launch)) = &self.run else { return None };
        Some(Self {
            run: Some(Run::Unplanned(launch.clone())),
            seed: self.seed,
            bound_in: self.bound_in,
            notes: self.notes.clone(),
            ..Self::new(self.options.clone(), self.started, self.handle())
        })
    }
}

impl Batches {
    /// The schema that all batches have.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The query's last snapshot, once it has ended. Its state tells whether a rule stopped the
    /// query. If the result is a single batch, the snapshot is there from the start, and holds it.
    pub fn last_snapshot(&self) -> Option<&Snapshot> {
        self.last.as_ref()
    }

    /// Gives the same batches to Arrow's writers and to its C stream interface. An [`Error`] is
    /// wrapped in [`ArrowError::ExternalError`].
    pub fn into_reader(self) -> impl RecordBatchReader + Send {
        let schema = self.schema();
        let for_arrow = |error: Error| ArrowError::ExternalError(error.into());
        RecordBatchIterator::new(self.map(move |batch| batch.map_err(for_arrow)), schema)
    }

    fn advance(&mut self) -> Result<Option<RecordBatch>> {
        let Some(mut query) = self.query.take() else { return Ok(None) };
        let part = match query.next_output(true).transpose()? {
            None => return Ok(None),
            Some(Output::Part(part)) => {
                self.query = Some(query);
                part
            }
            Some(Output::Snapshot(last)) => {
                // A reader that sees only batches must not take some of them for all.
                if last.state != State::Exact && query.handle().is_cancelled() {
                    return Err(Error::Cancelled);
                }
                let part = as_part(&last, last.rows.clone());
                self.last = Some(last);
                part
            }
        };
        Ok(Some(with_bounds(&part, self.wants_bounds)?))
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.first.take().map(Ok).or_else(|| self.advance().transpose())
    }
}
