//! A vector whose places are used again.

use std::ops::{Index, IndexMut};

#[derive(Clone, Debug, Default)]
pub struct Slab<T> {
    items: Vec<T>,
    vacant: Vec<usize>,
}

impl<T: Default> Slab<T> {
    pub fn insert(&mut self, item: T) -> usize {
        if let Some(index) = self.vacant.pop() {
            self.items[index] = item;
            return index;
        }
        self.items.push(item);
        self.items.len() - 1
    }

    /// Leaves the default in its place.
    pub fn remove(&mut self, index: usize) -> T {
        self.vacant.push(index);
        std::mem::take(&mut self.items[index])
    }

    /// One more than the highest index ever given.
    pub fn span(&self) -> usize {
        self.items.len()
    }
}

impl<T> Index<usize> for Slab<T> {
    type Output = T;
    fn index(&self, index: usize) -> &T {
        &self.items[index]
    }
}

impl<T> IndexMut<usize> for Slab<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.items[index]
    }
}
