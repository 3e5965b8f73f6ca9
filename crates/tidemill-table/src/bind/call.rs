//! Function calls.

use sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Spanned,
};
use sqlparser::tokenizer::Span;
use tidemill_formats::suggest::did_you_mean;

use super::expr::ExprBinder;
use super::{literal, window};
use crate::diagnostic::{SqlResult, mistake, unsupported};
use crate::functions::aggregates::AGGREGATES;
use crate::functions::cast::{OnFailure, cast};
use crate::functions::{self, Built, Call, Typed};
use crate::syntax::{self, SqlType};

/// A call as it was written.
pub(super) struct Invocation<'a> {
    /// In capitals, unless it is one of the dialect's own.
    pub(super) name: String,
    pub(super) span: Span,
    /// Empty for `(*)`.
    pub(super) args: Vec<&'a Expr>,
    pub(super) is_star: bool,
    pub(super) distinct: bool,
    pub(super) filter: Option<&'a Expr>,
}

impl<'a> Invocation<'a> {
    pub(super) fn new(function: &'a Function) -> SqlResult<Self> {
        let (name, span) = (function.name.to_string(), function.name.span());
        let name = if name.starts_with('$') { name } else { name.replace('`', "").to_uppercase() };
        let mut call = Self {
            name,
            span,
            args: Vec::new(),
            is_star: false,
            distinct: false,
            filter: function.filter.as_deref(),
        };
        if function.over.is_some() {
            return Err(unsupported(span, "OVER"));
        }
        let has_clauses = !function.within_group.is_empty() || function.null_treatment.is_some();
        match &function.args {
            FunctionArguments::None => {}
            FunctionArguments::List(list) if list.clauses.is_empty() && !has_clauses => {
                call.distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
                for arg in &list.args {
                    match arg {
                        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => call.args.push(expr),
                        FunctionArg::Unnamed(FunctionArgExpr::Wildcard)
                            if list.args.len() == 1 && call.name == "COUNT" =>
                        {
                            call.is_star = true
                        }
                        _ => {
                            return Err(mistake(
                                span,
                                format_args!("{} does not take the argument `{arg}`", call.name),
                            ));
                        }
                    }
                }
            }
            _ => return Err(unsupported(span, format_args!("this form of {}", call.name))),
        }
        Ok(call)
    }
}

fn quoted_text(expr: &Expr) -> String {
    if let Expr::Value(value) = expr {
        value.value.clone().into_string().unwrap_or_default()
    } else {
        String::new()
    }
}

impl ExprBinder<'_> {
    pub(super) fn function(&mut self, function: &Function) -> SqlResult<Typed> {
        let call = Invocation::new(function)?;
        if let Some((_, aggregate)) = AGGREGATES.iter().find(|(name, _)| *name == call.name) {
            return self.aggregate(*aggregate, &call);
        }
        if let Some(bound) = window::group_window_bound(self, &call) {
            return bound;
        }
        if !call.name.starts_with('$') && functions::all().all(|(name, _)| name != call.name) {
            return Err(mistake(call.span, unknown(&call.name)));
        }
        if call.distinct || call.filter.is_some() {
            return Err(mistake(
                call.span,
                format_args!("{} is not an aggregate, so it takes no DISTINCT or FILTER", call.name),
            ));
        }
        let built = match (&*call.name, &call.args[..]) {
            (syntax::CAST | syntax::TRY_CAST, [value, target]) => {
                let on_failure =
                    if call.name == syntax::CAST { OnFailure::NullDecimal } else { OnFailure::Null };
                let value = self.bind(value)?;
                SqlType::from_text(&quoted_text(target))
                    .map_err(|cause| cause.to_string())
                    .and_then(|target| cast(value, &target, on_failure, self.zone))
            }
            (syntax::TYPED_LITERAL, [type_name, text]) => {
                literal::typed(&quoted_text(type_name), &quoted_text(text))
            }
            (syntax::TABLE, _) => Err("TABLE stands only as a window function's first argument".to_owned()),
            ("TIMESTAMPADD" | "TIMESTAMPDIFF", [Expr::Identifier(unit), rest @ ..]) => {
                let args =
                    [vec![Typed::literal(unit.value.to_uppercase())], self.bind_all(rest.iter().copied())?]
                        .concat();
                self.scalar(&call.name, args)
            }
            (name, args) => {
                let args = self.bind_all(args.iter().copied())?;
                self.scalar(name, args)
            }
        };
        built.map_err(|problem| mistake(call.span, problem))
    }

    pub(super) fn scalar(&self, name: &str, args: Vec<Typed>) -> Built {
        let (_, function) =
            functions::all().find(|(known, _)| *known == name).ok_or_else(|| unknown(name))?;
        if !function.arity.contains(&args.len()) {
            return Err(format!("wrong number of arguments; write {name}{}", function.usage));
        }
        (function.build)(Call { name: name.to_owned(), args, zone: self.zone })
            .map_err(|problem| format!("{name}: {problem}"))
    }
}

fn unknown(name: &str) -> String {
    match name {
        "TUMBLE" | "HOP" | "CUMULATE" | "SESSION" => {
            format!("{name} stands only in FROM, or as an item of GROUP BY")
        }
        "PROCTIME" => {
            "processing time is not supported; give the table a timestamp column and a WATERMARK".to_owned()
        }
        _ => {
            let names = functions::all()
                .map(|(name, _)| name)
                .chain(AGGREGATES.map(|(name, _)| name))
                .chain(window::GROUP_WINDOW_BOUNDS);
            format!("unknown or unsupported function `{name}`{}", did_you_mean(name, names))
        }
    }
}
