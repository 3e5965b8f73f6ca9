//! `FROM`.

use datafusion_common::TableReference;
use datafusion_expr::{LogicalPlan, LogicalPlanBuilder};
use sqlparser::ast::{
    Expr, FunctionArguments, Ident, ObjectName, Spanned, TableAlias, TableFactor, TableWithJoins,
};

use super::Binder;
use super::scope::Scope;
use crate::catalog::Entry;
use crate::diagnostic::{SqlResult, mistake, unsupported};
use crate::plan;

pub(super) fn plain_name(name: &ObjectName) -> SqlResult<&Ident> {
    match &name.0[..] {
        [only] if let Some(only) = only.as_ident() => Ok(only),
        _ => Err(mistake(name.span(), "catalogs and databases are not supported; use a plain name")),
    }
}

/// `plan` with its columns called `names`; unchanged if there are none.
pub(super) fn renamed(plan: LogicalPlan, owner: &Ident, names: &[Ident]) -> SqlResult<LogicalPlan> {
    let columns = plan::columns(&plan);
    if names.is_empty() {
        return Ok(plan);
    }
    if names.len() != columns.len() {
        return Err(mistake(
            owner.span,
            format_args!(
                "`{}` names {} columns, but its query has {}",
                owner.value,
                names.len(),
                columns.len()
            ),
        ));
    }
    super::table::check_unique(names)?;
    plan::project(plan, names.iter().zip(columns).map(|(name, (_, value))| (name.value.clone(), value)))
}

pub(super) fn aliased(plan: LogicalPlan, alias: &TableAlias) -> SqlResult<LogicalPlan> {
    renamed(plan, &alias.name, &alias.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>())
}

impl Binder<'_> {
    pub(super) fn from(&mut self, items: &[TableWithJoins]) -> SqlResult<(LogicalPlan, Scope)> {
        let relation = match items {
            [] => return Ok((LogicalPlanBuilder::empty(true).build()?, Scope::default())),
            [TableWithJoins { relation, joins }] => {
                joins.first().map_or(Ok(relation), |join| Err(unsupported(join.relation.span(), "JOIN")))?
            }
            [_, second, ..] => return Err(unsupported(second.span(), "a join, or UNNEST,")),
        };
        let (plan, name, alias) = match relation {
            TableFactor::Table { version: Some(_), .. } => {
                return Err(unsupported(relation.span(), "FOR SYSTEM_TIME AS OF"));
            }
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                with_ordinality: false,
                sample: None,
                ..
            } if with_hints.is_empty() => {
                let name = plain_name(name)?;
                match args {
                    None => (self.named(name)?, Some(name), alias),
                    Some(call) => (self.window_function(name, &call.args)?, None, alias),
                }
            }
            TableFactor::TableFunction { expr: Expr::Function(function), alias }
                if let FunctionArguments::List(list) = &function.args =>
            {
                (self.window_function(plain_name(&function.name)?, &list.args)?, None, alias)
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                (self.query(subquery)?, None, alias)
            }
            TableFactor::MatchRecognize { .. } => {
                return Err(unsupported(relation.span(), "MATCH_RECOGNIZE"));
            }
            _ => return Err(unsupported(relation.span(), "this kind of table")),
        };
        let plan = match alias {
            Some(alias) => aliased(plan, alias)?,
            None => plan,
        };
        let qualifier = alias.as_ref().map(|alias| &alias.name).or(name).map(|name| name.value.clone());
        let columns = plan::columns(&plan);
        Ok((plan, Scope { qualifier, columns }))
    }

    /// A `WITH` query, view or table.
    pub(super) fn named(&self, name: &Ident) -> SqlResult<LogicalPlan> {
        if let Some((_, plan)) = self.named_queries.iter().rfind(|(known, _)| known == &name.value) {
            return Ok(plan.clone());
        }
        match self.catalog.get(name, self.named_queries.iter().map(|(known, _)| known.as_str()))? {
            Entry::View(plan) => Ok((**plan).clone()),
            Entry::Table(table) if table.connector.boundedness().is_none() => Err(mistake(
                name.span,
                format_args!(
                    "`{}` cannot be read: {} can only be written",
                    name.value,
                    table.connector.describe()
                ),
            )),
            Entry::Table(table) => {
                Ok(LogicalPlanBuilder::scan(TableReference::bare(&*table.name), table.clone(), None)?
                    .build()?)
            }
        }
    }
}
