//! Functions of dates and times. A `TIMESTAMP_LTZ` is taken apart in the session's zone.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::compute::try_binary;
use arrow::datatypes::{DataType, Int64Type, IntervalYearMonthType, TimeUnit};
use arrow::error::ArrowError;
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, Timelike};
use datafusion_common::ScalarValue;
use tidemill_formats::suggest::did_you_mean;
use tidemill_formats::types::{MONTH_INTERVAL, convert_unit, per_second, timestamp};
use tidemill_runtime::time::Zone;

use super::arithmetic::{Operation, arithmetic, is_interval};
use super::cast::{self, OnFailure, counts, from_counts, implicit};
use super::kernel::volatile;
use super::pattern::Pattern;
use super::{Built, Call, Failure, Function, Typed, call, function};

const DAY: i64 = 86_400_000;
const LOCAL: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);
const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub(super) const FUNCTIONS: &[Function] = &[
    function("TO_TIMESTAMP_LTZ", 1..=2, "(number[, 0 for seconds or 3 for milliseconds])", from_epoch),
    function("TO_TIMESTAMP", 1..=2, "(text[, pattern])", |call| parse(&call)),
    function("TO_DATE", 1..=2, "(text[, pattern])", |call| {
        implicit(parse(&call)?, &DataType::Date32, call.zone)
    }),
    function("DATE_FORMAT", 2..=2, "(timestamp, pattern)", |call| {
        format(call.arg(0), call.args[1].constant_text()?, call.zone)
    }),
    function("FROM_UNIXTIME", 1..=2, "(seconds[, pattern])", |call| {
        let instant = from_epoch(Call {
            name: "TO_TIMESTAMP_LTZ".to_owned(),
            args: vec![call.arg(0), Typed::literal(0)],
            zone: call.zone,
        })?;
        format(instant, call.args.get(1).map_or(Ok(DEFAULT_PATTERN), Typed::constant_text)?, call.zone)
    }),
    function("UNIX_TIMESTAMP", 1..=2, "(text[, pattern])", |source| {
        let instant = implicit(parse(&source)?, &timestamp(TimeUnit::Second, true), source.zone)?;
        Ok(call(source.name, vec![instant], DataType::Int64, |arrays| Ok(Arc::new(counts(&arrays[0])?))))
    }),
    function("EXTRACT", 2..=2, "(unit FROM time)", |call| {
        extract(call.args[0].constant_text()?, call.arg(1), call.zone)
    }),
    function(
        "YEAR QUARTER MONTH WEEK DAYOFYEAR DAYOFMONTH DAYOFWEEK HOUR MINUTE SECOND",
        1..=1,
        "(time)",
        |call| extract(&call.name, call.arg(0), call.zone),
    ),
    function("TIMESTAMPADD", 3..=3, "(unit, count, time)", |call| {
        let one = Typed::literal(Span::named(call.args[0].constant_text()?)?.interval());
        arithmetic(
            Operation::Add,
            call.arg(2),
            arithmetic(Operation::Multiply, one, call.arg(1).into_integer()?)?,
        )
    }),
    function("TIMESTAMPDIFF", 3..=3, "(unit, from, to)", difference),
    function("CURRENT_TIMESTAMP NOW CURRENT_ROW_TIMESTAMP", 0..=0, "()", |_| Ok(now())),
    function("LOCALTIMESTAMP", 0..=0, "", |call| implicit(now(), &LOCAL, call.zone)),
    function("CURRENT_DATE", 0..=0, "", |call| implicit(now(), &DataType::Date32, call.zone)),
];

/// A unit's length.
#[derive(Clone, Copy)]
pub(crate) enum Span {
    Months(i32),
    Millis(i64),
}

impl Span {
    pub(crate) fn named(unit: &str) -> Result<Self, String> {
        let units = [
            ("YEAR", Self::Months(12)),
            ("QUARTER", Self::Months(3)),
            ("MONTH", Self::Months(1)),
            ("WEEK", Self::Millis(7 * DAY)),
            ("DAY", Self::Millis(DAY)),
            ("HOUR", Self::Millis(3_600_000)),
            ("MINUTE", Self::Millis(60_000)),
            ("SECOND", Self::Millis(1000)),
            ("MILLISECOND", Self::Millis(1)),
        ];
        named(unit, &units)
    }

