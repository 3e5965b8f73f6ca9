use tidemill::{ErrorKind, Mode};

use crate::support::{Folder, assert_says, execute, table};

fn numbers(name: &str, path: &str, options: &str) -> String {
    table(name, "n INT", path, "csv", options)
}

#[test]
fn a_path_is_a_file_a_folder_or_a_glob_and_hidden_names_are_skipped() {
    let folder = Folder::new();
    for (index, name) in
        ["a b/é.csv", "a b/deep/x.csv", "a b/y.txt", "a b/_SUCCESS", "a b/.tmp/z.csv", "[1]/w.csv"]
            .iter()
            .enumerate()
    {
        folder.write(name, index.to_string());
    }
    let read =
        |path: &str, options: &str| folder.rows(&(numbers("t", path, options) + "SELECT * FROM t")).concat();
    assert_eq!(
        [
            read("a b", ""),
            read("a b/_SUCCESS", ""),
            read("a b/*", ""),
            read("**/*.csv", ""),
            read("[1]", ""),
            read("[1]/*.csv", "")
        ],
        ["012", "3", "012", "015", "5", "5"]
    );
    assert_eq!(read("a b", ", 'source.path.regex-pattern' = '.*\\.txt'"), "2");
    assert_says(
        &folder.error(&(numbers("t", "a c", "") + "SELECT * FROM t")),
        "cannot read a c: it does not exist; did you mean `a b`?",
    );
    assert_eq!([read("a b/**", ""), read("a*/**", "")], ["012"; 2]);
    assert_says(
        &folder.error(&(numbers("t", "a b", ", 'source.path.regex-pattern' = 'y.txt'") + "SELECT * FROM t")),
        "matches no file's whole path",
    );
    assert_says(
        &folder.error(&(numbers("t", "*.json", "") + "SELECT * FROM t")),
        "no visible file or folder matches",
    );
}

#[test]
fn a_large_file_keeps_its_order_in_every_format_and_compression() {
    let expected: Vec<_> = (0..150_000).map(|n| n.to_string()).collect();
    let folder = Folder::with("in", expected.join("\n"));
    for (index, (format, options)) in [
        ("csv", ", 'sink.compression' = 'gzip'"),
        ("json", ", 'sink.compression' = 'zstd'"),
        ("json", ""),
        ("parquet", ""),
    ]
    .iter()
    .enumerate()
    {
        let copy = table("copy", "n INT", &index.to_string(), format, options);
        assert!(
            folder
                .run(
                    &(numbers("t", "in", "")
                        + &copy
                        + "INSERT INTO copy SELECT * FROM t; SELECT * FROM copy")
                )
                .rows
                == expected,
            "{format}{options}"
        );
    }
}

#[test]
fn a_cut_off_compressed_file_is_an_error() {
    for compression in ["gzip", "zstd"] {
        let (folder, t) =
            (Folder::new(), numbers("t", "t", &format!(", 'sink.compression' = '{compression}'")));
        folder.run(&format!("{t} INSERT INTO t VALUES (1), (2)"));
        let name = format!("t/{}", folder.files("t")[0]);
        let bytes = std::fs::read(folder.path(&name)).unwrap();
        folder.write(&name, &bytes[..bytes.len() - 3]);
        assert_says(&folder.error(&format!("{t} SELECT * FROM t")), &format!("cannot read {name}: "));
    }
}

#[test]
fn a_byte_order_mark_changes_nothing() {
    let utf16: Vec<u8> = "\u{feff}1\r\n2".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in ["\u{feff}1\r\n2".as_bytes(), &utf16] {
        assert_eq!(Folder::with("in", bytes).rows(&(numbers("t", "in", "") + "SELECT * FROM t")), ["1", "2"]);
    }
}

#[test]
fn a_file_is_read_as_it_was_listed() {
    let folder = Folder::with("in", "1\n2\n");
    let open = || {
        folder
            .script(&(numbers("t", "in", "") + "SELECT * FROM t WHERE n < 0"))
            .plan()
            .unwrap()
            .remove(0)
            .open()
            .unwrap()
    };
    let job = open();
    folder.write("in", "1\n2\n3\n");
    assert_eq!(job.run().unwrap().rows_in, 2);
    for (seconds, rewritten) in [(1, "1\n"), (2, "2\n"), (3, "3\n4\n")] {
        let job = open();
        folder.write("in", rewritten);
        std::fs::File::open(folder.path("in"))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds))
            .unwrap();
        assert_says(&job.run().unwrap_err().to_string(), "replaced or truncated");
    }
}

