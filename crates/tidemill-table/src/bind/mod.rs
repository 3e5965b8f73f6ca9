//! From syntax to DataFusion's logical plans: names are resolved, and every expression gets its
//! Flink type.
//!
//! DataFusion's own SQL front end settles types only after planning, by PostgreSQL's rules and
//! with no place in the text left to blame. So this one builds the same plans directly.

mod call;
mod expr;
mod from;
mod grouping;
mod insert;
mod literal;
mod query;
mod scope;
mod select;
mod table;
mod window;

use datafusion_expr::LogicalPlan;
use tidemill_runtime::time::Zone;

pub(crate) use self::table::blame_option;
use crate::catalog::Catalog;

pub(crate) struct Binder<'a> {
    catalog: &'a Catalog,
    zone: Zone,
    /// The `WITH` queries in scope, innermost last.
    named_queries: Vec<(String, LogicalPlan)>,
}

impl<'a> Binder<'a> {
    pub(crate) fn new(catalog: &'a Catalog, zone: Zone) -> Self {
        Self { catalog, zone, named_queries: Vec::new() }
    }
}