    fn interval(self) -> ScalarValue {
        match self {
            Self::Months(months) => ScalarValue::IntervalYearMonth(Some(months)),
            Self::Millis(millis) => ScalarValue::DurationMillisecond(Some(millis)),
        }
    }
}

fn named<T: Copy>(unit: &str, units: &[(&str, T)]) -> Result<T, String> {
    let found = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).map(|found| found.1);
    found.ok_or_else(|| {
        format!(
            "the unit `{unit}` is not supported here{}",
            did_you_mean(unit, units.iter().map(|unit| unit.0))
        )
    })
}

fn out_of_range() -> ArrowError {
    ArrowError::ArithmeticOverflow("date arithmetic: the time is out of range".to_owned())
}

fn civil(millis: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_millis(millis).map(|time| time.naive_utc())
}

fn add_months(millis: i64, months: i64) -> Option<i64> {
    let (time, count) = (civil(millis)?, Months::new(months.unsigned_abs().try_into().ok()?));
    Some(
        if months < 0 { time.checked_sub_months(count) } else { time.checked_add_months(count) }?
            .and_utc()
            .timestamp_millis(),
    )
}

/// The months or milliseconds of intervals.
pub(super) fn interval_counts(intervals: &ArrayRef) -> Result<Int64Array, Failure> {
    match intervals.as_primitive_opt::<IntervalYearMonthType>() {
        Some(months) => Ok(months.unary(i64::from)),
        None => counts(intervals),
    }
}

/// A date, time or timestamp as a `TIMESTAMP`.
fn wall_clock(time: Typed, unit: TimeUnit, zone: Zone) -> Built {
    match time.data_type.is_null() || (time.data_type.is_temporal() && !is_interval(&time.data_type)) {
        true => implicit(time, &timestamp(unit, false), zone),
        false => Err(format!("expected a date or time, not {}; convert it with CAST", time.type_name())),
    }
}

/// Applies `compute` to the integers behind the first and the last argument. `None` is out of range.
fn combine(
    name: String,
    args: Vec<Typed>,
    output: DataType,
    compute: impl Fn(i64, i64) -> Option<i64> + Send + Sync + 'static,
) -> Typed {
    call(name, args, output.clone(), move |arrays| {
        let (left, right) = (counts(&arrays[0])?, interval_counts(&arrays[arrays.len() - 1])?);
        let results: Int64Array =
            try_binary(&left, &right, |left, right| compute(left, right).ok_or_else(out_of_range))?;
        from_counts(&results, &output)
    })
}

/// `time + interval`. Adding months stops at the month's end.
pub(super) fn add(time: Typed, interval: Typed) -> Built {
    let by_months = interval.data_type == MONTH_INTERVAL;
    let whole_days = by_months || is_whole_days(&interval);
    match time.data_type.clone() {
        DataType::Time32(_) if by_months => Err("months cannot be added to a TIME".to_owned()),
        output @ DataType::Time32(unit) => {
            Ok(combine("+".to_owned(), vec![time, interval], output, move |count, millis| {
                Some(
                    (count + convert_unit(millis % DAY, TimeUnit::Millisecond, unit)?)
                        .rem_euclid(86_400 * per_second(unit)),
                )
            }))
        }
        DataType::Date32 if whole_days => {
            implicit(add(implicit(time, &LOCAL, Zone::UTC)?, interval)?, &DataType::Date32, Zone::UTC)
        }
        DataType::Timestamp(unit, zone) if unit != TimeUnit::Second => Ok(combine(
            "+".to_owned(),
            vec![time, interval],
            DataType::Timestamp(unit, zone),
            move |count, added| {
                let millis = convert_unit(count, unit, TimeUnit::Millisecond)?;
                let added = if by_months { add_months(millis, added)? - millis } else { added };
                civil(millis.checked_add(added)?)?;
                count.checked_add(convert_unit(added, TimeUnit::Millisecond, unit)?)
            },
        )),
        other => {
            let finer = timestamp(TimeUnit::Millisecond, matches!(other, DataType::Timestamp(_, Some(_))));
            add(implicit(time, &finer, Zone::UTC)?, interval)
        }
    }
}

