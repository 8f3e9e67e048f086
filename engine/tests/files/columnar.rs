//! Parquet as other programs write it, made here column by column.

use std::sync::Arc;

use bytes::Bytes;
use dbo_engine::LoadMode;
use dbo_engine::formats::FileOptions;
use parquet::data_type::{DataType, FixedLenByteArrayType, FloatType, Int64Type, Int96, Int96Type};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::support::Scratch;

/// A file of one page, in a column that is declared as in `required int96 x`.
fn parquet<T: DataType>(column: &str, values: &[T::T]) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message m {{ {column}; }}")).unwrap());
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_offset_index_disabled(true)
        .set_statistics_enabled(parquet::file::properties::EnabledStatistics::None);
    let mut file =
        SerializedFileWriter::new(Vec::new(), schema, properties.build().into()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

fn fixed(column: &str, values: &[&[u8]]) -> Vec<u8> {
    let values: Vec<_> = values.iter().map(|bytes| bytes.to_vec().into()).collect();
    parquet::<FixedLenByteArrayType>(column, &values)
}

/// The bytes before the footer, and the footer.
fn opened(file: &[u8]) -> (Vec<u8>, ParquetMetaData) {
    let length = u32::from_le_bytes(*file[file.len() - 8..].first_chunk().unwrap()) as usize;
    let footer = ParquetMetaDataReader::new().parse_and_finish(&Bytes::copy_from_slice(file));
    (file[..file.len() - 8 - length].to_vec(), footer.unwrap())
}

#[test]
fn int96_timestamps_keep_far_dates_or_nanoseconds() {
    let database = Scratch::new();
    let file = |values: &[(u32, u32)]| {
        let values =
            values.iter().map(|&(day, nanoseconds)| Int96::from(vec![nanoseconds, 0, day]));
        parquet::<Int96Type>("required int96 t", &values.collect::<Vec<_>>())
    };
    // These are Julian days.
    let (first, epoch, last) = (1_721_426, 2_440_588, 5_373_484);
    for (values, expected, is_cut) in [
        (
            &[(last, 1000), (first, 0)][..],
            "9999-12-31T00:00:00.000001 / 0001-01-01T00:00:00",
            false,
        ),
        (&[(epoch - 1, 7)], "1969-12-31T00:00:00.000000007", false),
        (&[(last, 1999)], "9999-12-31T00:00:00.000001", true),
    ] {
        let (rows, notes) = database.read("f.parquet", file(values));
        assert_eq!(rows, format!("t TIMESTAMP / {expected}"));
        assert_eq!(notes.contains("cut to microseconds"), is_cut);
    }
}

#[test]
fn an_interval_keeps_its_months_and_a_uuid_is_text() {
    let database = Scratch::new();
    let interval = [14, 3, 3_600_000_000].map(u32::to_le_bytes);
    let column = "required fixed_len_byte_array(12) i (INTERVAL)";
    assert_eq!(
        database.read("f.parquet", fixed(column, &[interval.as_flattened()])).0,
        database.show("SELECT INTERVAL '14 months 3 days 1000 hours' AS i")
    );
    let uuid = 0x0011_2233_4455_6677_8899_aabb_ccdd_eeff_u128.to_be_bytes();
    assert_eq!(
        database.read("f.parquet", fixed("required fixed_len_byte_array(16) u (UUID)", &[&uuid])).0,
        "u VARCHAR / 00112233-4455-6677-8899-aabbccddeeff"
    );
}

#[test]
fn nans_of_any_bits_are_read() {
    let database = Scratch::new();
    let halves = [0x7c01, 0xfe00, 0x7fff].map(u16::to_le_bytes);
    let column = "required fixed_len_byte_array(2) x (FLOAT16)";
    let file = fixed(column, &halves.each_ref().map(|bytes| &bytes[..]));
    assert_eq!(database.read("f.parquet", file).0, "x FLOAT / NaN / NaN / NaN");
    database.replace("x\n1e0\n").unwrap();
    let file =
        parquet::<FloatType>("required float x", &[0x7f80_0001, 0xffc0_0000].map(f32::from_bits));
    database.load_bytes(file, LoadMode::Append, FileOptions::default()).unwrap();
    assert_eq!(database.show("SELECT * FROM t"), "x DOUBLE / 1.0 / NaN / NaN");
}

#[test]
fn rows_are_counted_by_the_row_groups_and_checked() {
    let database = Scratch::new();
    let file = parquet::<Int64Type>("required int64 n", &[1, 2, 3, 4, 5, 6]);
    // In Thrift, 0x16 starts the next 64-bit field and 12 is 6. The footer's count comes first, and the row group's last.
    let counts: Vec<_> =
        (opened(&file).0.len()..file.len()).filter(|&at| file[at - 1..=at] == [0x16, 12]).collect();
    let with_zero_at = |at: usize| [&file[..at], &[0], &file[at + 1..]].concat();
    let miscounted = with_zero_at(counts[0]);
    assert_eq!(opened(&miscounted).1.file_metadata().num_rows(), 0);
    assert_eq!(database.read("f.parquet", miscounted).0, "n BIGINT / 1 / 2 / 3 / 4 / 5 / 6");
    let count = format!("SELECT count(*) AS n FROM '{}'", database.path("f.parquet").display());
    assert_eq!(database.show(&count), "n BIGINT / 6");
    database.assert_bytes_refused(
        "f.parquet",
        with_zero_at(counts[counts.len() - 1]),
        &["lists 0 rows"],
    );
}

#[test]
fn a_page_is_held_against_its_checksum() {
    let database = Scratch::new();
    let (mut file, footer) = opened(&parquet::<Int64Type>("required int64 n", &[1, 2]));
    let (body, mut checksum) = (file.len() - 16, flate2::Crc::new());
    checksum.update(&file[body..]);
    // The writer makes no checksums, so one is put after the magic number and the header's first three fields.
    let zigzag = (checksum.sum() << 1) ^ (checksum.sum() as i32 >> 31) as u32;
    let digits =
        (0..5).map(|place| (zigzag >> (7 * place)) as u8 & 0x7f | u8::from(place < 4) << 7);
    assert_eq!(file[10], 0x2c);
    file.splice(10..11, [0x15].into_iter().chain(digits).chain([0x1c]));
    let group = footer.row_group(0);
    let column =
        group.column(0).clone().into_builder().set_total_compressed_size(file.len() as i64 - 4);
    let group = group.clone().into_builder().set_column_metadata(vec![column.build().unwrap()]);
    let footer = ParquetMetaData::new(footer.file_metadata().clone(), vec![group.build().unwrap()]);
    let last_value = file.len() - 8;
    ParquetMetaDataWriter::new(&mut file, &footer).finish().unwrap();

    assert_eq!(database.read("f.parquet", &file).0, "n BIGINT / 1 / 2");
    file[last_value] ^= 1;
    database.assert_bytes_refused("f.parquet", file, &["checksum"]);
}

#[test]
fn a_chosen_type_changes_no_value_unless_it_is_a_float() {
    let database = Scratch::new();
    for (value, data_type, expected) in [
        ("'1.25'", "DECIMAL(5,1)", None),
        ("1.25", "DECIMAL(5,1)", None),
        ("'1.5'", "INTEGER", None),
        ("5", "BOOLEAN", None),
        ("1e300", "FLOAT", None),
        ("'1e300'", "FLOAT", None),
        ("'2020-01-01 10:00:00'", "DATE", None),
        ("['1.25']", "DECIMAL(5,1)[]", None),
        ("'1.20'", "DECIMAL(5,1)", Some("1.2")),
        ("1", "BOOLEAN", Some("true")),
        ("0.1::DOUBLE", "FLOAT", Some("0.1")),
        ("9007199254740993", "DOUBLE", Some("9007199254740992.0")),
        ("[0.1::DOUBLE]", "FLOAT[]", Some("[0.1]")),
    ] {
        for name in ["f.parquet", "f.arrow", "f.jsonl"] {
            database.copy(&format!("SELECT {value} AS x"), name);
            let types = vec![("x".into(), database.data_type(data_type).unwrap())];
            let options = FileOptions { types, ..FileOptions::default() };
            let found = match database.load_path(&database.path(name), LoadMode::Replace, options) {
                Ok(_) => Some(database.show("SELECT * FROM t")),
                Err(error) if error.to_string().contains("column x") => None,
                Err(error) => panic!("{error}"),
            };
            let expected = expected.map(|value| format!("x {data_type} / {value}"));
            assert_eq!(found, expected, "{value} in {name}");
        }
    }
}
