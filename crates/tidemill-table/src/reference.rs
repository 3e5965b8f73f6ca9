//! The manual's reference pages, made from the declarations that the engine itself uses.

use tidemill_connectors::CONNECTORS;
use tidemill_formats::Format;
use tidemill_formats::options::Spec;

use crate::functions::LIBRARY;
use crate::functions::aggregates::AGGREGATES;

const NOTICE: &str = "<!-- Generated: run the tests with UPDATE_DOCS=1 to write it again. -->";

/// Each page's file name and text.
#[doc(hidden)]
pub fn reference_pages() -> [(&'static str, String); 2] {
    [("options.md", options()), ("functions.md", functions())]
}

fn options() -> String {
    let section = |title: String, specs: &[Spec]| {
        let row = |spec: &Spec| {
            format!(
                "| `{}` | {} | {} |\n",
                spec.key,
                spec.default.map(|value| format!("`{value}`")).unwrap_or_default(),
                spec.doc
            )
        };
        format!(
            "\n## {title}\n\n| Option | Default | Meaning |\n|---|---|---|\n{}",
            specs.iter().map(row).collect::<String>()
        )
    };
    let connectors =
        CONNECTORS.map(|(name, specs, _)| section(format!("Connector `{name}`"), specs)).concat();
    let formats = Format::ALL.map(|(name, specs, _)| section(format!("Format `{name}`"), specs)).concat();
    let nested = "In `fields.#`, `#` is a column's name, with `.field`, `.element`, `.key` or `.value` for a part of one.";
    format!(
        "{NOTICE}\n# Options\n\nAny option that is not listed here is refused. {nested}\n{connectors}{formats}{}",
        section("`SET`".to_owned(), crate::settings::KEYS)
    )
}

fn functions() -> String {
    let sections = LIBRARY.map(|(title, functions)| {
        let rows = functions
            .iter()
            .map(|function| format!("| `{}` | {} |\n", function.names.replace(' ', "`, `"), function.usage));
        format!("\n## {title}\n\n| Function | Arguments |\n|---|---|\n{}", rows.collect::<String>())
    });
    format!(
        "{NOTICE}\n# Functions\n\nAny other function is refused. [SQL](../sql.md) has the operators, the time units and patterns,\nand the few places where a result differs from Flink's.\n{}\n\
         ## Aggregates\n\n`{}`.\n\nEach takes `DISTINCT` and `FILTER (WHERE …)`, and skips nulls. Variances and deviations take a `FLOAT` or `DOUBLE`.\n",
        sections.concat(),
        AGGREGATES.map(|(name, _)| name).join("`, `"),
    )
}
