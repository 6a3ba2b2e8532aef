//! The variables of OpenMP and of LLVM's library that shape a launch, with LLVM's defaults.

use anyhow::{Context, Result};
use once_cell::sync::OnceCell;

pub struct Settings {
    pub max_teams: u32,
    pub max_threads: u32,
    pub stack_bytes: usize,
    pub heap_bytes: usize,
    pub dynamic_lds: u32,
}

pub fn get() -> Result<&'static Settings> {
    static SETTINGS: OnceCell<Settings> = OnceCell::new();
    SETTINGS.get_or_try_init(|| {
        let limit = |name| Ok::<_, anyhow::Error>(number(name)?.filter(|&n: &u32| n > 0));
        Ok(Settings {
            max_teams: limit("OMP_NUM_TEAMS")?.unwrap_or(u32::MAX),
            max_threads: limit("OMP_TEAMS_THREAD_LIMIT")?.unwrap_or(u32::MAX),
            stack_bytes: number("LIBOMPTARGET_STACK_SIZE")?.unwrap_or(16 << 10),
            heap_bytes: number("LIBOMPTARGET_HEAP_SIZE")?.unwrap_or(512 << 20),
            dynamic_lds: number("LIBOMPTARGET_SHARED_MEMORY_SIZE")?.unwrap_or(0),
        })
    })
}

fn number<T: std::str::FromStr>(name: &str) -> Result<Option<T>> {
    let value = std::env::var_os(name).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(None),
        text => (text.parse().ok().map(Some))
            .with_context(|| format!("{name} is {text:?}, which is not a whole number in range")),
    }
}
