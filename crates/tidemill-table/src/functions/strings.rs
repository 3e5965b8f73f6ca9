//! Functions of text. Positions count characters, from 1.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, StringBuilder};
use arrow::datatypes::{DataType, Int64Type};
use datafusion_expr::Expr;
use datafusion_expr::expr::Like;
use tidemill_runtime::time::Zone;

use super::cast::implicit;
use super::{Built, Call, Failure, Function, Typed, call, function};

pub(super) const FUNCTIONS: &[Function] = &[
    function("UPPER", 1..=1, "(text)", |call| to_text(call, 1, |row| Some(row.text(0)?.to_uppercase()))),
    function("LOWER", 1..=1, "(text)", |call| to_text(call, 1, |row| Some(row.text(0)?.to_lowercase()))),
    function("CHAR_LENGTH CHARACTER_LENGTH", 1..=1, "(text)", |call| {
        to_count(call, |row| Some(row.text(0)?.chars().count()))
    }),
    function("POSITION", 2..=2, "(part IN text)", |call| {
        to_count(call, |row| {
            let (part, text) = (row.text(0)?, row.text(1)?);
            Some(text.find(part).map_or(0, |at| text[..at].chars().count() + 1))
        })
    }),
    function("CONCAT", 1..=usize::MAX, "(text, …)", |call| concat(call.args, call.zone)),
    function("CONCAT_WS", 2..=usize::MAX, "(separator, text, …)", |call| {
        to_text(call, usize::MAX, |row| {
            Some((1..row.arrays.len()).filter_map(|arg| row.text(arg)).collect::<Vec<_>>().join(row.text(0)?))
        })
    }),
    function("SUBSTRING SUBSTR", 2..=3, "(text, start[, length])", |call| to_text(call, 1, substring)),
    function("LEFT", 2..=2, "(text, length)", |call| {
        to_text(call, 1, |row| Some(row.text(0)?.chars().take(row.count(1)?).collect()))
    }),
    function("RIGHT", 2..=2, "(text, length)", |call| {
        to_text(call, 1, |row| {
            Some(
                row.text(0)?
                    .chars()
                    .skip(row.text(0)?.chars().count().saturating_sub(row.count(1)?))
                    .collect(),
            )
        })
    }),
    function("TRIM BTRIM", 1..=2, "(text[, characters])", |call| {
        to_text(call, 2, |row| Some(row.text(0)?.trim_matches(&trimmed(row)?[..]).to_owned()))
    }),
    function("LTRIM", 1..=2, "(text[, characters])", |call| {
        to_text(call, 2, |row| Some(row.text(0)?.trim_start_matches(&trimmed(row)?[..]).to_owned()))
    }),
    function("RTRIM", 1..=2, "(text[, characters])", |call| {
        to_text(call, 2, |row| Some(row.text(0)?.trim_end_matches(&trimmed(row)?[..]).to_owned()))
    }),
    function("REPLACE", 3..=3, "(text, old, new)", |call| {
        to_text(call, 3, |row| Some(row.text(0)?.replace(row.text(1)?, row.text(2)?)))
    }),
    function("SPLIT_INDEX", 3..=3, "(text, separator, index from 0)", |call| {
        to_text(call, 2, |row| {
            let (text, separator) = (row.text(0).filter(|text| !text.is_empty())?, row.text(1)?);
            let index = row.integer(2)?.try_into().ok()?;
            if separator.is_empty() {
                text.split(char::is_whitespace).nth(index)
            } else {
                text.split(separator).nth(index)
            }
            .map(str::to_owned)
        })
    }),
];

/// One row of a function's arguments.
struct Row<'a> {
    arrays: &'a [ArrayRef],
    row: usize,
}

impl<'a> Row<'a> {
    fn text(&self, arg: usize) -> Option<&'a str> {
        let texts = self.arrays[arg].as_string::<i32>();
        texts.is_valid(self.row).then(|| texts.value(self.row))
    }

    fn integer(&self, arg: usize) -> Option<i64> {
        let integers = self.arrays[arg].as_primitive::<Int64Type>();
        integers.is_valid(self.row).then(|| integers.value(self.row))
    }

    fn count(&self, arg: usize) -> Option<usize> {
        self.integer(arg).map(|count| count.try_into().unwrap_or(0))
    }
}

