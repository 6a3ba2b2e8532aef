//! A program whose calls of the library come from rustc's `std::offload`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::cmd;

use super::{Rig, source};
use crate::kernels::RUST;
use crate::with_omptarget::{Clang, llvm_folder};
use crate::with_rocr::prepend;

/// The release of LLVM in that rustc.
const LLVM: u32 = 22;

impl Rig {
    pub(super) fn check_rust(&self) -> Result<()> {
        let (clang, program) = (Clang::later(LLVM)?, self.out.join("std_offload"));
        let kernel = self.embed_kernel(&clang)?;
        let (host, linker) = (source("std_offload.rs"), clang.tool("clang"));
        let library = self.folder.join(format!("libomptarget.so.{LLVM}.1"));
        let libomp = llvm_folder()?.join("libomp.so");
        // `Test` generates the host's calls, and leaves it to us to bring the device's code.
        cmd!(
            self.sh,
            "rustup run {RUST} rustc --edition 2024 -O -Clto=fat -Zunstable-options -Zoffload=Test
                -Clinker={linker} -Clink-arg=--gcc-toolchain=/usr -Clink-arg=--offload-link
                -Clink-arg={kernel} -Clink-arg={library} -Clink-arg={libomp}
                -Clink-arg=-Wl,--allow-shlib-undefined {host} -o {program}"
        )
        .env("RUSTC_BOOTSTRAP", "1")
        .envs([prepend("LD_LIBRARY_PATH", clang.libraries.clone())?])
        .quiet()
        .run()?;
        self.command(&program, &self.embedded_for(&clang)?).run()?;
        eprintln!("std_offload.rs: passes");
        Ok(())
    }

    /// Returns an object file for the host that carries the kernel's bitcode.
    fn embed_kernel(&self, clang: &Clang) -> Result<PathBuf> {
        let file = |extension| self.out.join(Path::new("kernel").with_extension(extension));
        let (bitcode, image, object) = (file("bc"), file("image"), file("o"));
        let (compiler, packager) = (clang.tool("clang"), clang.tool("llvm-offload-binary"));
        let kernel = source("std_offload.c");
        let steps = [
            cmd!(
                self.sh,
                "{compiler} -O2 --target=amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -c -emit-llvm {kernel} -o {bitcode}"
            ),
            cmd!(
                self.sh,
                "{packager} --image=file={bitcode},triple=amdgcn-amd-amdhsa,arch=gfx90a,kind=openmp -o {image}"
            ),
            cmd!(
                self.sh,
                "{compiler} -c -x c /dev/null -Xclang -fembed-offload-object={image} -o {object}"
            ),
        ];
        for step in steps {
            let libraries = prepend("LD_LIBRARY_PATH", clang.libraries.clone())?;
            step.envs([libraries]).quiet().run()?;
        }
        Ok(object)
    }
}
