//! Debian packages, unpacked with no root and nothing installed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use super::{folder, glibc, install_once, run_tool};

/// Where a Debian package keeps its libraries, relative to the folder it is unpacked in.
pub const DEBIAN_LIB: &str = "usr/lib/x86_64-linux-gnu";

const REMEDY: &str = "these packages come from Debian, so run this on Debian 12";

/// The packages of glibc. Its libraries only work with their own loader, so the system's are used.
const GLIBC: [&str; 2] = ["libc6", "libc-"];

/// A suite of Debian that is later than the system's.
#[derive(Clone, Copy, ValueEnum)]
pub enum Suite {
    Sid,
    /// With sid for whatever it lacks.
    Experimental,
}

/// Whether to unpack what the named packages depend on.
#[derive(Clone, Copy, PartialEq)]
pub enum Dependencies {
    Included,
    /// For a package whose dependencies are huge, or gone from the suite.
    LeftOut,
}

/// Unpacks packages of the system's own release, and the dependencies that the system lacks, in
/// `target/packages/NAME`, and returns that folder.
pub fn debian(name: &str, packages: &[&str]) -> Result<PathBuf> {
    install_once(&folder().join(name), &packages.join(" "), |sh, prefix| {
        let apt = Apt::new(sh, prefix)?;
        apt.run(&["update"])?;
        apt.download(packages, Dependencies::Included)?;
        apt.unpack(prefix, &[])
    })
}

/// Unpacks packages of a later suite in `target/packages/NAME`, and returns that folder. Their
/// programs and libraries run on this system with [`DEBIAN_LIB`] on `LD_LIBRARY_PATH`.
///
/// These suites move on, so ask for the release that is meant: `libhsa-runtime64-1=7.2.4*`.
pub fn later_debian(
    name: &str,
    suite: Suite,
    packages: &[&str],
    dependencies: Dependencies,
) -> Result<PathBuf> {
    let suite = match suite {
        Suite::Sid => "sid",
        Suite::Experimental => "experimental",
    };
    let alone = match dependencies {
        Dependencies::Included => "",
        Dependencies::LeftOut => " alone",
    };
    let contents = format!("{}{alone} from Debian {suite}", packages.join(" "));
    install_once(&folder().join(name), &contents, |sh, prefix| {
        let mut apt = Apt::new(sh, prefix)?;
        apt.use_later_suites()?;
        apt.run(&["update"])?;
        apt.options.push(format!("--target-release={suite}"));
        apt.download(packages, dependencies)
            .with_context(|| format!("Debian {suite} may have moved on to another release"))?;
        apt.report_versions(packages)?;
        apt.unpack(prefix, &GLIBC)?;
        glibc::adapt_all(prefix)
    })
}

/// `apt-get` with lists and a cache of its own, which need neither root nor the system's lock.
struct Apt<'a> {
    sh: &'a Shell,
    folder: PathBuf,
    options: Vec<String>,
}

impl<'a> Apt<'a> {
    fn new(sh: &'a Shell, prefix: &Path) -> Result<Self> {
        let folder = prefix.join("apt");
        sh.create_dir(folder.join("archives/partial"))?;
        sh.create_dir(folder.join("lists/partial"))?;
        let options = vec![
            format!("-oDir::State::Lists={}", folder.join("lists").display()),
            format!("-oDir::Cache={}", folder.display()),
            "-oDebug::NoLocking=1".into(),
            "-qq".into(),
        ];
        Ok(Self {
            sh,
            folder,
            options,
        })
    }

    /// Replaces the system's sources by sid and experimental on the same mirror. An empty status
    /// file has apt believe that nothing is installed, so that it downloads every dependency.
    fn use_later_suites(&mut self) -> Result<()> {
        let (sh, format) = (self.sh, "$(REPO_URI)");
        let mirrors = cmd!(
            sh,
            "apt-get indextargets --no-release-info --format {format}"
        )
        .read()?;
        let mirror = mirrors
            .lines()
            .find(|uri| uri.ends_with("/debian/"))
            .context("apt's sources name no mirror of Debian")?;
        let key = "/usr/share/keyrings/debian-archive-keyring.gpg";
        let source = |suite| format!("deb [signed-by={key}] {mirror} {suite} main\n");
        let (sources, status) = (self.folder.join("sources.list"), self.folder.join("status"));
        sh.write_file(&sources, source("sid") + &source("experimental"))?;
        sh.write_file(&status, "")?;
        let no_parts = sh.create_dir(self.folder.join("sources.list.d"))?;
        self.options.extend([
            format!("-oDir::Etc::SourceList={}", sources.display()),
            format!("-oDir::Etc::SourceParts={}", no_parts.display()),
            format!("-oDir::State::status={}", status.display()),
        ]);
        Ok(())
    }

    fn download(&self, packages: &[&str], dependencies: Dependencies) -> Result<()> {
        let command: &[&str] = match dependencies {
            Dependencies::Included => &[
                "install",
                "--download-only",
                "--reinstall",
                "--no-install-recommends",
            ],
            Dependencies::LeftOut => &["download"],
        };
        self.run(&[command, packages].concat())
    }

    fn run(&self, arguments: &[&str]) -> Result<()> {
        // `apt-get download` writes to the current folder.
        let _in_archives = self.sh.push_dir(self.folder.join("archives"));
        let options = &self.options;
        run_tool(cmd!(self.sh, "apt-get {options...} {arguments...}"), REMEDY)
    }

    /// Each downloaded file, with the name of its package.
    fn archives(&self) -> Result<Vec<(String, PathBuf)>> {
        let named = |path: PathBuf| {
            let file = path.file_name()?.to_str()?.strip_suffix(".deb")?;
            Some((file.split_once('_')?.0.to_owned(), path))
        };
        let files = self.sh.read_dir(self.folder.join("archives"))?;
        Ok(files.into_iter().filter_map(named).collect())
    }

    fn report_versions(&self, packages: &[&str]) -> Result<()> {
        for (name, archive) in self.archives()? {
            let is_named = |spec: &&str| spec.split('=').next() == Some(&name);
            if packages.iter().any(is_named) {
                let version = cmd!(self.sh, "dpkg-deb --field {archive} Version").read()?;
                eprintln!("got {name} {version}");
            }
        }
        Ok(())
    }

    /// Extracts all but the packages whose names start with one of `skipped`, and tidies up.
    fn unpack(self, prefix: &Path, skipped: &[&str]) -> Result<()> {
        for (name, archive) in self.archives()? {
            if !skipped.iter().any(|start| name.starts_with(start)) {
                let extract = cmd!(self.sh, "dpkg-deb --extract {archive} {prefix}");
                run_tool(extract, REMEDY)?;
            }
        }
        Ok(self.sh.remove_path(self.folder)?)
    }
}
