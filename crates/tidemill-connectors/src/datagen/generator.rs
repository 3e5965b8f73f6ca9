//! One column's values.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray, MapArray, StringArray,
    StructArray, TimestampMillisecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use rand::Rng;
use tidemill_formats::Result;
use tidemill_formats::options::{Options, Spec, Value};
use tidemill_formats::text::parse_decimal;
use tidemill_formats::types::{children, sql_name};

use super::{END, KIND, LENGTH, MAX, MAX_PAST, MIN, NULL_RATE, START, VARYING};

const MAX_LENGTH: usize = 1 << 20;

/// Which rows to make, and when.
#[derive(Clone, Copy)]
pub(super) struct Draw {
    pub(super) first_row: u64,
    pub(super) rows: usize,
    pub(super) now_ms: i64,
}

enum Values {
    Sequence(i64),
    Boolean,
    /// Integers, or decimals without their point.
    Exact(RangeInclusive<i128>),
    Float(f64, f64),
    Text(RangeInclusive<usize>),
    Recent(i64),
    /// An array, map or row, with this many entries.
    Nested(usize, Vec<Generator>),
}

pub(super) struct Generator {
    data_type: DataType,
    values: Values,
    null_rate: f64,
}

/// Reads the `fields.*` options, and notes which of them mean something.
pub(super) struct Setup<'a> {
    pub(super) options: &'a Options,
    pub(super) lengths: &'a HashMap<String, usize>,
    pub(super) asked: BTreeSet<String>,
    pub(super) sequence_rows: Option<u64>,
}

/// The unscaled values that an integer or decimal type holds, and its scale.
fn exact_range(data_type: &DataType) -> Option<(RangeInclusive<i128>, i8)> {
    if let DataType::Decimal128(precision, scale) = *data_type {
        let max = 10_i128.pow(precision.into()) - 1;
        return Some((-max..=max, scale));
    }
    let bits = 8 * data_type.primitive_width().filter(|_| data_type.is_integer())?;
    Some((-(1 << (bits - 1))..=(1 << (bits - 1)) - 1, 0))
}

impl<'a> Setup<'a> {
    fn option(&mut self, spec: &Spec, path: &str) -> Value<'a> {
        let value = self.options.get_for(spec, path);
        self.asked.insert(value.key().to_owned());
        value
    }

    pub(super) fn generator(&mut self, path: &str, field: &Field) -> Result<Generator> {
        let data_type = field.data_type().clone();
        if self.option(&KIND, path).choice(&[("random", false), ("sequence", true)])? {
            return Ok(Generator { values: self.sequence(path, &data_type)?, data_type, null_rate: 0.0 });
        }
        let most = if field.is_nullable() { 1.0 } else { 0.0 };
        let null_rate = self
            .option(&NULL_RATE, path)
            .number("from 0 to 1, and 0 for a NOT NULL column", |rate| (0.0..=most).contains(rate))?;
        Ok(Generator { values: self.random(path, &data_type)?, data_type, null_rate })
    }

    fn sequence(&mut self, path: &str, data_type: &DataType) -> Result<Values> {
        if !(data_type.is_numeric() || data_type == &DataType::Utf8) {
            return Err(self
                .option(&KIND, path)
                .refuse(format_args!("cannot be 'sequence' for {}", sql_name(data_type))));
        }
        let fits = |value: &i64| {
            exact_range(data_type).is_none_or(|(range, scale)| {
                10_i128
                    .pow(scale.unsigned_abs().into())
                    .checked_mul((*value).into())
                    .is_some_and(|value| range.contains(&value))
            })
        };
        let start: i64 = self.option(&START, path).number("a whole number that the column can hold", fits)?;
        let end = self
            .option(&END, path)
            .number("a whole number from the start on that the column can hold", |end| {
                fits(end) && *end >= start
            })?;
        self.sequence_rows =
            self.sequence_rows.into_iter().chain([end.abs_diff(start).saturating_add(1)]).min();
        Ok(Values::Sequence(start))
    }

    fn random(&mut self, path: &str, data_type: &DataType) -> Result<Values> {
        if let Some((range, scale)) = exact_range(data_type) {
            let read = |text: &str| {
                parse_decimal(text.as_bytes(), 38, scale).ok().filter(|value| range.contains(value))
            };
            let (min, max) = self.bounds(path, (*range.start(), *range.end()), read)?;
            return Ok(Values::Exact(min..=max));
        }
        Ok(match data_type {
            DataType::Boolean => Values::Boolean,
            DataType::Float32 | DataType::Float64 => {
                let limit = if data_type == &DataType::Float32 { f32::MAX.into() } else { f64::MAX };
                let (min, max) = self.bounds(path, (0.0, limit), |text| {
                    text.trim().parse().ok().filter(|value: &f64| value.abs() <= limit)
                })?;
                Values::Float(min, max)
            }
            DataType::Utf8 | DataType::Binary => {
                let declared = self.lengths.get(path).copied().filter(|&length| length <= MAX_LENGTH);
                let length = self.length(path, declared.unwrap_or(100), declared.unwrap_or(MAX_LENGTH))?;
                Values::Text(if self.option(&VARYING, path).flag()? {
                    length.min(1)..=length
                } else {
                    length..=length
                })
            }
            DataType::Timestamp(..) => Values::Recent(
                self.option(&MAX_PAST, path)
                    .duration()?
                    .as_millis()
                    .min(tidemill_runtime::time::MAX_SPAN as u128) as i64,
            ),
            DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => {
                let is_list = matches!(data_type, DataType::List(_));
                let parts = children(data_type).iter().map(|part| {
                    self.generator(&format!("{path}.{}", if is_list { "element" } else { part.name() }), part)
                });
                let parts = parts.collect::<Result<_>>()?;
                Values::Nested(
                    if matches!(data_type, DataType::Struct(_)) {
                        1
                    } else {
                        self.length(path, 3, MAX_LENGTH)?
                    },
                    parts,
                )
            }
            _ => Values::Recent(0),
        })
    }

    fn bounds<T: PartialOrd>(
        &mut self,
        path: &str,
        (least, most): (T, T),
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<(T, T)> {
        let (min, max) = (self.option(&MIN, path), self.option(&MAX, path));
        let bound = |option: &Value<'_>, default| {
            option
                .optional()
                .map_or(Some(default), &read)
                .ok_or_else(|| option.expected("a number that the column can hold"))
        };
        let bounds = (bound(&min, least)?, bound(&max, most)?);
        if bounds.0 > bounds.1 {
            Err(max.refuse(format_args!("is less than '{}'", min.key())))
        } else {
            Ok(bounds)
        }
    }

    fn length(&mut self, path: &str, default: usize, most: usize) -> Result<usize> {
        let length = self.option(&LENGTH, path);
        if length.is_given() {
            length.number(&format!("from 0 to {most}"), |&length| length <= most)
        } else {
            Ok(default)
        }
    }
}

