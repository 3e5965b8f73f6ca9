//! Variance and standard deviation, from deviations about the mean, which do not cancel out.

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use tidemill_runtime::Result;

use super::fold::{Fold, for_each_present};
use super::{Slot, no_argument};
use crate::broken;

pub(super) struct Spread {
    pub(super) sample: bool,
    pub(super) deviation: bool,
    pub(super) output: DataType,
}

impl Fold for Spread {
    /// The count, the mean, and the sum of squared deviations from it.
    type State = (f64, (f64, f64));

    fn update(&self, states: &mut [Self::State], slots: &[Slot], argument: Option<&ArrayRef>) -> Result<()> {
        let array = cast(argument.ok_or_else(no_argument)?, &DataType::Float64).map_err(broken)?;
        let values = array.as_primitive::<Float64Type>().values();
        for_each_present(&array, slots, |slot, row| {
            self.merge(&mut states[slot], &(1.0, (values[row], 0.0)))
        });
        Ok(())
    }

    fn merge(&self, into: &mut Self::State, &(added, (added_mean, added_squares)): &Self::State) {
        let (count, (mean, squares)) = *into;
        if added > 0.0 {
            let (total, shift) = (count + added, added_mean - mean);
            *into = (
                total,
                (
                    mean + shift * added / total,
                    squares + added_squares + shift * count * shift * added / total,
                ),
            );
        }
    }

    fn results(&self, states: &[&Self::State]) -> Result<ArrayRef> {
        let results = states.iter().map(|&&(count, (_, squares))| {
            let divisor = if self.sample { count - 1.0 } else { count };
            (divisor > 0.0)
                .then(|| if self.deviation { (squares / divisor).sqrt() } else { squares / divisor })
        });
        cast(&results.collect::<Float64Array>(), &self.output).map_err(broken)
    }
}
