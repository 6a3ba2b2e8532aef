//! All the code that one file has for one GPU, with an index of its names.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::container::Packed;
use crate::elf::Contents;
use crate::identity::{Identities, Identity};
use crate::names::{self, Index, Named};
use crate::{CodeObject, Image, Kernel, Result, TargetId, Variable, select};

/// The code objects of one file that suit one GPU: one for a plain file, and one for each source
/// file of a host library. They are numbered from 0.
///
/// Names are looked up in all of them at once, in a time that does not grow with their number.
/// Where two define a name differently, as two `static` kernels may, the name is ambiguous.
/// `name@N` then chooses the one in [bundle](Image::bundle) `N`.
pub struct Library {
    members: Vec<Member>,
    kernels: Table,
    variables: Table,
    /// Further names of kernels, with their positions in `kernels`.
    aliases: HashMap<String, usize>,
}

struct Member {
    bundle: usize,
    contents: Arc<Contents>,
    bytes: Bytes,
    identities: OnceLock<Identities>,
}

enum Bytes {
    Ready(CodeObject),
    /// Most of a large library is never used, so what came compressed stays so.
    Packed(Packed<'static>),
}

/// The kernels, or the variables, of all members as one list.
#[derive(Default)]
struct Table {
    /// The member of each, and its position there.
    places: Vec<(usize, usize)>,
    index: Index,
}

/// A kernel or a variable, and where a member keeps those.
trait Definition: Named + Sized {
    fn all(contents: &Contents) -> &[Self];
    fn identities(identities: &Identities) -> &[Identity];
}

impl Definition for Kernel {
    fn all(contents: &Contents) -> &[Self] {
        &contents.kernels
    }

    fn identities(identities: &Identities) -> &[Identity] {
        &identities.kernels
    }
}

impl Definition for Variable {
    fn all(contents: &Contents) -> &[Self] {
        &contents.variables
    }

    fn identities(identities: &Identities) -> &[Identity] {
        &identities.variables
    }
}

impl Library {
    /// Validates the images that [`select`](crate::select) would return, and fails as it does.
    pub fn select(file: &[u8], agent_isas: &[TargetId], max_version: u8) -> Result<Self> {
        let mut is_first = true;
        let members = select::map_linked(file, agent_isas, max_version, |image| {
            Member::new(image, std::mem::take(&mut is_first))
        });
        members.map(Self::new)
    }

    fn new(members: Vec<Member>) -> Self {
        let (mut kernels, mut variables) = (Table::default(), Table::default());
        for (member, Member { contents, .. }) in members.iter().enumerate() {
            let places = |count| (0..count).map(move |position| (member, position));
            kernels.places.extend(places(contents.kernels.len()));
            variables.places.extend(places(contents.variables.len()));
        }
        Self {
            members,
            kernels,
            variables,
            aliases: HashMap::new(),
        }
    }

    /// How many code objects it has: at least one.
    pub fn code_object_count(&self) -> usize {
        self.members.len()
    }

    /// The code object of that number, which is decompressed if need be.
    ///
    /// # Panics
    ///
    /// If there is none.
    pub fn code_object(&self, number: usize) -> Result<CodeObject> {
        let member = &self.members[number];
        match &member.bytes {
            Bytes::Ready(code) => Ok(code.clone()),
            Bytes::Packed(packed) => CodeObject::new(&packed.expand()?, member.contents.clone()),
        }
    }

    /// The kernels of the code object of that number, constructors and destructors included.
    ///
    /// # Panics
    ///
    /// If there is none.
    pub fn kernels_of(&self, number: usize) -> &[Kernel] {
        &self.members[number].contents.kernels
    }

    /// Every kernel of every code object.
    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        (0..self.members.len()).flat_map(|number| self.kernels_of(number))
    }

    /// Finds a kernel by the names that [`find_kernel`](crate::find_kernel) takes, and returns it
    /// with the number of its code object.
    pub fn find_kernel(&self, name: &str) -> Result<(usize, &Kernel)> {
        let (member, position) = match self.aliases.get(name.trim()) {
            Some(&at) => self.kernels.places[at],
            None => self.find::<Kernel>(&self.kernels, name)?,
        };
        let kernel = &self.kernels_of(member)[position];
        kernel.check().map(|()| (member, kernel))
    }