/// The first `texts` arguments as text, and the rest as integers.
fn coerce(args: Vec<Typed>, texts: usize) -> Result<Vec<Typed>, String> {
    args.into_iter()
        .enumerate()
        .map(|(index, arg)| if index < texts { arg.into_text() } else { arg.into_integer() })
        .collect()
}

fn to_text(Call { name, args, .. }: Call, texts: usize, compute: fn(&Row<'_>) -> Option<String>) -> Built {
    Ok(call(name, coerce(args, texts)?, DataType::Utf8, move |arrays| {
        let mut results = StringBuilder::new();
        for text in (0..arrays[0].len()).map(|row| compute(&Row { arrays, row })) {
            if results.values_slice().len() + text.as_ref().map_or(0, String::len) > i32::MAX as usize {
                return Err(Failure("the text of one batch exceeds 2 GiB".to_owned()));
            }
            results.append_option(text);
        }
        Ok(Arc::new(results.finish()))
    }))
}

fn to_count(Call { name, args, .. }: Call, compute: fn(&Row<'_>) -> Option<usize>) -> Built {
    Ok(call(name, coerce(args, usize::MAX)?, DataType::Int32, move |arrays| {
        Ok(Arc::new(
            (0..arrays[0].len())
                .map(|row| compute(&Row { arrays, row }).map(|count| count as i32))
                .collect::<Int32Array>(),
        ))
    }))
}

fn trimmed(row: &Row<'_>) -> Option<Vec<char>> {
    Some(if row.arrays.len() > 1 { row.text(1)? } else { " " }.chars().collect())
}

fn substring(row: &Row<'_>) -> Option<String> {
    let (text, start) = (row.text(0)?, row.integer(1)?);
    let length = if row.arrays.len() > 2 { row.integer(2)?.try_into().ok()? } else { usize::MAX };
    let skipped = if start < 0 {
        (text.chars().count() as i64 + start).try_into().unwrap_or(usize::MAX)
    } else {
        (start - 1).max(0) as usize
    };
    Some(text.chars().skip(skipped).take(length).collect())
}

/// `CONCAT` and `||`: null if any part is.
pub(crate) fn concat(parts: Vec<Typed>, zone: Zone) -> Built {
    let spell = |part: Typed| {
        if part.data_type.is_nested() || part.data_type == DataType::Binary {
            Ok(part)
        } else {
            implicit(part, &DataType::Utf8, zone)
        }
    };
    let args = parts.into_iter().map(spell).collect::<Result<_, _>>()?;
    to_text(Call { name: "CONCAT".to_owned(), args, zone }, usize::MAX, |row| {
        (0..row.arrays.len()).map(|arg| row.text(arg)).collect()
    })
}

/// `LIKE`, in which nothing escapes unless `escape` is given.
pub(crate) fn like(text: Typed, pattern: Typed, escape: Typed) -> Built {
    if escape.constant_text()?.chars().count() > 1 {
        return Err("ESCAPE takes one character".to_owned());
    }
    // Arrow's patterns always escape with a backslash.
    let pattern = to_text(
        Call { name: "PATTERN".to_owned(), args: vec![pattern, escape], zone: Zone::UTC },
        2,
        |row| {
            let (mut chars, escape, mut rewritten) =
                (row.text(0)?.chars(), row.text(1)?.chars().next(), String::new());
            while let Some(c) = chars.next() {
                let escaped = if Some(c) == escape { chars.next() } else { None };
                rewritten.extend((escaped.is_some() || c == '\\').then_some('\\'));
                rewritten.push(escaped.unwrap_or(c));
            }
            Some(rewritten)
        },
    )?;
    Ok(Typed::boolean(Expr::Like(Like::new(
        false,
        Box::new(text.into_text()?.expr),
        Box::new(pattern.expr),
        None,
        false,
    ))))
}
