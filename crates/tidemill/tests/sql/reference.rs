#[test]
fn the_reference_pages_match_the_declarations() {
    for (name, text) in tidemill_table::reference_pages() {
        let path = format!("{}/../../docs/reference/{name}", env!("CARGO_MANIFEST_DIR"));
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).unwrap() == text,
            "{name} is out of date: run the tests with UPDATE_DOCS=1"
        );
    }
}