    /// Finds a variable by its symbol or its C++ name, and returns it with the number of its code
    /// object.
    pub fn find_variable(&self, name: &str) -> Result<(usize, &Variable)> {
        let (member, position) = self.find::<Variable>(&self.variables, name)?;
        Ok((member, &self.members[member].contents.variables[position]))
    }

    /// Makes `alias` another name of the kernel whose address the variable `pointer` is initialised
    /// with, and returns whether there is such a kernel. This is how to learn which instance of a
    /// template a C++ expression means.
    pub fn alias_kernel(&mut self, alias: &str, pointer: &str) -> bool {
        let Ok((owner, variable)) = self.find_variable(pointer) else {
            return false;
        };
        let found = self.kernels.places.iter().position(|&(member, position)| {
            member == owner && variable.points_to == Some(self.kernels_of(member)[position].entry)
        });
        self.aliases
            .extend(found.map(|at| (alias.trim().to_owned(), at)));
        found.is_some()
    }

    fn find<T: Definition>(&self, table: &Table, name: &str) -> Result<(usize, usize)> {
        let item =
            |(member, position): (usize, usize)| &T::all(&self.members[member].contents)[position];
        let bundle = |(member, _): (usize, usize)| self.members[member].bundle;
        let fitting = |name| {
            let found =
                (table.index).find(table.places.len(), |at| item(table.places[at]), name)?;
            Ok(Vec::from_iter(found.iter().map(|&at| table.places[at])))
        };

        let mut found = match split_bundle(name) {
            Some((plain, wanted)) => fitting(plain)
                .map(|all| Vec::from_iter(all.into_iter().filter(|&at| bundle(at) == wanted)))
                .ok()
                .filter(|found| !found.is_empty())
                .map_or_else(|| fitting(name), Ok)?,
            None => fitting(name)?,
        };
        if found.len() > 1 {
            // A library repeats a template's kernel in every bundle that uses it.
            let mut seen = HashSet::new();
            found.retain(|&place @ (member, position)| {
                let identity = T::identities(self.members[member].identities())[position];
                identity == Identity::Unique || seen.insert((item(place).name(), identity))
            });
        }
        if let [only] = found[..] {
            return Ok(only);
        }
        let spans_bundles = found.iter().any(|&at| bundle(at) != bundle(found[0]));
        let choices = found.iter().map(|&place| {
            let suffix = spans_bundles.then(|| format!("@{}", bundle(place)));
            names::describe(item(place), &suffix.unwrap_or_default())
        });
        Err(names::ambiguous::<T>(name, choices))
    }
}

/// Splits `fill@2`.
fn split_bundle(name: &str) -> Option<(&str, usize)> {
    let (name, bundle) = name.rsplit_once('@')?;
    Some((name, bundle.trim().parse().ok()?))
}

impl Member {
    fn new(image: &Image<'_>, keep_expanded: bool) -> Result<Self> {
        let contents = Arc::new(image.validate()?);
        let identities = OnceLock::new();
        let packed = image.packed().filter(|_| !keep_expanded);
        let bytes = match packed.filter(|packed| packed.len() < image.bytes().len()) {
            Some(packed) => {
                identities.get_or_init(|| Identities::of(image.bytes(), &contents));
                Bytes::Packed(packed.to_owned())
            }
            None => Bytes::Ready(CodeObject::new(image.bytes(), contents.clone())?),
        };
        Ok(Self {
            bundle: image.bundle(),
            contents,
            bytes,
            identities,
        })
    }

    fn identities(&self) -> &Identities {
        self.identities.get_or_init(|| match &self.bytes {
            Bytes::Ready(code) => Identities::of(code.bytes(), &self.contents),
            Bytes::Packed(_) => unreachable!("they were taken before the bytes were let go"),
        })
    }
}

impl From<CodeObject> for Library {
    fn from(code: CodeObject) -> Self {
        Self::new(vec![Member {
            bundle: 0,
            contents: code.contents().clone(),
            bytes: Bytes::Ready(code),
            identities: OnceLock::new(),
        }])
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Library")
            .field("code_objects", &self.members.len())
            .field("kernels", &self.kernels.places.len())
            .finish()
    }
}
