//! Aggregates that keep the values themselves.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use foldhash::fast::RandomState;
use hashbrown::HashMap;
use tidemill_runtime::{Error, Result};

use super::fold::{Fold, Stored, for_each_present};
use super::{Aggregate, EMPTY, Function, Slot, no_argument};
use crate::key::{self, Floats, Key};

/// How often each value came.
#[derive(Clone, Default)]
pub(super) struct Tally(HashMap<Key, i64, RandomState>);

impl Tally {
    fn add(&mut self, value: &[u8], times: i64) {
        match self.0.get_mut(value) {
            Some(count) if *count + times == 0 => drop(self.0.remove(value)),
            Some(count) => *count += times,
            None => drop(self.0.insert(value.into(), times)),
        }
    }

    /// In a fixed order, so that results do not depend on the hash table's.
    fn sorted(&self) -> Vec<(&[u8], i64)> {
        let mut entries: Vec<_> = self.0.iter().map(|(value, &count)| (&value[..], count)).collect();
        entries.sort_unstable();
        entries
    }
}

impl Stored for Tally {
    fn write(&self, out: &mut Vec<u8>) {
        (self.0.len() as u32).write(out);
        for (value, count) in &self.0 {
            key::write_sized(value, out);
            count.write(out);
        }
    }

    fn read(cursor: &mut &[u8]) -> Result<Self> {
        let entries =
            (0..u32::read(cursor)?).map(|_| Ok((key::read_sized(cursor)?.into(), i64::read(cursor)?)));
        entries.collect::<Result<_>>().map(Self)
    }
}

/// `COLLECT`, or any aggregate of distinct values.
pub(super) struct Distinct(pub(super) Aggregate);

impl Fold for Distinct {
    type State = Tally;

    const RETIRES: bool = true;

    fn update(&self, tallies: &mut [Tally], slots: &[Slot], argument: Option<&ArrayRef>) -> Result<()> {
        let array = argument.ok_or_else(no_argument)?;
        let values = key::encode(std::slice::from_ref(array), slots.len(), Floats::Canonical)?;
        for_each_present(array, slots, |slot, row| tallies[slot].add(values.value(row), 1));
        Ok(())
    }

    fn merge(&self, into: &mut Tally, from: &Tally) {
        from.0.iter().for_each(|(value, &count)| into.add(value, count));
    }

    fn retire(&self, total: &mut Tally, part: &Tally) {
        part.0.iter().for_each(|(value, &count)| total.add(value, -count));
    }

    fn results(&self, tallies: &[&Tally]) -> Result<ArrayRef> {
        match self.0.function {
            Function::Count => {
                Ok(Arc::new(Int64Array::from_iter_values(tallies.iter().map(|tally| tally.0.len() as i64))))
            }
            Function::Collect => self.multisets(tallies),
            _ => self.over_each_value_once(tallies),
        }
    }
}

impl Distinct {
    fn multisets(&self, tallies: &[&Tally]) -> Result<ArrayRef> {
        let entries = tallies.iter().flat_map(|tally| tally.sorted()).map(|(value, count)| {
            let count = i32::try_from(if self.0.distinct { 1 } else { count });
            Ok([
                value,
                &[1],
                &count.map_err(|_| Error::data("overflow: a count does not fit INT"))?.to_le_bytes(),
            ]
            .concat())
        });
        let entries = entries.collect::<Result<Vec<_>>>()?;
        let offsets = OffsetBuffer::from_lengths(tallies.iter().map(|tally| tally.0.len()));
        key::collection(
            &self.0.output,
            offsets,
            &mut entries.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            None,
        )
    }

    fn over_each_value_once(&self, tallies: &[&Tally]) -> Result<ArrayRef> {
        let groups: Vec<_> = (1..=tallies.len() as Slot).map(|slot| (slot, EMPTY)).collect();
        let values = tallies
            .iter()
            .zip(&groups)
            .flat_map(|(tally, &(slot, _))| tally.sorted().into_iter().map(move |(value, _)| (value, slot)));
        let (mut values, slots): (Vec<_>, Vec<_>) = values.unzip();
        let (_, data_type) = self.0.argument.as_ref().ok_or_else(no_argument)?;
        let mut plain = Aggregate { distinct: false, ..self.0.clone() }.accumulator()?;
        plain.apply(groups.len() + 1, &[]);
        plain.update(&slots, Some(&key::decode(&mut values, data_type)?))?;
        plain.results(&groups)
    }
}

/// Gives an array of this type.
pub(super) struct Gather(pub(super) DataType);

impl Fold for Gather {
    /// The encoded values, each after its length.
    type State = Vec<u8>;

    fn update(&self, lists: &mut [Vec<u8>], slots: &[Slot], argument: Option<&ArrayRef>) -> Result<()> {
        let array = argument.ok_or_else(no_argument)?;
        let values = key::encode(std::slice::from_ref(array), slots.len(), Floats::Verbatim)?;
        for_each_present(array, slots, |slot, row| key::write_sized(values.value(row), &mut lists[slot]));
        Ok(())
    }

    fn merge(&self, into: &mut Vec<u8>, from: &Vec<u8>) {
        into.extend_from_slice(from);
    }

    fn results(&self, lists: &[&Vec<u8>]) -> Result<ArrayRef> {
        let (mut items, mut offsets) = (Vec::new(), vec![0]);
        for list in lists {
            let mut cursor = &list[..];
            while !cursor.is_empty() {
                items.push(key::read_sized(&mut cursor)?);
            }
            offsets.push(items.len() as i32);
        }
        key::collection(&self.0, OffsetBuffer::new(offsets.into()), &mut items, None)
    }
}