/// Whether a day interval is a constant number of days, or a multiple or negation of one.
fn is_whole_days(interval: &Typed) -> bool {
    let mut expr = &interval.expr;
    while let datafusion_expr::Expr::ScalarFunction(function) = expr
        && (function.name() == "*" || (function.name() == "-" && function.args.len() == 1))
    {
        expr = &function.args[0];
    }
    matches!(expr.as_literal(), Some(ScalarValue::DurationMillisecond(Some(millis))) if millis % DAY == 0)
}

fn from_epoch(source: Call) -> Built {
    let per_unit = match source.args.get(1).map_or(Ok(3), Typed::constant_integer)? {
        0 => 1000,
        3 => 1,
        _ => return Err("the precision must be 0, for seconds, or 3, for milliseconds".to_owned()),
    };
    let count = if source.args[0].data_type.is_numeric() && !source.args[0].data_type.is_integer() {
        source.arg(0)
    } else {
        source.arg(0).into_integer()?
    };
    let millis =
        if per_unit == 1 { count } else { arithmetic(Operation::Multiply, count, Typed::literal(1000_i64))? };
    let output = timestamp(TimeUnit::Millisecond, true);
    // As in Flink, a number outside the years 0 to 9999 gives null.
    Ok(call(
        source.name,
        vec![cast::cast(millis, &DataType::Int64.into(), OnFailure::Null, source.zone)?],
        output.clone(),
        move |arrays| {
            let millis = arrays[0]
                .as_primitive::<Int64Type>()
                .unary_opt(|millis| tidemill_runtime::time::EVENT_TIMES.contains(&millis).then_some(millis));
            from_counts(&millis, &output)
        },
    ))
}

/// Text that does not match gives null.
fn parse(source: &Call) -> Built {
    let text = source.arg(0).into_text()?;
    let Some(pattern) = source.args.get(1) else {
        return cast::cast(text, &LOCAL.into(), OnFailure::Null, source.zone);
    };
    let (name, pattern) =
        (format!("TO_TIMESTAMP[{}]", pattern.constant_text()?), Pattern::new(pattern.constant_text()?)?);
    Ok(call(name, vec![text], LOCAL, move |arrays| {
        let millis = arrays[0]
            .as_string::<i32>()
            .iter()
            .map(|text| Some(pattern.parse(text?)?.and_utc().timestamp_millis()));
        from_counts(&millis.collect(), &LOCAL)
    }))
}

fn format(time: Typed, java_pattern: &str, zone: Zone) -> Built {
    let (pattern, unit) = (
        Pattern::new(java_pattern)?,
        if let DataType::Timestamp(unit, _) = time.data_type { unit } else { TimeUnit::Millisecond },
    );
    let local = if time.data_type == DataType::Utf8 {
        implicit(time, &LOCAL, zone)?
    } else {
        wall_clock(time, unit, zone)?
    };
    Ok(call(format!("DATE_FORMAT[{java_pattern}]"), vec![local], DataType::Utf8, move |arrays| {
        let spell = |count: i64| {
            let nanos = convert_unit(count.rem_euclid(per_second(unit)), unit, TimeUnit::Nanosecond)?;
            Some(pattern.format(
                DateTime::from_timestamp(count.div_euclid(per_second(unit)), nanos as u32)?.naive_utc(),
            ))
        };
        Ok(Arc::new(counts(&arrays[0])?.iter().map(|count| spell(count?)).collect::<StringArray>()))
    }))
}

