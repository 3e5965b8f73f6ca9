use crate::support::{Folder, assert_says, table};

const FLAT: &str = "b BOOLEAN, t TINYINT, s SMALLINT, i INT, l BIGINT, f FLOAT, d DOUBLE, m DECIMAL(38, 10), v STRING, y BYTES, dt DATE, \
    tm TIME(3), t0 TIMESTAMP(0), t9 TIMESTAMP(9), tz TIMESTAMP_LTZ(6), a ARRAY<INT>, r ROW<x INT, y STRING>";
const FLAT_VALUES: &str = "TRUE, -128, 32767, -2147483648, 9007199254740993, 1.1, 1e-300, 1234567890123456789012345678.0123456789, 'a,\"b\"\n東', x'00ff', \
    DATE '0001-01-01', TIME '23:59:59.999', TIMESTAMP '9999-12-31 23:59:59', TIMESTAMP '1969-12-31 23:59:59.123456789', TO_TIMESTAMP_LTZ(-1, 3), ARRAY[1, NULL], ROW(NULL, 'z')";

#[test]
fn every_type_survives_every_format() {
    let nested = (
        ", n MAP<STRING, ARRAY<ROW<t TIMESTAMP(0)>>>",
        ", MAP['k', ARRAY[ROW(TIMESTAMP '2026-01-05 10:00:00'), NULL]]",
    );
    for (format, options, (columns, values)) in [
        ("json", "", nested),
        (
            "json",
            ", 'sink.compression' = 'gzip', 'json.encode.ignore-null-fields' = 'true', 'json.timestamp-format.standard' = 'ISO-8601'",
            nested,
        ),
        (
            "csv",
            ", 'csv.null-literal' = 'NULL', 'sink.compression' = 'zstd', 'csv.ignore-first-line' = 'true'",
            ("", ""),
        ),
        (
            "csv",
            ", 'csv.null-literal' = 'NULL', 'csv.disable-quote-character' = 'true', 'csv.escape-character' = '\\'",
            ("", ""),
        ),
        ("parquet", "", nested),
        ("parquet", ", 'parquet.compression' = 'zstd'", nested),
    ] {
        let (folder, columns) = (Folder::new(), format!("{FLAT}{columns}"));
        let insert = format!(
            "INSERT INTO t VALUES ({FLAT_VALUES}{values}), ({})",
            vec!["NULL"; 17 + values.len().min(1)].join(", ")
        );
        let printed =
            folder.rows(&format!("CREATE TABLE t ({columns}) WITH ('connector' = 'print'); {insert}"));
        assert_eq!(
            folder.rows(&format!("{}{insert}; SELECT * FROM t", table("t", &columns, "t", format, options))),
            printed,
            "{format}{options}"
        );
    }
}

fn written(format: &str, options: &str, columns: &str, values: &str) -> String {
    let folder = Folder::new();
    folder.run(&format!("{} INSERT INTO t VALUES ({values})", table("t", columns, "t", format, options)));
    folder.text("t")
}

#[test]
fn written_values_are_spelled_as_flink_spells_them() {
    let (columns, values) = (
        "d DECIMAL(5, 2), x DOUBLE, t TIMESTAMP_LTZ(3), y BYTES, n INT",
        "100, 1e10, TO_TIMESTAMP_LTZ(1500, 3), x'0102', NULL",
    );
    assert_eq!(
        written("json", "", columns, values),
        "{\"d\":1E+2,\"x\":1.0E10,\"t\":\"1970-01-01 00:00:01.5Z\",\"y\":\"AQI=\",\"n\":null}\n"
    );
    let options = ", 'json.encode.decimal-as-plain-number' = 'true', 'json.encode.ignore-null-fields' = 'true', 'json.timestamp-format.standard' = 'ISO-8601'";
    assert_eq!(
        written("json", options, columns, values),
        "{\"d\":100.00,\"x\":1.0E10,\"t\":\"1970-01-01T00:00:01.5Z\",\"y\":\"AQI=\"}\n"
    );
    assert_eq!(written("csv", "", columns, values), "1E+2,1.0E10,1970-01-01 00:00:01.5Z,AQI=,\n");
    let options = ", 'csv.write-bigdecimal-in-scientific-notation' = 'false', 'csv.field-delimiter' = U&'\\003D', 'csv.quote-character' = '~', 'csv.null-literal' = '-'";
    assert_eq!(written("csv", options, columns, values), "100.00=1.0E10=1970-01-01 00:00:01.5Z=~AQI=~=-\n");
}

#[test]
fn a_null_map_key_follows_its_mode() {
    let (columns, values) = ("m MAP<STRING, INT>", "MAP[NULL, 1, 'a', 2]");
    assert_eq!(
        written("json", ", 'json.map-null-key.mode' = 'DROP'", columns, values),
        "{\"m\":{\"a\":2}}\n"
    );
    assert_eq!(
        written(
            "json",
            ", 'json.map-null-key.mode' = 'LITERAL', 'json.map-null-key.literal' = '?'",
            columns,
            values
        ),
        "{\"m\":{\"?\":1,\"a\":2}}\n"
    );
    assert_says(
        &Folder::new()
            .error(&format!("{} INSERT INTO t VALUES ({values})", table("t", columns, "t", "json", ""))),
        "json.map-null-key.mode",
    );
}

