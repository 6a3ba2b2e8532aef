//! The values on the command line of `hsa run`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hsa_object::Scalar;

use super::element::{self, Element};
use crate::number;

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    In(PathBuf),
    Out {
        path: PathBuf,
        element: Element,
        count: usize,
    },
    InOut {
        source: PathBuf,
        path: PathBuf,
    },
    Scalar(Scalar, Vec<u8>),
    Lds(u32),
}

impl Argument {
    /// Works on bytes, since a path need not be UTF-8.
    pub fn parse(text: OsString) -> Result<Self> {
        let mut fields = text.as_bytes().splitn(2, |&byte| byte == b':');
        let (Some(kind), Some(rest)) = (fields.next(), fields.next()) else {
            bail!(
                "expected in:A.npy, out:B.npy:DTYPE:COUNT, inout:A.npy:B.npy, or a scalar such as i32:5"
            );
        };
        let text = String::from_utf8_lossy;
        match text(kind).trim().to_ascii_lowercase().as_str() {
            "in" => Ok(Self::In(path(rest)?)),
            "out" => {
                let fields: Vec<_> = rest.rsplitn(3, |&byte| byte == b':').collect();
                let [count, element, file] = fields[..] else {
                    bail!("expected out:B.npy:DTYPE:COUNT, such as out:sum.npy:f32:1000");
                };
                let element: Element = text(element).parse()?;
                let count = usize::try_from(number::integer(&text(count))?).ok();
                let count = count.filter(|&count| count <= isize::MAX as usize / element.size());
                let count = count.context("the count is negative or too large")?;
                Ok(Self::Out {
                    path: path(file)?,
                    element,
                    count,
                })
            }
            "inout" => {
                let colon = separator(rest)
                    .context("expected inout:A.npy:B.npy; the two may be one file")?;
                Ok(Self::InOut {
                    source: path(&rest[..colon])?,
                    path: path(&rest[colon + 1..])?,
                })
            }
            "lds" => Ok(Self::Lds(number::parse(&text(rest))?)),
            _ => {
                let scalar = element::scalar_named(&text(kind)).with_context(|| {
                    let names = element::scalar_names();
                    format!(
                        "`{}` is not in, out, inout, lds or one of {names}",
                        text(kind)
                    )
                })?;
                Ok(Self::Scalar(scalar, element::encode(scalar, &text(rest))?))
            }
        }
    }

    pub fn output_path(&self) -> Option<&Path> {
        match self {
            Self::Out { path, .. } | Self::InOut { path, .. } => Some(path),
            _ => None,
        }
    }
}

/// The only colon between two paths, or else the only one after `.npy`.
fn separator(paths: &[u8]) -> Option<usize> {
    let mut colons: Vec<_> = (0..paths.len()).filter(|&at| paths[at] == b':').collect();
    if colons.len() > 1 {
        colons.retain(|&at| paths[..at].to_ascii_lowercase().ends_with(b".npy"));
    }
    colons.pop().filter(|_| colons.is_empty())
}

/// A shell does not expand a `~` that follows `in:`.
fn path(bytes: &[u8]) -> Result<PathBuf> {
    ensure!(!bytes.is_empty(), "a file's name is empty");
    let path = Path::new(OsStr::from_bytes(bytes));
    Ok(match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    })
}

/// `X[,Y[,Z]]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    pub sizes: [u32; 3],
    pub dimensions: usize,
}

pub fn extent(text: &str) -> Result<Extent> {
    let fields: Vec<_> = text.split(',').map(str::trim).collect();
    ensure!(fields.len() <= 3, "there are at most three dimensions");
    let mut sizes = [1; 3];
    for (size, field) in sizes.iter_mut().zip(&fields) {
        // `1,024` would otherwise be a grid of 1 by 24.
        let is_thousands =
            field.len() == 3 && field.starts_with('0') && !field.contains(['x', 'X']);
        ensure!(
            !is_thousands,
            "commas separate dimensions; write thousands without them"
        );
        *size = number::parse(field)?;
    }
    Ok(Extent {
        sizes,
        dimensions: fields.len(),
    })
}

pub fn block(text: &str) -> Result<Extent> {
    let block = extent(text)?;
    ensure!(
        !block.sizes.contains(&0),
        "a workgroup has at least one work-item"
    );
    Ok(block)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Argument> {
        Argument::parse(text.into())
    }

    #[test]
    fn paths_may_hold_colons() {
        assert_eq!(
            parse("in:12:30/a.npy").unwrap(),
            Argument::In("12:30/a.npy".into())
        );
        let (element, count) = ("u8".parse().unwrap(), 7);
        assert_eq!(
            parse("out:a:b.npy:u8:7").unwrap(),
            Argument::Out {
                path: "a:b.npy".into(),
                element,
                count
            }
        );
        let (source, path) = ("1:a.NPY".into(), "2:b.npy".into());
        assert_eq!(
            parse("inout:1:a.NPY:2:b.npy").unwrap(),
            Argument::InOut { source, path }
        );
        assert!(parse("inout:a:b:c").is_err());
    }

    #[test]
    fn a_tilde_is_the_home_folder() {
        let expected = std::env::home_dir().unwrap().join("a.npy");
        assert_eq!(parse("in:~/a.npy").unwrap(), Argument::In(expected));
    }

    #[test]
    fn extents_have_one_to_three_numbers() {
        assert_eq!(
            extent("3, 4").unwrap(),
            Extent {
                sizes: [3, 4, 1],
                dimensions: 2
            }
        );
        for text in ["", "1,2,3,4", "1,,2", "-1", "4294967296", "1,024", "16x16"] {
            assert!(extent(text).is_err(), "{text}");
        }
    }
}
