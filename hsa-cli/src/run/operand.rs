//! An argument of `hsa run` whose file has been read.

use std::fmt;

use anyhow::Result;
use hsa_object::Scalar;
use hsa_runtime::{Buffer, Stream};

use super::argument::Argument;
use super::element::{self, Element};
use super::npy::Array;

pub enum Operand {
    Input(Array),
    Updated(Array),
    Zeros { element: Element, count: usize },
    Scalar(Scalar, Vec<u8>),
    Lds(u32),
}

impl Operand {
    pub fn read(argument: &Argument) -> Result<Self> {
        Ok(match argument {
            Argument::In(source) => Self::Input(Array::load(source)?),
            Argument::InOut { source, .. } => Self::Updated(Array::load(source)?),
            &Argument::Out { element, count, .. } => Self::Zeros { element, count },
            Argument::Scalar(scalar, bytes) => Self::Scalar(*scalar, bytes.clone()),
            &Argument::Lds(bytes) => Self::Lds(bytes),
        })
    }

    pub fn is_array(&self) -> bool {
        matches!(self, Self::Input(_) | Self::Updated(_) | Self::Zeros { .. })
    }

    /// The number that it is, or that its elements are made of.
    pub fn scalar(&self) -> Option<Scalar> {
        match self {
            Self::Input(array) | Self::Updated(array) => element::scalar_of(&array.dtype),
            Self::Zeros { element, .. } => element::scalar_of(&element.dtype()),
            Self::Scalar(scalar, _) => Some(*scalar),
            Self::Lds(_) => None,
        }
    }

    /// Its buffer, if it is an array.
    pub fn upload(&self, stream: &Stream) -> hsa::Result<Option<Buffer<u8>>> {
        match self {
            Self::Input(array) | Self::Updated(array) => stream.upload(&array.bytes).map(Some),
            Self::Zeros { element, count } => stream.zeros(count * element.size()).map(Some),
            Self::Scalar(..) | Self::Lds(_) => Ok(None),
        }
    }

    /// The array that it is saved as, given what its buffer holds.
    pub fn saved(self, bytes: impl FnOnce() -> hsa::Result<Vec<u8>>) -> hsa::Result<Option<Array>> {
        let (dtype, descr, shape) = match self {
            Self::Updated(array) => (array.dtype, array.descr, array.shape),
            Self::Zeros { element, count } => {
                (element.dtype(), element.dtype().descr(), vec![count as u64])
            }
            _ => return Ok(None),
        };
        Ok(Some(Array {
            dtype,
            descr,
            shape,
            bytes: bytes()?,
        }))
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.scalar()) {
            (Self::Lds(_), _) => f.write_str("a block of LDS"),
            (Self::Scalar(scalar, _), _) => write!(f, "{scalar} ({} bytes)", scalar.size()),
            (_, Some(scalar)) => write!(f, "a buffer of {scalar}"),
            (_, None) => f.write_str("a buffer"),
        }
    }
}
