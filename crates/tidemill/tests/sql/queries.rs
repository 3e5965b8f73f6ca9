use tidemill::{Mode, Script};

use crate::support::{Folder, assert_says, execute, table};

const PETS: &str =
    "CREATE VIEW pets (kind, age) AS VALUES ('cat', 3), ('dog', 5), ('cat', NULL), (NULL, 1), ('dog', 5);";

fn pets(query: &str) -> Vec<String> {
    Folder::new().run(&format!("{PETS} {query}")).rows
}

#[test]
fn batch_mode_groups_sorts_and_limits() {
    assert_eq!(
        pets(
            "SELECT kind, COUNT(*), SUM(age) AS age FROM pets GROUP BY kind HAVING SUM(age) > 0 ORDER BY kind"
        ),
        [",1,1", "cat,2,3", "dog,2,10"]
    );
    assert_eq!(pets("SELECT kind FROM pets ORDER BY age DESC LIMIT 2 OFFSET 1"), ["dog", "cat"]);
    assert_eq!(pets("SELECT age FROM pets UNION SELECT 4 ORDER BY 1 DESC"), ["5", "4", "3", "1", "\"\""]);
    assert_eq!(pets("SELECT COUNT(*), MAX(age), COLLECT(age) FROM pets WHERE age > 9"), ["0,,{}"]);
    assert_eq!(
        pets("SELECT COUNT(DISTINCT kind, age), COLLECT(kind) FILTER (WHERE age = 5), MIN(kind) FROM pets"),
        ["2,{dog=2},cat"]
    );
}

#[test]
fn an_inner_with_hides_an_outer_name() {
    assert_eq!(
        pets(
            "WITH pets AS (SELECT MAX(age) AS age FROM pets) SELECT age FROM (WITH pets AS (SELECT age + 1 AS age FROM pets) SELECT * FROM pets)"
        ),
        ["6"]
    );
}

#[test]
fn a_variable_never_changes_the_syntax() {
    let script = Script::new(
        "SELECT '${TEXT}', 1 -${NUMBER}, `${NAME}`, ${NAME}, '$${NAME}' FROM (VALUES (7)) AS t (`a`` FROM x; --`) -- ${UNSET}",
    );
    let script = script
        .with_variable("TEXT", "'; DROP ${NAME} --")
        .with_variable("NUMBER", "-2")
        .with_variable("NAME", "a` FROM x; --");
    assert_eq!(execute(script).unwrap().rows, ["'; DROP ${NAME} --,3,7,7,${NAME}"]);
}

#[test]
fn a_statement_set_reads_its_table_once_and_jobs_run_in_order() {
    let folder = Folder::with("in.csv", "1,a\n2,b\n3,c\n");
    let tables = [
        table("t", "n INT, s STRING", "in.csv", "csv", ""),
        table("odd", "n BIGINT", "odd", "csv", ""),
        table("texts", "n INT, s STRING", "texts", "json", ""),
    ]
    .concat();
    for (open, close) in [("EXECUTE STATEMENT SET BEGIN", "END"), ("BEGIN STATEMENT SET;", "END;")] {
        let set = format!(
            "{tables} {open} INSERT OVERWRITE odd SELECT n FROM t WHERE n % 2 = 1; INSERT OVERWRITE texts (s) SELECT s FROM t; {close}"
        );
        let report = folder.stream(&set).report;
        assert_eq!((report.rows_in, report.rows_out), (3, 5));
        assert_eq!(
            folder.rows(&format!("{set}; SELECT n, 'odd' FROM odd UNION ALL SELECT * FROM texts")),
            [",a", ",b", ",c", "1,odd", "3,odd"]
        );
    }
}

#[test]
fn the_mode_follows_the_flag_then_the_script_then_the_input() {
    let mode = |sql: &str, flag| Script::new(sql).with_mode(flag).plan().map(|jobs| jobs[0].mode());
    let endless = "CREATE TABLE t (n INT) WITH ('connector' = 'datagen'); SELECT * FROM t";
    let set = "SET 'execution.runtime-mode' = 'streaming';";
    assert_eq!(mode("SELECT 1", Mode::Auto).unwrap(), Mode::Batch);
    assert_eq!(mode(endless, Mode::Auto).unwrap(), Mode::Streaming);
    assert_eq!(mode(&format!("{set} SELECT 1"), Mode::Auto).unwrap(), Mode::Streaming);
    assert_eq!(
        mode(&format!("{set} RESET 'execution.runtime-mode'; SELECT 1"), Mode::Auto).unwrap(),
        Mode::Batch
    );
    assert_eq!(mode(&format!("{set} SELECT 1"), Mode::Batch).unwrap(), Mode::Batch);
    assert_says(
        &mode(endless, Mode::Batch).unwrap_err().to_string(),
        "batch mode needs input that ends, and `t` does not",
    );
}

#[test]
fn a_limit_ends_an_endless_query() {
    let outcome =
        Folder::new().run("CREATE TABLE t (n INT) WITH ('connector' = 'datagen'); SELECT 1 FROM t LIMIT 3");
    assert_eq!((outcome.rows.len(), outcome.report.stopped), (3, false));
}

#[test]
fn a_script_may_have_a_byte_order_mark_crlf_and_long_conditions() {
    let many: Vec<_> = (0..2000).map(|age| format!("age = {}", age + 5)).collect();
    assert_eq!(
        Folder::new().rows(&format!(
            "\u{feff}-- pets\r\n{PETS}\r\nSELECT COUNT(*)\r\nFROM pets WHERE {}\r\n",
            many.join(" OR ")
        )),
        ["2"]
    );
}

#[test]
fn equal_projections_on_top_of_each_other_each_take_effect() {
    let folder = Folder::with("in", "100,1\n");
    for (list, rows) in [
        ("x * 2 AS x, y", "800,1"),
        ("x - y AS x, y", "97,1"),
        ("y AS x, x AS y", "1,100"),
        ("x + x AS x, x + x AS y", "800,800"),
    ] {
        let nested = |inner: String, _| format!("SELECT {list} FROM ({inner})");
        let query = (0..3).fold("SELECT * FROM t".to_owned(), nested);
        assert_eq!(folder.rows(&(table("t", "x INT, y INT", "in", "csv", "") + &query)), [rows], "{list}");
    }
    let twice = "SELECT x FROM (SELECT -x AS x, y + 1 AS z FROM (SELECT -x AS x, y FROM t))";
    assert_eq!(folder.rows(&(table("t", "x INT, y INT", "in", "csv", "") + twice)), ["100"]);
}
