//! Aggregates in a `SELECT`. Its expressions are first bound over the input, with a placeholder
//! for each aggregate, and then rewritten over the groups.

use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, TableReference};
use datafusion_expr::{Expr, Operator};
use tidemill_columnar::aggregate::Function;

use super::call::Invocation;
use super::expr::ExprBinder;
use crate::diagnostic::{SqlResult, mistake};
use crate::functions::aggregates::{check_groupable, result_type};
use crate::functions::{Built, Typed, collections, logic};
use crate::plan::{AggregateCall, GroupWindow, Grouped, from_plan_span};

/// The table name of placeholders. No real column has a table name.
const PLACEHOLDER: &str = "$";

#[derive(Default)]
pub(super) struct Grouping {
    pub(super) keys: Vec<Typed>,
    /// A window of the older kind, `GROUP BY TUMBLE(…)`.
    pub(super) window: Option<GroupWindow>,
    pub(super) aggregates: Vec<AggregateCall>,
}

/// Stands for one of the group window's three bounds or, from 3 on, for an aggregate.
pub(super) fn placeholder(index: usize) -> Expr {
    Expr::Column(Column::new(Some(TableReference::bare(PLACEHOLDER)), index.to_string()))
}

impl Grouping {
    /// `value` in terms of the columns of `grouped`.
    pub(super) fn over_groups(&self, value: Typed, grouped: &Grouped) -> SqlResult<Typed> {
        let mut ungrouped = None;
        let rewritten = value.expr.transform_down(|expr| {
            let replacement = match (&expr, self.keys.iter().position(|key| key.expr == expr)) {
                (_, Some(key)) => grouped.keys.get(key),
                (Expr::Column(Column { relation: Some(_), name, .. }), _) => name
                    .parse()
                    .ok()
                    .and_then(|index| grouped.bounds.iter().chain(&grouped.aggregates).nth(index)),
                (Expr::Column(column), _) => {
                    ungrouped.get_or_insert_with(|| column.clone());
                    None
                }
                _ => None,
            };
            Ok(replacement.map_or(Transformed::no(expr), |found| {
                Transformed::new(found.clone(), true, TreeNodeRecursion::Jump)
            }))
        })?;
        match ungrouped {
            None => Ok(Typed { expr: rewritten.data, ..value }),
            Some(column) => Err(mistake(
                from_plan_span(column.spans.first()),
                format_args!("`{}` is neither in GROUP BY nor inside an aggregate", column.name),
            )),
        }
    }
}

impl ExprBinder<'_> {
    pub(super) fn aggregate(&mut self, function: Function, call: &Invocation<'_>) -> SqlResult<Typed> {
        let Some(grouping) = self.grouping.take() else {
            return Err(mistake(
                call.span,
                format_args!(
                    "the aggregate {} cannot stand here: only in SELECT or HAVING, and not in another",
                    call.name
                ),
            ));
        };
        let (args, filter) = (
            self.bind_all(call.args.iter().copied())?,
            call.filter.map(|filter| self.condition(filter)).transpose()?,
        );
        let in_context = |problem| mistake(call.span, format_args!("{}: {problem}", call.name));
        let described: Vec<_> = args.iter().map(|arg| crate::plan::describe(&arg.expr)).collect();
        let label = format!(
            "{}({}{}){}",
            call.name,
            if call.distinct { "DISTINCT " } else { "" },
            if call.is_star { "*".to_owned() } else { described.join(", ") },
            filter
                .as_ref()
                .map(|filter| format!(" FILTER (WHERE {})", crate::plan::describe(&filter.expr)))
                .unwrap_or_default(),
        );
        let argument = self.argument(function, call, args, filter).map_err(in_context)?;
        let input =
            argument.as_ref().map_or(&arrow::datatypes::DataType::Null, |argument| &argument.data_type);
        let output = result_type(function, input).and_then(|output| {
            if call.distinct { check_groupable(input).map(|()| output) } else { Ok(output) }
        });
        let bound = AggregateCall {
            label,
            function,
            distinct: call.distinct,
            output: output.map_err(in_context)?,
            argument,
        };
        let data_type = bound.output.clone();
        let index = grouping.aggregates.iter().position(|other| *other == bound).unwrap_or_else(|| {
            grouping.aggregates.push(bound);
            grouping.aggregates.len() - 1
        });
        self.grouping = Some(grouping);
        Ok(Typed { expr: placeholder(3 + index), data_type })
    }

    /// One value that is null for each row which the aggregate should skip.
    fn argument(
        &self,
        function: Function,
        call: &Invocation<'_>,
        mut args: Vec<Typed>,
        filter: Option<Typed>,
    ) -> Result<Option<Typed>, String> {
        let only_if =
            |condition, value| -> Built { logic::case(vec![(condition, value)], logic::null(), self.zone) };
        let value = match args.len() {
            0 if call.is_star && !call.distinct => filter.as_ref().map(|_| Typed::literal(true)),
            1 => args.pop(),
            2.. if function == Function::Count => {
                let all_present = logic::junction(
                    Operator::And,
                    args.iter().map(|arg| Typed::boolean(arg.expr.clone().is_not_null())).collect(),
                )?;
                Some(only_if(
                    all_present,
                    collections::row(
                        args.into_iter().enumerate().map(|(index, arg)| (index.to_string(), arg)),
                    ),
                )?)
            }
            _ => return Err("it takes one argument".to_owned()),
        };
        value.map(|value| filter.map_or(Ok(value.clone()), |filter| only_if(filter, value))).transpose()
    }
}
