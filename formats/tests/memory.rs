//! Files of long values are written and read in bounded memory, and give back what was written.

#[path = "../../storage/tests/memory/peak.rs"]
mod peak;

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, RecordBatch, StringViewArray, UInt32Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use dbo_formats::{FileOptions, FileWriter, Files, Outcome};
use dbo_storage::Store;
use tempfile::TempDir;

use self::peak::{Meter, noise};

const MB: usize = 1 << 20;
const TOTAL_BYTES: usize = 120 * MB;
const MAX_BYTES: usize = 24 * MB;

/// Writes one batch whose rows repeat `distinct` texts of `len` bytes, and reads it back.
fn assert_round_trip(name: &str, len: usize, distinct: usize, in_lists: bool) {
    let meter = Meter::take_turn();
    let directory = TempDir::new().unwrap();
    let path = directory.path().join(name);
    let rows = TOTAL_BYTES / len;
    let texts = StringViewArray::from_iter_values((0..distinct).map(|seed| noise(seed, len)));
    let keys = UInt32Array::from_iter_values((0..rows).map(|row| (row % distinct) as u32));
    let mut values: ArrayRef = take(&texts, &keys, None).unwrap();
    if in_lists {
        let item = Field::new_list_field(DataType::Utf8View, true).into();
        let offsets = OffsetBuffer::from_lengths(vec![1; rows]);
        values = Arc::new(ListArray::new(item, offsets, values, None));
    }
    let batch = RecordBatch::try_from_iter([("x", values)]).unwrap();

    meter.assert_within(MAX_BYTES, || {
        let store = Store::new(directory.path().join("db"));
        let mut writer = FileWriter::create(&path, FileOptions::default(), true, &store).unwrap();
        writer.limit_memory(16 * MB);
        writer.write(&batch).unwrap();
        assert_eq!(writer.finish().unwrap(), rows as u64);
    });

    let mut read = 0;
    meter.assert_within(MAX_BYTES, || {
        let options =
            FileOptions { header: name.ends_with("csv").then_some(true), ..Default::default() };
        let mut files = Files::open(&[path], options).unwrap();
        files.limit_memory(16 * MB);
        let outcome = files.read(&[0], |batch, _| {
            let column = batch.column(0);
            let values = column.as_list_opt::<i32>().map_or(column, |lists| lists.values());
            assert_eq!(values.len(), batch.num_rows());
            for text in values.as_string_view() {
                assert!(text == Some(texts.value(read % distinct)), "row {read}");
                read += 1;
            }
            Ok::<_, dbo_storage::Error>(())
        });
        assert!(outcome.unwrap() == Outcome::Done);
    });
    assert_eq!(read, rows);
}

#[test]
fn long_texts() {
    for name in ["t.csv", "t.jsonl", "t.parquet", "t.arrow"] {
        assert_round_trip(name, 10_000, 1000, false);
    }
}

#[test]
fn huge_texts() {
    for name in ["t.csv", "t.jsonl", "t.parquet", "t.arrow"] {
        assert_round_trip(name, MB, 10, false);
    }
}

#[test]
fn lists_of_texts_that_a_parquet_dictionary_makes_small() {
    assert_round_trip("t.parquet", 10_000, 3, true);
}
