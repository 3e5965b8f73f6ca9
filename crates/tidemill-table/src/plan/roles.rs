//! Which columns watermarks say something about. Only a column that is passed on unchanged does.

use datafusion_expr::{Expr, LogicalPlan};
use tidemill_columnar::window::Windowing;

use super::node::{Kind, Window, WindowNode};
use super::scans::table_of;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// A table's watermarked column.
    EventTime,
    /// A window's start (0), end (1) or time (2).
    Bound(usize, Window),
}

impl Role {
    pub(super) fn is_event_time(self) -> bool {
        matches!(self, Self::EventTime | Self::Bound(2, _))
    }
}

/// The role of `expr` over the columns of `plan`.
pub(super) fn role_of(expr: &Expr, plan: &LogicalPlan) -> Option<Role> {
    match expr {
        Expr::Alias(alias) => role_of(&alias.expr, plan),
        Expr::Column(column) => role(plan, plan.schema().maybe_index_of_column(column)?),
        _ => None,
    }
}

fn role(plan: &LogicalPlan, column: usize) -> Option<Role> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            let column = scan.projection.as_ref().map_or(column, |columns| columns[column]);
            (table_of(scan)?.watermark?.column == column).then_some(Role::EventTime)
        }
        LogicalPlan::Projection(projection) => role_of(&projection.expr[column], &projection.input),
        LogicalPlan::Filter(filter) => role(&filter.input, column),
        LogicalPlan::Union(union) => {
            union.inputs.iter().map(|input| role(input, column)).reduce(|left, right| {
                match (left?, right?) {
                    (left, right) if left == right => Some(left),
                    (left, right) => {
                        (left.is_event_time() && right.is_event_time()).then_some(Role::EventTime)
                    }
                }
            })?
        }
        _ => {
            let node = WindowNode::of(plan).filter(|node| node.spec.window.windowing != Windowing::Whole)?;
            let is_attached_start =
                column == 0 && matches!(node.spec.kind, Kind::Aggregate { attached: true, .. });
            Some(Role::Bound(
                if is_attached_start { 0 } else { column.checked_sub(node.first_bound())? },
                node.spec.window,
            ))
        }
    }
}
