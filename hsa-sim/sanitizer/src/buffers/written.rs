//! Which bytes of a buffer have been written. It takes room only for pages that are partly so.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

const PAGE: u64 = 4096;

/// A bit for each byte of a page.
type Bits = [u64; PAGE as usize / 64];

#[derive(Default)]
struct Pages {
    /// Runs of pages that are written whole: the number after the last, by that of the first.
    whole: BTreeMap<u64, u64>,
    partial: FxHashMap<u64, Box<Bits>>,
}

/// Offsets count from the start of the buffer. Those past its end count as written.
pub(crate) struct Written {
    len: u64,
    /// Saves the lock once nothing is left to write.
    is_complete: AtomicBool,
    /// It has writers that are not seen, such as the host.
    is_unknown: AtomicBool,
    pages: Mutex<Pages>,
}

impl Written {
    pub fn new(len: u64) -> Self {
        Self {
            len,
            is_complete: AtomicBool::new(len == 0),
            is_unknown: AtomicBool::new(false),
            pages: Mutex::default(),
        }
    }

    /// From now on all of it counts as written.
    pub fn give_up(&self) {
        self.is_unknown.store(true, SeqCst);
    }

    fn has_gaps(&self) -> bool {
        !self.is_complete.load(SeqCst) && !self.is_unknown.load(SeqCst)
    }

    pub fn mark(&self, range: Range<u64>) {
        if !self.has_gaps() || range.start >= range.end.min(self.len) {
            return;
        }
        let mut pages = self.pages.lock();
        // The rest of the last page is written along with the last byte.
        let count = self.len.div_ceil(PAGE);
        let end = if range.end >= self.len {
            count * PAGE
        } else {
            range.end
        };
        for (number, within) in pieces(range.start..end, PAGE) {
            if pages.is_whole(number) {
                continue;
            }
            if within != (0..PAGE) {
                let bits = pages
                    .partial
                    .entry(number)
                    .or_insert_with(|| Box::new([0; 64]));
                words(within).for_each(|(word, mask)| bits[word] |= mask);
                if bits.iter().rev().any(|&word| word != u64::MAX) {
                    continue;
                }
            }
            pages.partial.remove(&number);
            pages.add_whole(number);
        }
        if pages.whole.first_key_value() == Some((&0, &count)) {
            self.is_complete.store(true, SeqCst);
        }
    }

    /// These bytes have been overwritten with a copy of bytes that were never written.
    pub fn unmark(&self, range: Range<u64>) {
        if self.is_unknown.load(SeqCst) {
            return;
        }
        let mut pages = self.pages.lock();
        for (number, within) in pieces(range.start..range.end.min(self.len), PAGE) {
            self.is_complete.store(false, SeqCst);
            if pages.is_whole(number) {
                pages.remove_whole(number);
                pages.partial.insert(number, Box::new([u64::MAX; 64]));
            }
            if let Some(bits) = pages.partial.get_mut(&number) {
                words(within).for_each(|(word, mask)| bits[word] &= !mask);
                if bits.iter().all(|&word| word == 0) {
                    pages.partial.remove(&number);
                }
            }
        }
    }

    /// For each byte, whether it was never written. Empty if all were written.
    #[inline]
    pub fn gaps(&self, range: Range<u64>) -> Vec<bool> {
        if self.has_gaps() {
            self.find_gaps(range)
        } else {
            Vec::new()
        }
    }

    fn find_gaps(&self, range: Range<u64>) -> Vec<bool> {
        let mut gaps = Vec::new();
        for gap in self.gap_ranges(range.clone()) {
            gaps.resize((range.end - range.start) as usize, false);
            gaps[(gap.start - range.start) as usize..(gap.end - range.start) as usize].fill(true);
        }
        gaps
    }

    /// The runs of bytes that were never written, in order.
    pub fn gap_ranges(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut gaps = Vec::<Range<u64>>::new();
        if !self.has_gaps() {
            return gaps;
        }
        let pages = self.pages.lock();
        for (number, within) in pieces(range.start..range.end.min(self.len), PAGE) {
            if pages.is_whole(number) {
                continue;
            }
            let bits = pages.partial.get(&number).map_or(&[0; 64], |bits| &**bits);
            for (word, mask) in words(within) {
                let mut unwritten = mask & !bits[word];
                while unwritten != 0 {
                    let first = unwritten.trailing_zeros();
                    let count = (unwritten >> first).trailing_ones();
                    unwritten &= !(u64::MAX >> (64 - count) << first);
                    let start = number * PAGE + 64 * word as u64 + u64::from(first);
                    match gaps.last_mut() {
                        Some(last) if last.end == start => last.end += u64::from(count),
                        _ => gaps.push(start..start + u64::from(count)),
                    }
                }
            }
        }
        gaps
    }
}

impl Pages {
    fn run_at(&self, number: u64) -> Option<(u64, u64)> {
        let (&start, &end) = self.whole.range(..=number).next_back()?;
        Some((start, end))
    }

    fn is_whole(&self, number: u64) -> bool {
        self.run_at(number).is_some_and(|(_, end)| number < end)
    }

    fn add_whole(&mut self, number: u64) {
        let before = self.run_at(number).filter(|&(_, end)| end == number);
        let end = self.whole.remove(&(number + 1)).unwrap_or(number + 1);
        self.whole
            .insert(before.map_or(number, |(start, _)| start), end);
    }

    fn remove_whole(&mut self, number: u64) {
        let Some((start, end)) = self.run_at(number) else {
            return;
        };
        self.whole.remove(&start);
        let rests = [(start, number), (number + 1, end)];
        self.whole
            .extend(rests.into_iter().filter(|(start, end)| start < end));
    }
}

/// Cuts a range at the multiples of `size`: each piece's number, and its offsets from there.
fn pieces(range: Range<u64>, size: u64) -> impl Iterator<Item = (u64, Range<u64>)> {
    let count = if range.is_empty() {
        0
    } else {
        range.end.div_ceil(size)
    };
    (range.start / size..count).map(move |number| {
        let base = number * size;
        (
            number,
            range.start.saturating_sub(base)..(range.end - base).min(size),
        )
    })
}

/// The words of a page's bits that a range touches, with its bits in each.
fn words(within: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
    pieces(within, 64).map(|(word, bits)| {
        (
            word as usize,
            u64::MAX >> (64 - (bits.end - bits.start)) << bits.start,
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_flag_for_each_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..40 {
            let len = random.u64(1..5 * PAGE);
            let (written, mut model) = (Written::new(len), vec![true; len as usize]);
            for _ in 0..60 {
                let mut range = || {
                    let start = random.u64(..len) & [u64::MAX, !(PAGE - 1)][random.usize(..2)];
                    start..(start + random.u64(1..3 * PAGE)).min(len)
                };
                let (changed, asked) = (range(), range());
                let unmarks = random.u8(..4) == 0;
                model[changed.start as usize..changed.end as usize].fill(unmarks);
                if unmarks {
                    written.unmark(changed);
                } else {
                    written.mark(changed);
                }
                let expected = &model[asked.start as usize..asked.end as usize];
                let expected = if expected.contains(&true) {
                    expected
                } else {
                    &[]
                };
                assert_eq!(written.gaps(asked), expected);
            }
        }
    }

    #[test]
    fn writing_in_order_takes_no_more_room_as_it_goes() {
        let written = Written::new(64 << 30);
        (0..10_000).for_each(|piece| written.mark(piece * 1000..(piece + 1) * 1000));
        let pages = written.pages.lock();
        assert_eq!((pages.whole.len(), pages.partial.len()), (1, 1));
    }
}