impl Generator {
    pub(super) fn bytes_per_value(&self) -> usize {
        match &self.values {
            Values::Text(length) => 4 + length.end(),
            Values::Nested(entries, parts) => {
                parts.iter().map(Self::bytes_per_value).sum::<usize>().saturating_mul(*entries)
            }
            _ => 8,
        }
    }

    pub(super) fn generate(&self, draw: Draw) -> Result<ArrayRef, ArrowError> {
        let (mut random, rows) = (rand::rng(), 0..draw.rows);
        let values: ArrayRef = match &self.values {
            Values::Sequence(start) => Arc::new(Int64Array::from_iter_values(
                rows.clone().map(|row| start.wrapping_add_unsigned(draw.first_row + row as u64)),
            )),
            Values::Boolean => {
                Arc::new(rows.clone().map(|_| Some(random.random())).collect::<BooleanArray>())
            }
            Values::Exact(range) => {
                let numbers = rows.clone().map(|_| random.random_range(range.clone()));
                match self.data_type {
                    DataType::Decimal128(..) => Arc::new(
                        Decimal128Array::from_iter_values(numbers).with_data_type(self.data_type.clone()),
                    ),
                    _ => Arc::new(Int64Array::from_iter_values(numbers.map(|number| number as i64))),
                }
            }
            Values::Float(min, max) => {
                let between = |share: f64| (min * (1.0 - share) + max * share).clamp(*min, *max);
                Arc::new(Float64Array::from_iter_values(rows.clone().map(|_| between(random.random()))))
            }
            Values::Text(length) => {
                let mut text = || {
                    (0..random.random_range(length.clone()))
                        .map(|_| char::from(b"0123456789abcdef"[random.random_range(0..16)]))
                        .collect::<String>()
                };
                Arc::new(StringArray::from_iter_values(rows.clone().map(|_| text())))
            }
            Values::Recent(past) => Arc::new(TimestampMillisecondArray::from_iter_values(
                rows.clone().map(|_| draw.now_ms - random.random_range(0..=*past)),
            )),
            Values::Nested(entries, parts) => self.nested(*entries, parts, draw)?,
        };
        let values = cast(&values, &self.data_type)?;
        if self.null_rate == 0.0 {
            return Ok(values);
        }
        nullif(&values, &rows.map(|_| Some(random.random_bool(self.null_rate))).collect())
    }

    fn nested(&self, entries: usize, parts: &[Self], draw: Draw) -> Result<ArrayRef, ArrowError> {
        let inner = Draw { first_row: draw.first_row * entries as u64, rows: draw.rows * entries, ..draw };
        let mut columns = parts.iter().map(|part| part.generate(inner)).collect::<Result<Vec<_>, _>>()?;
        let offsets = OffsetBuffer::from_repeated_length(entries, draw.rows);
        let fields = children(&self.data_type).into();
        Ok(match &self.data_type {
            DataType::List(item) => {
                Arc::new(ListArray::try_new(Arc::clone(item), offsets, columns.remove(0), None)?)
            }
            DataType::Map(entry, _) => Arc::new(MapArray::try_new(
                Arc::clone(entry),
                offsets,
                StructArray::try_new(fields, columns, None)?,
                None,
                false,
            )?),
            _ => Arc::new(StructArray::try_new(fields, columns, None)?),
        })
    }
}
