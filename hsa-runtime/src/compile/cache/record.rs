//! A list of byte strings, each behind its length, so that no two lists look alike.

#[derive(Default)]
pub(in crate::compile) struct Record(Vec<u8>);

impl Record {
    pub fn put(&mut self, field: impl AsRef<[u8]>) -> &mut Self {
        let field = field.as_ref();
        self.0.extend((field.len() as u64).to_le_bytes());
        self.0.extend_from_slice(field);
        self
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// Takes the first field off `bytes`.
    pub(super) fn take<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
        let (len, rest) = bytes.split_first_chunk()?;
        let (field, rest) = rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
        *bytes = rest;
        Some(field)
    }
}
