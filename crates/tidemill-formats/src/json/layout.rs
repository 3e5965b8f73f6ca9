//! What an object's fields were last time. Most files spell every row alike, so the text between
//! two values is nearly always what it was in the row before, and one comparison gets past it.

use std::collections::HashMap;

use arrow::datatypes::DataType;

use crate::types::children;

/// The most undeclared fields whose order is remembered.
const MAX_UNDECLARED: usize = 256;

/// The member that stands before an object's first field.
pub(super) const OPENING: usize = 0;
/// The member for undeclared fields beyond the limit.
const UNTRACKED: usize = 1;

/// The text from one value's end to the next one's start, such as `,"price":`.
#[derive(Default)]
struct Gap {
    text: Vec<u8>,
    /// Its first 16 bytes, and a mask of those that count. With no gap known, nothing matches.
    head: u128,
    mask: u128,
}

pub(super) struct Member {
    /// The field that its value goes to, if it is wanted.
    pub(super) field: Option<usize>,
    gap_after: Gap,
    next: usize,
}

impl Member {
    fn new(field: Option<usize>) -> Self {
        Self { field, gap_after: Gap { head: 1, ..Gap::default() }, next: UNTRACKED }
    }
}

/// One for each column; only a row's has members.
pub(super) struct Layout {
    pub(super) members: Vec<Member>,
    by_name: HashMap<Box<[u8]>, usize>,
    pub(super) children: Vec<Layout>,
}

impl Layout {
    pub(super) fn new(data_type: &DataType) -> Self {
        let children = children(data_type).iter().map(|child| Self::new(child.data_type())).collect();
        let mut layout = Self { members: Vec::new(), by_name: HashMap::new(), children };
        if let DataType::Struct(fields) = data_type {
            layout.members = vec![Member::new(None), Member::new(None)];
            for (index, field) in fields.iter().enumerate() {
                layout.add(field.name().as_bytes(), Some(index));
            }
        }
        layout
    }

    fn add(&mut self, name: &[u8], field: Option<usize>) -> usize {
        self.by_name.insert(name.into(), self.members.len());
        self.members.push(Member::new(field));
        self.members.len() - 1
    }

    /// If `rest` starts with what followed `previous` last time: that member, and the gap's length.
    #[inline(always)]
    pub(super) fn predict(&self, previous: usize, rest: &[u8]) -> Option<(usize, usize)> {
        let Member { gap_after: gap, next, .. } = &self.members[previous];
        let head_matches = u128::from_le_bytes(*rest.first_chunk()?) & gap.mask == gap.head;
        (head_matches && (gap.text.len() <= 16 || rest.starts_with(&gap.text)))
            .then_some((*next, gap.text.len()))
    }

    /// Finds the member called `name`, and remembers that it came `gap` after `previous`.
    pub(super) fn learn(&mut self, previous: usize, gap: &[u8], name: &[u8]) -> usize {
        let next = match self.by_name.get(name) {
            Some(&member) => member,
            None if self.members.len() < self.children.len() + MAX_UNDECLARED => self.add(name, None),
            None => UNTRACKED,
        };
        let (mut head, length) = ([0; 16], gap.len().min(16));
        head[..length].copy_from_slice(&gap[..length]);
        let member = &mut self.members[previous];
        member.next = next;
        gap.clone_into(&mut member.gap_after.text);
        member.gap_after.head = u128::from_le_bytes(head);
        member.gap_after.mask = u128::MAX >> (128 - 8 * length);
        next
    }
}