#[test]
fn partition_values_round_trip_and_stay_in_their_folder() {
    let folder = Folder::new();
    let t = table("t", "_k STRING, n INT, d DATE", "out/t", "csv", "")
        .replace(") WITH", ") PARTITIONED BY (d, _k) WITH");
    let values = "('../../x', 1), ('', 2), (NULL, 3), ('__DEFAULT_PARTITION__', 4), ('東 %41=', 5)";
    let rows = folder.rows(&format!(
        "{t} INSERT INTO t PARTITION (d = '2026-01-05') VALUES {values}; SELECT n, _k, d FROM t"
    ));
    assert_eq!(
        rows,
        ["1,../../x", "2,\"\"", "3,", "4,__DEFAULT_PARTITION__", "5,東 %41="]
            .map(|row| format!("{row},2026-01-05"))
    );
    assert!(
        folder
            .files("")
            .iter()
            .all(|file| file.starts_with("out/t/d=2026-01-05/%5Fk=") && file.matches('/').count() == 4),
        "{:?}",
        folder.files("")
    );
    folder.write("out/t/d=soon/%5Fk=a/x", "1");
    assert_says(&folder.error(&format!("{t} SELECT d FROM t")), "column `d`: cannot read 'soon' as DATE");
}

#[test]
fn more_partitions_than_open_files_lose_nothing() {
    let folder = Folder::with("in", (0..900).map(|n| format!("{}\n", n % 300)).collect::<String>());
    let out = table("o", "k INT, n INT", "o", "json", "").replace(") WITH", ") PARTITIONED BY (k) WITH");
    let sql = numbers("t", "in", "")
        + &out
        + "INSERT INTO o SELECT n, n FROM t; SELECT COUNT(*) FROM o WHERE k = n";
    assert_eq!(execute(folder.script(&sql).with_max_tick_rows(300)).unwrap().rows, ["900"]);
}

#[test]
fn adding_to_a_folder_warns_and_overwriting_replaces() {
    let (folder, t) = (Folder::with("t/_notes", "kept"), numbers("t", "t", ""));
    let run = |statement: &str| folder.run(&format!("{t} {statement}")).report.warnings;
    assert_eq!(run("INSERT INTO t VALUES (1)"), [""; 0]);
    assert_says(&run("INSERT INTO t VALUES (2)")[0], "already holds 1 file, and this run adds to them");
    assert_eq!(run("INSERT OVERWRITE t SELECT n * 10 FROM t"), [""; 0]);
    assert_eq!(folder.rows(&format!("{t} SELECT * FROM t")), ["10", "20"]);
    run("INSERT OVERWRITE t SELECT n FROM t WHERE FALSE");
    assert_eq!(folder.files("t"), ["_notes"]);
}

#[test]
fn overwriting_a_partitioned_table_replaces_only_the_partitions_written_or_named() {
    let t = table("t", "k STRING, n INT", "t", "csv", "").replace(") WITH", ") PARTITIONED BY (k) WITH");
    let sql = "INSERT INTO t VALUES ('a', 1), ('b', 2), ('c', 3); INSERT OVERWRITE t VALUES ('a', 4); 
        BEGIN STATEMENT SET; INSERT OVERWRITE t PARTITION (k = 'b') SELECT 5 WHERE FALSE; INSERT OVERWRITE t PARTITION (k = 'd') SELECT 6; END;";
    assert_eq!(Folder::new().rows(&format!("{t} {sql} SELECT * FROM t")), ["a,4", "c,3", "d,6"]);
}

