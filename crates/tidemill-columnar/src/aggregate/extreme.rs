//! `MIN` and `MAX`.

use std::cmp::Ordering;
use std::marker::PhantomData;

use arrow::array::{ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, BinaryArray, PrimitiveArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use tidemill_runtime::Result;

use super::fold::{Accumulator, Fold, Stored, accumulator, for_each_present};
use super::{Slot, no_argument};
use crate::broken;

pub(super) fn new(input: &DataType, greatest: bool) -> Box<dyn Accumulator> {
    let (wins, output) = (if greatest { Ordering::Greater } else { Ordering::Less }, input.clone());
    match input {
        DataType::Utf8 | DataType::Binary => accumulator(Bytes { wins, output }),
        DataType::Decimal128(..) => accumulator(Number::<Decimal128Type> {
            wins,
            read_as: input.clone(),
            output,
            number: PhantomData,
        }),
        DataType::Float32 | DataType::Float64 => accumulator(Number::<Float64Type> {
            wins,
            read_as: DataType::Float64,
            output,
            number: PhantomData,
        }),
        _ => accumulator(Number::<Int64Type> { wins, read_as: DataType::Int64, output, number: PhantomData }),
    }
}

struct Number<T> {
    wins: Ordering,
    read_as: DataType,
    output: DataType,
    number: PhantomData<T>,
}

impl<T: ArrowPrimitiveType<Native: Stored>> Fold for Number<T> {
    type State = Option<T::Native>;

    fn update(&self, best: &mut [Self::State], slots: &[Slot], argument: Option<&ArrayRef>) -> Result<()> {
        let array = cast(argument.ok_or_else(no_argument)?, &self.read_as).map_err(broken)?;
        let values = array.as_primitive::<T>().values();
        for_each_present(&array, slots, |slot, row| self.merge(&mut best[slot], &Some(values[row])));
        Ok(())
    }

    fn merge(&self, into: &mut Self::State, from: &Self::State) {
        if from.is_some_and(|value| into.is_none_or(|best| value.compare(best) == self.wins)) {
            *into = *from;
        }
    }

    fn results(&self, best: &[&Self::State]) -> Result<ArrayRef> {
        let values = best
            .iter()
            .map(|&&value| value)
            .collect::<PrimitiveArray<T>>()
            .with_data_type(self.read_as.clone());
        match self.output {
            // Arrow turns only 32-bit integers into these.
            DataType::Date32 | DataType::Time32(_) => {
                cast(&values, &DataType::Int32).and_then(|values| cast(&values, &self.output))
            }
            _ => cast(&values, &self.output),
        }
        .map_err(broken)
    }
}

struct Bytes {
    wins: Ordering,
    output: DataType,
}

impl Bytes {
    fn offer(&self, best: &mut Option<Vec<u8>>, value: &[u8]) {
        if best.as_deref().is_none_or(|best| value.cmp(best) == self.wins) {
            value.clone_into(best.get_or_insert_default());
        }
    }
}

impl Fold for Bytes {
    type State = Option<Vec<u8>>;

    fn update(&self, best: &mut [Self::State], slots: &[Slot], argument: Option<&ArrayRef>) -> Result<()> {
        let array = cast(argument.ok_or_else(no_argument)?, &DataType::Binary).map_err(broken)?;
        let values = array.as_binary::<i32>();
        for_each_present(values, slots, |slot, row| self.offer(&mut best[slot], values.value(row)));
        Ok(())
    }

    fn merge(&self, into: &mut Self::State, from: &Self::State) {
        from.iter().for_each(|value| self.offer(into, value));
    }

    fn results(&self, best: &[&Self::State]) -> Result<ArrayRef> {
        cast(&best.iter().map(|value| value.as_deref()).collect::<BinaryArray>(), &self.output)
            .map_err(broken)
    }
}
