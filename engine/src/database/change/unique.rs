//! Checking that the unique keys of a table have no repeats.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::util::display::array_value_to_string;
use dbo_common::error::{Error, Result};
use dbo_executor::expr::split;
use dbo_executor::plan::key_bytes;
use dbo_sql::build;
use dbo_storage::{Index, Matches, Rows, Table};

use super::writer::Writer;

/// Comparing a pair of rows costs about as much as grouping this many.
const GROUPED_ROWS_PER_PAIR: u64 = 4;

impl Writer<'_> {
    /// Fails if a unique key of the table has a repeat. Only the `written` rows can have made one.
    ///
    /// An index may prove that there is none. If not, it finds the rows that each written one could
    /// equal. Only if those are too many does a query group the whole table.
    pub fn check_unique(&self, name: &str, written: Range<u32>) -> Result<()> {
        let catalog = self.transaction.catalog();
        let Some(table) = catalog.find(name)?.filter(|_| !written.is_empty()) else {
            return Ok(());
        };
        for key in &table.constraints().unique {
            // An index tells nothing of floats, as 0.0 and -0.0 are equal but have different words.
            let is_float = |column: usize| table.schema().field(column).data_type().is_floating();
            let mut indexes = Vec::new();
            for &column in key.iter().filter(|&&column| !is_float(column)) {
                indexes.extend(table.any_index(column)?.map(|index| (column, &**index)));
            }
            let is_proof = |&(_, index): &(usize, &Index)| {
                index.max_fan_out() <= 1
                    || key.iter().any(|&other| !is_float(other) && index.is_unique_with(other))
            };
            if indexes.iter().any(is_proof) {
                continue;
            }
            let finest = indexes.into_iter().min_by_key(|(_, index)| index.max_fan_out());
            let is_cheap = |&(_, index): &(usize, &Index)| {
                let pairs = (written.len() as u64).saturating_mul(index.max_fan_out());
                pairs.saturating_mul(GROUPED_ROWS_PER_PAIR) <= table.rows().into()
            };
            if let Some((column, index)) = finest.filter(is_cheap) {
                self.check_by_index(table, key, (column, index), written.clone())?;
                continue;
            }
            let query = build::repeated_key(name, &names_of(table, key));
            let bound = self.database.binder(&catalog, self.handle).bind(query)?;
            self.database.for_each_batch(bound, self.handle, |repeated| {
                refuse(table, key, repeated.columns(), 0)
            })?;
        }
        Ok(())
    }

    /// Compares each of the `written` rows with those that have its value in the indexed column.
    fn check_by_index(
        &self,
        table: &Table,
        key: &[usize],
        (column, index): (usize, &Index),
        written: Range<u32>,
    ) -> Result<()> {
        let values_of = |rows: &[u32]| -> Result<Vec<ArrayRef>> {
            key.iter().map(|&column| Ok(table.column(column)?.read(&Rows::List(rows))?)).collect()
        };
        for rows in split(written, Matches::MAX_LEN as u32) {
            self.handle.interrupt(None).check()?;
            let keys = table.column(column)?.read_keys(&Rows::Range(rows.clone()))?;
            index.probe(keys.values(), |Matches { probes, rows: found }| {
                let pairs = probes.into_iter().map(|probe| rows.start + probe).zip(found);
                let (own, others): (Vec<_>, Vec<_>) =
                    pairs.filter(|(own, other)| own != other).unzip();
                let values = values_of(&own)?;
                let (own, others) = (key_bytes(&values)?, key_bytes(&values_of(&others)?)?);
                let is_repeat = |&pair: &usize| {
                    own.row(pair) == others.row(pair)
                        && values.iter().all(|values| values.is_valid(pair))
                };
                (0..own.num_rows())
                    .find(is_repeat)
                    .map_or(Ok(()), |pair| refuse(table, key, &values, pair))
            })?;
        }
        Ok(())
    }
}

fn names_of<'a>(table: &'a Table, key: &[usize]) -> Vec<&'a str> {
    key.iter().map(|&column| table.schema().field(column).name().as_str()).collect()
}

/// Fails with the message that the `key` has the `values` of this `row` twice.
fn refuse(table: &Table, key: &[usize], values: &[ArrayRef], row: usize) -> Result<()> {
    let values = values.iter().map(|values| array_value_to_string(values, row));
    Err(Error::Execution(format!(
        "the key ({}) of {} must be unique, but ({}) would be there twice",
        names_of(table, key).join(", "),
        table.name(),
        values.collect::<Result<Vec<_>, _>>()?.join(", ")
    )))
}