#[test]
fn json_scalars_are_coerced_to_their_columns() {
    let text = "{\"i\":\" 7 \",\"s\":{\"a\": [1, \"b c\"]},\"b\":\"TRUE\",\"t\":\"2026-01-05T10:00:00+01:00\"}\r\n\n[{\"i\":-1.7,\"s\":1.50},{\"i\":1e2,\"s\":true}]";
    let sql = |options| {
        table("t", "i INT, s STRING, b BOOLEAN, t TIMESTAMP(0)", "in", "json", options) + "SELECT * FROM t"
    };
    let folder = Folder::with("in", text);
    assert_eq!(
        folder.run(&sql("")).rows,
        ["7,\"{\"\"a\"\":[1,\"\"b c\"\"]}\",true,2026-01-05 09:00:00", "-1,1.50,,", "100,true,,"]
    );
    assert_says(&folder.error(&sql(", 'json.timestamp-format.standard' = 'SQL'")), "has a space for the T");
}

#[test]
fn each_csv_reading_option_has_its_effect() {
    for (text, options, rows) in [
        ("1,a,\n", "'csv.allow-trailing-comma' = 'true'", &["1,a"][..]),
        ("1,a,\n2,b\n", "'csv.allow-trailing-comma' = 'false', 'csv.ignore-parse-errors' = 'true'", &["2,b"]),
        ("1,a,x,y\n", "'csv.ignore-trailing-unmappable' = 'true'", &["1,a"]),
        ("1\n2,b\n", "'csv.fail-on-missing-columns' = 'true', 'csv.ignore-parse-errors' = 'true'", &["2,b"]),
        (
            "# \"note\nn,\"s\nt\"\n1,a\n",
            "'csv.allow-comments' = 'true', 'csv.ignore-first-line' = 'true'",
            &["1,a"],
        ),
        (" 1 , a \n2, \"b,\" \n", "'csv.trim-spaces' = 'true'", &["1,a", "2,\"b,\""]),
        ("n,s\r1,a\r2,\"b\"\r", "'csv.ignore-first-line' = 'true'", &["1,a", "2,b"]),
        (
            &format!("{}\nn,s\n1,a", "#\n".repeat(20_000)),
            "'csv.allow-comments' = 'true', 'csv.ignore-first-line' = 'true'",
            &["1,a"],
        ),
        (",\n", "'csv.empty-string-as-null' = 'true'", &[","]),
        ("1\ta\\\tb\n", "'csv.field-delimiter' = '\\t', 'csv.escape-character' = '\\'", &["1,a\tb"]),
        ("1,\"a\n", "'csv.disable-quote-character' = 'true'", &["1,\"\"\"a\""]),
    ] {
        assert_eq!(
            Folder::with("in", text)
                .run(
                    &(table("t", "n INT, s STRING", "in", "csv", &format!(", {options}"))
                        + "SELECT * FROM t")
                )
                .rows,
            rows,
            "{options}"
        );
    }
    let arrays = table("t", "a ARRAY<INT>", "in", "csv", ", 'csv.array-element-delimiter' = '::'");
    assert_eq!(Folder::with("in", "1::2\n").rows(&(arrays + "SELECT a[2] FROM t")), ["2"]);
}

#[test]
fn parquet_columns_are_matched_by_name_and_checked() {
    let folder = Folder::new();
    folder.run(
        &(table("t", "a BIGINT, r ROW<x INT, y INT>", "t", "parquet", "")
            + "INSERT INTO t VALUES (1, ROW(2, 3)), (3000000000, NULL)"),
    );
    let read = |columns| table("t", columns, "t", "parquet", "") + "SELECT * FROM t";
    assert_eq!(
        folder.rows(&read("added INT, r ROW<y BIGINT, z INT>, a DECIMAL(12, 1)")),
        [",\"(3, NULL)\",1.0", ",,3000000000.0"]
    );
    assert_eq!(folder.rows(&read("a INT").replace('*', "COUNT(*)")), ["2"]);
    assert_says(
        &folder.error(&read("a INT")),
        ".parquet, row 2, column `a`: cannot read '3000000000' as INT",
    );
    assert_says(
        &folder.error(&read("a DATE")),
        "column `a` is stored as BIGINT, which cannot be read as DATE",
    );
    assert_says(
        &folder.error(&read("r ROW<X INT>")),
        "stored as ROW<x INT, y INT>, which cannot be read as ROW<X INT>",
    );
    assert_says(&folder.error(&read("A BIGINT")), "spelled `a` in the file");
    folder.write("t/broken", "not Parquet");
    assert_says(&folder.error(&read("a BIGINT")), "t/broken: ");
}
