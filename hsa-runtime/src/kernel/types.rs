//! Checks the Rust type of a parameter against the type that the kernel's source declares.

use std::any::type_name;

use hsa_object::{ArgType, Scalar};

/// What a parameter's Rust type says, beyond its kind and size.
#[derive(Clone, Copy, Debug)]
pub struct Typed {
    /// The name of the value's type, or of a buffer's elements. Nothing else tells the types of
    /// `Pod` apart without a trait that users would have to implement for their own.
    element: Option<fn() -> &'static str>,
    /// The runtime will take it that the kernel does not write through this pointer.
    read_only: bool,
    /// Whether `u8` stands for the bytes of any type, as it does in a list built at run time.
    bytes_fit_all: bool,
}

impl Typed {
    /// Fits every type.
    pub(super) const ANY: Self = Self {
        element: None,
        read_only: false,
        bytes_fit_all: false,
    };

    pub(super) const fn of<T>() -> Self {
        Self {
            element: Some(type_name::<T>),
            ..Self::ANY
        }
    }

    pub(super) const fn or_bytes_of<T>() -> Self {
        Self {
            bytes_fit_all: true,
            ..Self::of::<T>()
        }
    }

    pub(super) const fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Says what was given in place of `declared`, if it does not fit.
    #[inline]
    pub(super) fn check(self, declared: &ArgType) -> Result<(), String> {
        if self.read_only && declared.access().writes() {
            return Err(
                "the kernel may write through it, but a read-only buffer was given: \
                        use `InOut` or `Out`, or declare the pointer `const`"
                    .into(),
            );
        }
        let (Some(wanted), Some(element)) = (declared.scalar(), self.element) else {
            return Ok(());
        };
        match scalar_of(element()) {
            Some(Scalar::U8) if self.bytes_fit_all => Ok(()),
            // Stable Rust has no floats of 16 bits, so programs keep their bits in `u16`.
            Some(Scalar::U16) if wanted.size() == 2 => Ok(()),
            Some(given) if !given.can_stand_for(wanted) => Err(format!(
                "{given} was given for its {wanted}: use that type, or `Reinterpret` if the bits are meant as they are"
            )),
            _ => Ok(()),
        }
    }
}

/// The number that a type such as `f32`, `[[u8; 4]; 2]` or `half::binary16::f16` is made of.
fn scalar_of(type_name: &str) -> Option<Scalar> {
    let element = type_name.trim_start_matches('[');
    let element = element.split_once(';').map_or(element, |(name, _)| name);
    let name = match element {
        "usize" => "u64",
        "isize" => "i64",
        _ if element.starts_with("half::") => element.rsplit(':').next()?,
        _ => element,
    };
    let mut scalars = Scalar::ALL.iter().copied();
    scalars.find(|scalar| scalar.name() == name)
}
