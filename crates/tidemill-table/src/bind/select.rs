//! One `SELECT`.

use datafusion_expr::LogicalPlan;
use sqlparser::ast::{
    AccessExpr, Distinct, Expr, GroupByExpr, Select, SelectItem, SelectItemQualifiedWildcardKind, Spanned,
    Value,
};

use super::Binder;
use super::expr::ExprBinder;
use super::grouping::Grouping;
use super::scope::Scope;
use super::window::as_group_window;
use crate::diagnostic::{SqlResult, mistake, unsupported};
use crate::functions::aggregates::check_groupable;
use crate::functions::{Typed, collections};
use crate::plan;

/// A query's rows, with any columns that only `ORDER BY` needs after the visible ones.
pub(super) struct Selected {
    pub(super) plan: LogicalPlan,
    pub(super) visible: usize,
    /// The column of each `ORDER BY` item.
    pub(super) sort_columns: Vec<usize>,
}

/// The output column that an `ORDER BY` item names or numbers.
pub(super) fn output_column(item: &Expr, columns: &[(String, Typed)]) -> SqlResult<Option<usize>> {
    match item {
        Expr::Identifier(name) => Ok(columns.iter().position(|(column, _)| column == &name.value)),
        Expr::Value(value) if let Value::Number(digits, _) = &value.value => match digits.parse::<usize>() {
            Ok(number) if (1..=columns.len()).contains(&number) => Ok(Some(number - 1)),
            _ => Err(mistake(value.span, format_args!("there is no column number {digits}"))),
        },
        _ => Ok(None),
    }
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &Select, order_by: &[&Expr]) -> SqlResult<Selected> {
        let span = select.select_token.0.span;
        refuse_other_clauses(select)?;
        let (mut input, scope) = self.from(&select.from)?;
        if let Some(condition) = &select.selection {
            input = plan::filter(input, ExprBinder::new(&scope, self.zone).condition(condition)?)?;
        }
        let (mut grouping, has_group_by) = self.group_by(&select.group_by, &scope)?;
        let mut binder = ExprBinder::new(&scope, self.zone).with_aggregates(&mut grouping);
        let mut columns = Vec::new();
        select.projection.iter().try_for_each(|item| select_item(&mut binder, item, &mut columns))?;
        let (visible, mut sort_columns) = (columns.len(), Vec::new());
        for item in order_by {
            let column = output_column(item, &columns[..visible])?;
            sort_columns.push(column.map_or_else(|| sort_column(&mut binder, item, &mut columns), Ok)?);
        }
        let having = select.having.as_ref().map(|condition| binder.condition(condition)).transpose()?;

        if has_group_by || having.is_some() || !grouping.aggregates.is_empty() {
            let grouped =
                plan::aggregate(input, &grouping.keys, &grouping.aggregates, grouping.window.as_ref(), span)?;
            columns = columns
                .into_iter()
                .map(|(name, value)| Ok((name, grouping.over_groups(value, &grouped)?)))
                .collect::<SqlResult<_>>()?;
            input = match having {
                Some(condition) => {
                    plan::filter(grouped.plan.clone(), grouping.over_groups(condition, &grouped)?)?
                }
                None => grouped.plan,
            };
        }
        let has_hidden_columns = columns.len() > visible;
        let mut plan = plan::project(input, columns)?;
        if select.distinct == Some(Distinct::Distinct) {
            if has_hidden_columns {
                return Err(mistake(span, "with DISTINCT, ORDER BY can use only the selected columns"));
            }
            plan = plan::distinct(plan, span)?;
        }
        Ok(Selected { plan, visible, sort_columns })
    }

    fn group_by(&self, clause: &GroupByExpr, scope: &Scope) -> SqlResult<(Grouping, bool)> {
        let items = match clause {
            GroupByExpr::Expressions(items, modifiers) if modifiers.is_empty() => items,
            _ => return Err(unsupported(clause.span(), "this form of GROUP BY")),
        };
        let (mut grouping, mut binder) = (Grouping::default(), ExprBinder::new(scope, self.zone));
        // `GROUP BY (a, b)` is two keys, and `GROUP BY ()` none.
        for item in items.iter().flat_map(|item| {
            if let Expr::Tuple(items) = item { &items[..] } else { std::slice::from_ref(item) }
        }) {
            if matches!(item, Expr::Value(value) if matches!(value.value, Value::Number(..))) {
                return Err(mistake(item.span(), "GROUP BY takes no column numbers; repeat the expression"));
            }
            if let Some(window) = as_group_window(&binder, item)? {
                grouping
                    .window
                    .replace(window)
                    .map_or(Ok(()), |_| Err(mistake(item.span(), "GROUP BY can have only one window")))?;
            } else {
                let key = binder.bind(item)?;
                check_groupable(&key.data_type).map_err(|problem| mistake(item.span(), problem))?;
                grouping.keys.push(key);
            }
        }
        Ok((grouping, !items.is_empty()))
    }
}