fn extract(unit: &str, time: Typed, zone: Zone) -> Built {
    type Field = fn(NaiveDateTime) -> i64;
    let (day, weekday, day_of_year): (Field, Field, Field) = (
        |time| time.day().into(),
        |time| time.weekday().number_from_sunday().into(),
        |time| time.ordinal().into(),
    );
    let fields: [(&str, Field); 16] = [
        ("YEAR", |time| time.year().into()),
        ("QUARTER", |time| (time.month0() / 3 + 1).into()),
        ("MONTH", |time| time.month().into()),
        ("WEEK", |time| time.iso_week().week().into()),
        ("DAY", day),
        ("DAYOFMONTH", day),
        ("DOW", weekday),
        ("DAYOFWEEK", weekday),
        ("ISODOW", |time| time.weekday().number_from_monday().into()),
        ("DOY", day_of_year),
        ("DAYOFYEAR", day_of_year),
        ("HOUR", |time| time.hour().into()),
        ("MINUTE", |time| time.minute().into()),
        ("SECOND", |time| time.second().into()),
        ("MILLISECOND", |time| (time.second() * 1000 + time.nanosecond() / 1_000_000).into()),
        ("EPOCH", |time| time.and_utc().timestamp()),
    ];
    let (field, zone) = (named(unit, &fields)?, if unit == "EPOCH" { Zone::UTC } else { zone });
    let args = vec![wall_clock(time, TimeUnit::Millisecond, zone)?];
    Ok(combine(format!("EXTRACT[{unit}]"), args, DataType::Int64, move |millis, _| civil(millis).map(field)))
}

/// `FLOOR(time TO unit)`, or with `up` `CEIL`. Weeks start on Sunday, as in Flink.
pub(super) fn truncate(source: &Call, up: bool) -> Built {
    let (unit, output) = (source.args[1].constant_text()?, &source.args[0].data_type);
    let span = Span::named(unit)?;
    let args = vec![wall_clock(source.arg(0), TimeUnit::Millisecond, source.zone)?];
    let rounded = combine(format!("{}[{unit}]", source.name), args, LOCAL, move |millis, _| match span {
        Span::Millis(length) => {
            let past = (millis + 4 * DAY).rem_euclid(length);
            Some(millis - past + if up && past > 0 { length } else { 0 })
        }
        Span::Months(length) => {
            let time = civil(millis)?;
            let first =
                NaiveDate::from_ymd_opt(time.year(), time.month0() / length as u32 * length as u32 + 1, 1)?;
            let floor = i64::from(first.to_epoch_days()) * DAY;
            if up && floor < millis { add_months(floor, length.into()) } else { Some(floor) }
        }
    });
    implicit(rounded, output, source.zone)
}

/// Counts whole units.
fn difference(source: Call) -> Built {
    let unit = source.args[0].constant_text()?;
    let span = Span::named(unit)?;
    let both_instants =
        source.args[1..].iter().all(|time| matches!(time.data_type, DataType::Timestamp(_, Some(_))));
    let zone = if both_instants { Zone::UTC } else { source.zone };
    let args = vec![
        wall_clock(source.arg(1), TimeUnit::Millisecond, zone)?,
        wall_clock(source.arg(2), TimeUnit::Millisecond, zone)?,
    ];
    let whole =
        combine(format!("TIMESTAMPDIFF[{unit}]"), args, DataType::Int64, move |from, to| match span {
            Span::Millis(length) => Some(to.checked_sub(from)? / length),
            Span::Months(length) => {
                let (earlier, later) = (from.min(to), from.max(to));
                let month =
                    |millis| civil(millis).map(|time| i64::from(time.year()) * 12 + i64::from(time.month()));
                let months = month(later)? - month(earlier)?;
                Some(
                    (months - i64::from(add_months(earlier, months)? > later)) / i64::from(length)
                        * (to - from).signum(),
                )
            }
        });
    implicit(whole, &DataType::Int32, zone)
}

fn now() -> Typed {
    let output = timestamp(TimeUnit::Millisecond, true);
    volatile("NOW", output.clone(), move |rows| {
        from_counts(
            &Int64Array::from_value(
                SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64,
                rows,
            ),
            &output,
        )
    })
}
