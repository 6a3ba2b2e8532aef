//! The SDMA packets that ROCr writes, from gfx9 to gfx11.
//!
//! Those of gfx12 have the same lengths, which is all that matters on a chip that does not execute.

use hsa_sim_gpu::{Pitched, Rect};

/// The longest packet, in 32-bit words.
pub const MAX_WORDS: usize = 13;

#[derive(Debug, PartialEq, Eq)]
pub enum Packet {
    /// Padding, or a flush of a cache that the simulated GPU does not have.
    Nothing,
    Copy(Rect),
    Fill {
        to: u64,
        word: u32,
        bytes: u64,
    },
    /// Waits until the masked word at `address` equals `value`.
    Poll {
        address: u64,
        value: u32,
        mask: u32,
    },
    Store {
        address: u64,
        value: u32,
    },
    Add {
        address: u64,
        value: u64,
    },
    Timestamp {
        address: u64,
    },
    Interrupt {
        event: u32,
    },
}

/// The packet that `words` starts with, and its length in words. `None` if it is unknown.
pub fn decode(words: &[u32; MAX_WORDS]) -> Option<(Packet, u64)> {
    let header = words[0];
    let address = pair(&words[1..]);
    Some(match (bits(header, 0, 8), bits(header, 8, 8)) {
        (0, 0) => (Packet::Nothing, 1 + bits(header, 16, 14)),
        (1, 0) => {
            let (from, to) = (pair(&words[3..]), pair(&words[5..]));
            let bytes = bits(words[1], 0, 30) + 1;
            (Packet::Copy(Rect::linear(to, from, bytes)), 7)
        }
        (1, 4) => (Packet::Copy(rect(words)), 13),
        (5, 0) => {
            let value = words[3];
            (Packet::Store { address, value }, 4)
        }
        (6, 0) => {
            let event = bits(words[1], 0, 28) as u32;
            (Packet::Interrupt { event }, 2)
        }
        (8, 0) if header == HDP_FLUSH => (Packet::Nothing, 6),
        (8, 0) if bits(header, 28, 4) == POLL_MEMORY_FOR_EQUAL => {
            let (value, mask) = (words[3], words[4]);
            (
                Packet::Poll {
                    address,
                    value,
                    mask,
                },
                6,
            )
        }
        (10, 0) if bits(header, 25, 7) == ATOMIC_ADD_64 => {
            let value = pair(&words[3..]);
            (Packet::Add { address, value }, 8)
        }
        (11, 0) if bits(header, 30, 2) == FILL_WORDS => {
            let (to, word) = (address, words[3]);
            let bytes = (bits(words[4], 0, 22) & !3) + 4;
            (Packet::Fill { to, word, bytes }, 5)
        }
        (13, 2) => (Packet::Timestamp { address }, 3),
        // The cache request that gfx10 and later put round each copy.
        (17, 1) => (Packet::Nothing, 5),
        _ => return None,
    })
}

const HDP_FLUSH: u32 = 8;
const POLL_MEMORY_FOR_EQUAL: u64 = 0b1011;
const ATOMIC_ADD_64: u64 = 47;
const FILL_WORDS: u64 = 2;

fn rect(words: &[u32; MAX_WORDS]) -> Rect {
    let element = 1 << bits(words[0], 29, 3);
    Rect {
        from: pitched(&words[1..6], element),
        to: pitched(&words[6..11], element),
        width: (bits(words[11], 0, 14) + 1) * element,
        rows: bits(words[11], 16, 14) + 1,
        slices: bits(words[12], 0, 11) + 1,
    }
}

fn pitched(words: &[u32], element: u64) -> Pitched {
    let row_pitch = (bits(words[3], 13, 19) + 1) * element;
    let slice_pitch = (bits(words[4], 0, 28) + 1) * element;
    let offset = bits(words[2], 0, 14) * element
        + bits(words[2], 16, 14) * row_pitch
        + bits(words[3], 0, 11) * slice_pitch;
    Pitched {
        address: pair(words).wrapping_add(offset),
        row_pitch,
        slice_pitch,
    }
}

fn bits(word: u32, first: u32, count: u32) -> u64 {
    u64::from(word >> first) & ((1 << count) - 1)
}

fn pair(words: &[u32]) -> u64 {
    u64::from(words[0]) | u64::from(words[1]) << 32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(packet: &[u32]) -> Option<(Packet, u64)> {
        let mut words = [0; MAX_WORDS];
        words[..packet.len()].copy_from_slice(packet);
        decode(&words)
    }

    #[test]
    fn a_fill_counts_bytes_from_its_second_word() {
        let fill = Packet::Fill {
            to: 0x7_0000_1000,
            word: 9,
            bytes: 400,
        };
        assert_eq!(decoded(&[0x8000_000b, 0x1000, 7, 9, 396]), Some((fill, 5)));
    }

    #[test]
    fn an_unknown_packet_is_refused() {
        assert_eq!(decoded(&[0x0000_0101]), None);
        assert_eq!(decoded(&[0x0200_000a]), None);
    }
}