#[test]
fn a_failed_job_leaves_every_folder_as_it_was() {
    let folder = Folder::with("in", "1\n".repeat(300_000) + "x\n");
    folder.write("old/part", "7\n");
    let tables = numbers("t", "in", "") + &numbers("old", "old", "") + &numbers("new", "a/new", "");
    folder.error(&(tables + "EXECUTE STATEMENT SET BEGIN INSERT OVERWRITE old SELECT * FROM t; INSERT INTO new SELECT * FROM t; END"));
    assert_eq!(
        (folder.files(""), folder.path("").read_dir().unwrap().count()),
        (vec!["in".to_owned(), "old/part".to_owned()], 2)
    );
}

#[test]
fn a_commit_that_fails_half_way_is_undone() {
    let folder = Folder::with("t/k=a/old", "1\n");
    folder.write("t/k=b", "in the way");
    let t = table("t", "k STRING, n INT", "t", "csv", "").replace(") WITH", ") PARTITIONED BY (k) WITH");
    assert_says(
        &folder.error(&format!("{t} INSERT INTO t VALUES ('a', 2), ('b', 3)")),
        "cannot write to t: ",
    );
    assert_eq!(folder.files("t"), ["k=a/old", "k=b"]);
}

#[test]
fn a_stop_publishes_neither_half_an_overwrite_nor_half_a_batch_job() {
    let folder = Folder::with("t/old", "7\n");
    let tables = numbers("t", "t", "")
        + "CREATE TABLE slow (n INT) WITH ('connector' = 'datagen', 'number-of-rows' = '1000000000');";
    for (verb, mode) in [("OVERWRITE", Mode::Streaming), ("INTO", Mode::Batch)] {
        let job = folder
            .script(&format!("{tables} INSERT {verb} t SELECT * FROM slow"))
            .with_mode(mode)
            .plan()
            .unwrap()
            .remove(0)
            .open()
            .unwrap();
        let handle = job.handle();
        let run = std::thread::spawn(|| job.run());
        while handle.report().rows_out == 0 {
            std::thread::yield_now();
        }
        handle.stop();
        assert_eq!(run.join().unwrap().unwrap_err().kind(), ErrorKind::Interrupted);
        assert_eq!(folder.files("t"), ["old"]);
    }
}

#[test]
fn files_roll_at_their_size() {
    let folder = Folder::with("in", "1234\n".repeat(1000));
    let sql = numbers("t", "in", "")
        + &numbers("o", "o", ", 'sink.rolling-policy.file-size' = '1kb'")
        + "INSERT INTO o SELECT * FROM t";
    execute(folder.script(&sql).with_max_tick_rows(250)).unwrap();
    assert_eq!((folder.files("o").len(), folder.text("o").len()), (4, 5000));
}

#[test]
fn an_overwrite_replaces_a_partition_however_its_folder_is_spelled() {
    let t = table("t", "m INT, n INT", "t", "csv", "").replace(") WITH", ") PARTITIONED BY (m) WITH");
    assert_eq!(
        Folder::with("t/m=01/old", "100")
            .rows(&format!("{t} INSERT OVERWRITE t SELECT * FROM t; SELECT * FROM t")),
        ["1,100"]
    );
}

#[test]
fn a_statement_set_cannot_overwrite_its_own_output() {
    for path in ["x/../o/", "o/detail"] {
        let sql = numbers("a", path, "")
            + &numbers("o", "o", "")
            + "EXECUTE STATEMENT SET BEGIN INSERT INTO a VALUES (1); INSERT OVERWRITE o VALUES (2); END";
        assert_says(&Folder::new().error(&sql), "which the same statement set overwrites");
    }
}

#[test]
fn a_link_cannot_make_rows_count_twice() {
    let folder = Folder::with("t/day/part", "1");
    std::os::unix::fs::symlink("day", folder.path("t/latest")).unwrap();
    assert_says(
        &folder.error(&(numbers("t", "t", "") + "SELECT * FROM t")),
        "t/day/part and t/latest/part are one file",
    );
    assert_eq!(folder.rows(&(numbers("t", "t/latest", "") + "SELECT * FROM t")), ["1"]);
}

#[test]
fn a_null_in_a_table_of_one_column_is_not_written_as_an_empty_line() {
    let folder = Folder::new();
    folder.run(&(numbers("t", "t", "") + "INSERT INTO t VALUES (1), (NULL)"));
    assert_eq!(folder.text("t"), "1\n\"\"\n");
}
