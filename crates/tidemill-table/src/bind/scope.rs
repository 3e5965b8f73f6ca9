//! What the names in an expression can mean.

use sqlparser::ast::Ident;
use tidemill_formats::suggest::did_you_mean;

use crate::diagnostic::{SqlResult, mistake};
use crate::functions::{Typed, collections};

#[derive(Default)]
pub(super) struct Scope {
    /// The name or alias of the relation that the columns belong to.
    pub(super) qualifier: Option<String>,
    pub(super) columns: Vec<(String, Typed)>,
}

impl Scope {
    pub(super) fn position(&self, name: &Ident) -> SqlResult<usize> {
        self.columns.iter().position(|(column, _)| column == &name.value).ok_or_else(|| {
            let names = || self.columns.iter().map(|(column, _)| column.as_str());
            let hint = match did_you_mean(&name.value, names()) {
                hint if hint.is_empty() && (1..=20).contains(&self.columns.len()) => {
                    format!("; there are {}", names().collect::<Vec<_>>().join(", "))
                }
                hint => hint,
            };
            mistake(name.span, format_args!("unknown column `{}`{hint}", name.value))
        })
    }

    /// `column`, `table.column`, and either with `.field`s after it.
    pub(super) fn resolve(&self, path: &[Ident]) -> SqlResult<Typed> {
        let is_column = |name: &Ident| self.position(name).is_ok();
        let path = match path {
            [table, column, ..]
                if self.qualifier.as_ref() == Some(&table.value)
                    && (is_column(column) || !is_column(table)) =>
            {
                &path[1..]
            }
            [table, _, ..] if !is_column(table) => {
                let hint = did_you_mean(
                    &table.value,
                    self.qualifier
                        .iter()
                        .chain(self.columns.iter().map(|column| &column.0))
                        .map(String::as_str),
                );
                return Err(mistake(
                    table.span,
                    format_args!("unknown table or column `{}`{hint}", table.value),
                ));
            }
            _ => path,
        };
        let mut value = self.columns[self.position(&path[0])?].1.clone();
        if let datafusion_expr::Expr::Column(column) = &mut value.expr {
            column.spans.add_span(crate::plan::to_plan_span(path[0].span));
        }
        path[1..].iter().try_fold(value, |row, name| {
            collections::field(row, &name.value).map_err(|problem| mistake(name.span, problem))
        })
    }
}
