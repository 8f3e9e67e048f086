//! Results as record batches.

use arrow::array::{AsArray, RecordBatchReader};
use arrow::datatypes::Int64Type;
use dbo_engine::{Error, Options, State};

use crate::support::{seeded, small_tpch};

/// The rows of this query take many parts.
const LARGE: &str = "SELECT rowid::BIGINT AS i, l_comment, l_extendedprice FROM lineitem";

#[test]
fn a_large_result_comes_in_batches_of_one_schema() {
    let database = small_tpch(1);
    let query = database.query(&format!("{LARGE} ORDER BY i"), &Options::default()).unwrap();
    let reader = query.batches().unwrap().into_reader();
    let schema = reader.schema();
    let batches: Vec<_> = reader.map(Result::unwrap).collect();
    assert!(batches.len() > 1 && batches.iter().all(|batch| batch.schema() == schema));
    let numbers =
        batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values());
    assert!(numbers.copied().eq(0..600_572));
}

#[test]
fn an_estimate_is_one_batch_with_its_bounds() {
    let options = Options { fraction: Some(0.1), ..seeded(1) };
    let query = small_tpch(1)
        .query("SELECT sum(l_tax * l_quantity) AS tax FROM lineitem", &options)
        .unwrap();
    let batches = query.batches().unwrap();
    let names: Vec<_> =
        batches.schema().fields().iter().map(|field| field.name().clone()).collect();
    assert_eq!(names, ["tax", "tax_low", "tax_high"]);
    assert_eq!(batches.last_snapshot().unwrap().state, State::Stopped);
    assert_eq!(batches.map(|batch| batch.unwrap().num_rows()).collect::<Vec<_>>(), [1]);
}

#[test]
fn batches_that_are_cancelled_end_on_an_error() {
    let query = small_tpch(1).query(LARGE, &Options::default()).unwrap();
    let handle = query.handle();
    let batches = query.batches().unwrap();
    handle.cancel();
    assert!(matches!(batches.last(), Some(Err(Error::Cancelled))));
}
