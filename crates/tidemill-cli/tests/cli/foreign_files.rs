//! Files as other programs write them.

use std::io::Write;
use std::sync::Arc;

use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::support::Scratch;

fn reading(columns: &str, format: &str) -> Scratch {
    Scratch::new(&format!(
        "CREATE TABLE t ({columns}) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = '{format}'); SELECT * FROM t"
    ))
}

#[test]
fn concatenated_gzip_members_and_zstd_frames_are_all_read() {
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
    let scratch = reading("n INT", "csv");
    scratch.write("in/a.csv.gz", [gzip("1\n2"), gzip("0\n")].concat());
    scratch.write("in/b.csv.zst", [zstd("3\n"), zstd("4\n")].concat());
    assert_eq!(scratch.run("tidemill run job.sql --format csv | sort").out, "1\n20\n3\n4\nn\n");
}

#[test]
fn int96_timestamps_after_2262_do_not_wrap() {
    const JULIAN_DAY_OF_9999_12_31: u32 = 5_373_484;
    let schema = Arc::new(parse_message_type("message m { required int96 ts; }").unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column
        .typed::<Int96Type>()
        .write_batch(&[Int96::from(vec![5_000_000, 0, JULIAN_DAY_OF_9999_12_31])], None, None)
        .unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let scratch = reading("ts TIMESTAMP(3)", "parquet");
    scratch.write("in", file.into_inner().unwrap());
    assert_eq!(scratch.run("tidemill run job.sql").out, "{\"ts\":\"9999-12-31T00:00:00.005\"}\n");
}