fn refuse_other_clauses(select: &Select) -> SqlResult<()> {
    let clauses = [
        (matches!(select.distinct, Some(Distinct::On(_))), "DISTINCT ON"),
        (select.top.is_some(), "TOP"),
        (select.into.is_some(), "SELECT INTO"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (
            !select.cluster_by.is_empty() || !select.distribute_by.is_empty() || !select.sort_by.is_empty(),
            "CLUSTER, DISTRIBUTE or SORT BY",
        ),
        (!select.named_window.is_empty(), "WINDOW"),
        (select.qualify.is_some(), "QUALIFY"),
    ];
    clauses
        .iter()
        .find(|(present, _)| *present)
        .map_or(Ok(()), |(_, clause)| Err(unsupported(select.select_token.0.span, clause)))
}

fn select_item(
    binder: &mut ExprBinder<'_>,
    item: &SelectItem,
    columns: &mut Vec<(String, Typed)>,
) -> SqlResult<()> {
    match item {
        SelectItem::ExprWithAlias { expr, alias } => columns.push((alias.value.clone(), binder.bind(expr)?)),
        SelectItem::UnnamedExpr(expr) => columns.push((
            natural_name(expr).unwrap_or_else(|| format!("EXPR${}", columns.len())),
            binder.bind(expr)?,
        )),
        SelectItem::Wildcard(_) if binder.scope.columns.is_empty() => {
            return Err(mistake(item.span(), "SELECT * needs a FROM"));
        }
        SelectItem::Wildcard(_) => columns.extend(binder.scope.columns.iter().cloned()),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
            let path: Vec<_> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
            if matches!(&path[..], [table] if binder.scope.qualifier.as_ref() == Some(&table.value)) {
                columns.extend(binder.scope.columns.iter().cloned());
                return Ok(());
            }
            let row = binder.scope.resolve(&path)?;
            let arrow::datatypes::DataType::Struct(fields) = &row.data_type else {
                return Err(mistake(name.span(), format_args!("`{name}` is neither a table nor a ROW")));
            };
            for field in fields {
                columns.push((
                    field.name().clone(),
                    collections::field(row.clone(), field.name())
                        .map_err(|problem| mistake(name.span(), problem))?,
                ));
            }
        }
        _ => return Err(unsupported(item.span(), "this kind of column")),
    }
    Ok(())
}

fn natural_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(path) => path.last().map(|name| name.value.clone()),
        Expr::Nested(inner) => natural_name(inner),
        Expr::CompoundFieldAccess { root, access_chain }
            if access_chain.iter().all(|step| matches!(step, AccessExpr::Dot(_))) =>
        {
            natural_name(root).and(
                access_chain.last().and_then(|step| {
                    if let AccessExpr::Dot(name) = step { natural_name(name) } else { None }
                }),
            )
        }
        _ => None,
    }
}

/// The column that holds an `ORDER BY` expression, added if it is not selected.
fn sort_column(
    binder: &mut ExprBinder<'_>,
    item: &Expr,
    columns: &mut Vec<(String, Typed)>,
) -> SqlResult<usize> {
    let value = binder.bind(item)?;
    Ok(columns.iter().position(|(_, selected)| *selected == value).unwrap_or_else(|| {
        columns.push((plan::describe(&value.expr), value));
        columns.len() - 1
    }))
}
