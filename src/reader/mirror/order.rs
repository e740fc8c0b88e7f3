//! A sorted list in blocks, so that a change moves few elements and a position takes few steps to count.

/// A full block is split in two.
const BLOCK_LENGTH: usize = 512;

pub struct Order<T> {
    /// No block is empty.
    blocks: Vec<Vec<T>>,
    length: usize,
}

/// Where an element lies, or would be inserted.
struct Location {
    block: usize,
    index: usize,
}

impl<T> Default for Order<T> {
    fn default() -> Self {
        Self { blocks: Vec::new(), length: 0 }
    }
}

/// In each method, `is_before` holds for exactly the elements that sort before the element in question.
impl<T: Copy + PartialEq> Order<T> {
    pub fn len(&self) -> usize {
        self.length
    }

    /// `None` if the list is empty.
    fn locate(&self, is_before: impl Fn(&T) -> bool) -> Option<Location> {
        let (_, earlier_blocks) = self.blocks.split_last()?;
        let block = earlier_blocks.partition_point(|block| block.last().is_some_and(&is_before));
        Some(Location { block, index: self.blocks[block].partition_point(is_before) })
    }

    pub fn count_before(&self, is_before: impl Fn(&T) -> bool) -> usize {
        let Some(Location { block, index }) = self.locate(is_before) else { return 0 };
        self.blocks[..block].iter().map(Vec::len).sum::<usize>() + index
    }

    /// Inserting an element again changes nothing.
    pub fn insert(&mut self, element: T, is_before: impl Fn(&T) -> bool) {
        let Some(Location { block, index }) = self.locate(is_before) else {
            self.blocks.push(vec![element]);
            self.length = 1;
            return;
        };
        let elements = &mut self.blocks[block];
        if elements.get(index) == Some(&element) {
            return;
        }

        elements.insert(index, element);
        self.length += 1;
        if elements.len() == BLOCK_LENGTH {
            let later_half = elements.split_off(BLOCK_LENGTH / 2);
            elements.shrink_to_fit();
            self.blocks.insert(block + 1, later_half);
        }
    }

    pub fn remove(&mut self, element: T, is_before: impl Fn(&T) -> bool) {
        let Some(Location { block, index }) = self.locate(is_before) else { return };
        let elements = &mut self.blocks[block];
        if elements.get(index) != Some(&element) {
            return;
        }

        elements.remove(index);
        self.length -= 1;
        if elements.is_empty() {
            self.blocks.remove(block);
        } else if elements.len() < elements.capacity() / 4 {
            elements.shrink_to_fit();
        }
    }

    /// The elements from this position on.
    pub fn from(&self, position: usize) -> impl Iterator<Item = T> {
        // Skipping goes a block at a time.
        self.blocks.iter().flatten().skip(position).copied()
    }
}
