use tidemill::{PrintFormat, Script};

use crate::support::{Captured, Folder};

fn printed(format: PrintFormat, sql: &str) -> String {
    let out = Captured::default();
    Script::new(sql).with_output(format, out.clone()).plan().unwrap().remove(0).run().unwrap();
    out.text()
}

#[test]
fn results_print_in_each_format() {
    let sql = "SELECT * FROM (VALUES (1.50, '東\u{1b}', x'0aff'), (NULL, 'b,c', NULL)) AS t (n, s, y)";
    assert_eq!(
        printed(PrintFormat::JsonLines, sql),
        "{\"n\":1.50,\"s\":\"東\\u001b\",\"y\":\"0aff\"}\n{\"n\":null,\"s\":\"b,c\",\"y\":null}\n"
    );
    assert_eq!(printed(PrintFormat::Csv, sql), "n,s,y\n1.50,東\u{1b},0aff\n,\"b,c\",\n");
    let table = "\
┌──────┬──────────┬──────┐
│    n │ s        │ y    │
├──────┼──────────┼──────┤
│ 1.50 │ 東\\u{1b} │ 0aff │
│ NULL │ b,c      │ NULL │
└──────┴──────────┴──────┘
";
    assert_eq!(printed(PrintFormat::Table, sql), table);
    assert_eq!(printed(PrintFormat::Csv, &format!("{sql} WHERE FALSE")), "n,s,y\n");
}

#[test]
fn the_print_connector_labels_its_lines() {
    let sql = "CREATE TABLE p (n INT) WITH ('connector' = 'print', 'print-identifier' = 'odd'); INSERT INTO p VALUES (1), (3)";
    assert_eq!(printed(PrintFormat::JsonLines, sql), "odd> {\"n\":1}\nodd> {\"n\":3}\n");
}

#[test]
fn datagen_keeps_to_its_options() {
    let sql = "CREATE TABLE g (
          id INT, n TINYINT, d DECIMAL(3, 1), x DOUBLE, code CHAR(4), s STRING, absent BOOLEAN, ts TIMESTAMP_LTZ(3), today DATE, clock TIME,
          r ROW<a ARRAY<BYTES>, m MAP<STRING, INT>>
        ) WITH (
          'connector' = 'datagen', 'rows-per-second' = '1000000', 'number-of-rows' = '5000',
          'fields.id.kind' = 'sequence', 'fields.id.start' = '-1', 'fields.id.end' = '1998',
          'fields.n.min' = '3', 'fields.n.max' = '5', 'fields.d.min' = '0.1', 'fields.d.max' = '0.2', 'fields.x.min' = '-1', 'fields.x.max' = '1',
          'fields.s.length' = '3', 'fields.s.var-len' = 'true', 'fields.absent.null-rate' = '1', 'fields.ts.max-past' = '1 d',
          'fields.r.a.length' = '2', 'fields.r.m.value.min' = '0'
        );
        SELECT COUNT(DISTINCT id), MIN(id), MIN(n), MAX(n), SUM(DISTINCT d), MAX(ABS(x)) <= 1, MIN(CHAR_LENGTH(code)), SUM(DISTINCT CHAR_LENGTH(s)),
          COUNT(absent), MAX(TIMESTAMPDIFF(HOUR, ts, NOW())) IN (23, 24), COUNT(today, clock), MAX(CARDINALITY(r.a)), MAX(CARDINALITY(r.m))
        FROM g";
    assert_eq!(Folder::new().rows(sql), ["2000,-1,3,5,0.3,true,4,6,0,true,2000,2,3"]);
}
