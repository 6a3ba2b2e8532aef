//! A target region's kernel, and how many teams and threads run it.

use anyhow::Result;
use hsa_runtime::{Grid, Groups, Kernel, Module, RawArguments, Stream, Untyped};

use crate::abi::{KernelArgs, KernelEnvironment};
use crate::image::optional;
use crate::memory::Memory;
use crate::settings;

const DEFAULT_THREADS: u32 = 256;
const FEWEST_THREADS: u32 = 32;
const TEAMS_PER_COMPUTE_UNIT: u32 = 4;

pub struct TargetKernel {
    kernel: Kernel<Untyped>,
    environment: KernelEnvironment,
    max_threads: u32,
    default_threads: u32,
    max_teams: u32,
    /// Enough to fill the device.
    default_teams: u32,
    default_lds: u32,
}

impl TargetKernel {
    pub fn new(module: &Module, name: &str, stream: &Stream) -> Result<Self> {
        let settings = settings::get()?;
        let mut kernel = module.kernel::<Untyped>(name)?;
        if kernel.metadata().uses_dynamic_stack() {
            kernel = kernel.with_stack(settings.stack_bytes)?;
        }
        let mut environment = KernelEnvironment::default();
        if let Some(global) = optional(module.global::<u8>(&format!("{name}_kernel_environment")))?
        {
            let start = global.slice(..size_of::<KernelEnvironment>())?;
            stream.download_into(start, bytemuck::bytes_of_mut(&mut environment))?;
        }

        let declared = u32::try_from(environment.max_threads)
            .ok()
            .filter(|&n| n > 0);
        let max_threads = kernel.metadata().max_group_size().min(settings.max_threads);
        let max_threads = max_threads.min(declared.unwrap_or(u32::MAX));
        Ok(Self {
            default_threads: DEFAULT_THREADS.max(environment.min_threads.max(0) as u32),
            // A grid has fewer than 2^32 work-items.
            max_teams: settings.max_teams.min(u32::MAX / max_threads),
            default_teams: module.device().agent().compute_units()? * TEAMS_PER_COMPUTE_UNIT,
            default_lds: settings.dynamic_lds,
            max_threads,
            environment,
            kernel,
        })
    }

    /// The kernel's first argument: counters and room for a reduction across teams.
    pub fn launch_environment(
        &self,
        memory: &mut Memory,
        temporaries: &mut Vec<u64>,
    ) -> Result<u64> {
        let KernelEnvironment {
            reduction_size,
            reduction_length,
            ..
        } = self.environment;
        let bytes = reduction_size as usize * reduction_length as usize;
        if bytes == 0 {
            return Ok(0);
        }
        let (environment, room) = (memory.allocate(16, 0)?, memory.allocate(bytes, 0)?);
        temporaries.extend([environment, room]);
        memory.write(environment, bytemuck::bytes_of(&[0, room]))?;
        Ok(environment)
    }

    /// # Safety
    /// The arguments are what the kernel expects, and point at memory that outlives it.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        teams: u32,
        args: &KernelArgs,
        arguments: RawArguments,
    ) -> Result<()> {
        let grid = if self.environment.mode == KernelEnvironment::BARE {
            // The axes that the program left out are zero.
            let filled = |axes: [u32; 3]| axes.map(|count| count.max(1));
            Grid::new(Groups::new(filled(args.teams)), filled(args.thread_limit))
        } else {
            self.grid(teams, args.thread_limit[0], args.trip_count)
        };
        let lds = match args.dynamic_lds {
            0 => self.default_lds,
            asked => asked,
        };
        // SAFETY: the caller's promise. OpenMP kernels work with any number of teams and threads.
        unsafe { stream.launch(&self.kernel, grid.with_lds(lds as usize), arguments)? };
        Ok(())
    }

    /// Zero stands for a clause or a trip count that the region does not have.
    fn grid(&self, teams: u32, thread_limit: u32, trips: u64) -> Grid {
        let mode = self.environment.mode;
        let mut threads = self.max_threads.min(match thread_limit {
            0 => self.default_threads,
            _ if mode == KernelEnvironment::GENERIC => {
                thread_limit.saturating_add(self.kernel.metadata().wave_size())
            }
            _ => thread_limit,
        });
        let filling = u64::from(self.default_teams);
        let teams = match (teams, trips) {
            (0, _) if mode == KernelEnvironment::NO_LOOP => {
                return Grid::covering(trips.max(1), threads);
            }
            (0, 0) => filling,
            (0, _) if mode == KernelEnvironment::SPMD => {
                // A short loop gets smaller teams, so that it still reaches every compute unit.
                if thread_limit == 0 {
                    let share = trips.div_ceil(filling).min(threads.into()) as u32;
                    threads = threads.min(share.next_power_of_two().max(FEWEST_THREADS));
                }
                trips.div_ceil(threads.into()).min(filling)
            }
            (0, _) => trips.min(filling),
            _ => teams.into(),
        };
        Grid::new(Groups::new(teams.min(self.max_teams.into())), threads)
    }
}
