//! Two processes take turns on one buffer, ordered on their GPUs by a pair of events.
//!
//! The program starts itself as the second process. They exchange a few bytes once, over pipes, and
//! from then on neither host waits for the other.

use std::error::Error;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

use hsa_runtime::{Buffer, Device, ExportedEvent, Grid, ImportedEvent, In, InOut, Stream};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const LEN: u32 = 1000;
const ROUNDS: usize = 12;

fn main() -> Result<()> {
    hsa_examples::start()?;
    if std::env::args().any(|argument| argument == "--second") {
        second()
    } else {
        first()
    }
}

/// Owns the buffer, and adds 1 in each round.
fn first() -> Result<()> {
    let gpu = Device::open(0)?;
    let stream = gpu.stream()?;
    let mut values = stream.zeros::<f32>(LEN as usize)?;
    let mut added = ExportedEvent::new(&gpu)?;

    let mut child = Command::new(std::env::current_exe()?)
        .arg("--second")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut to_child = child.stdin.take().ok_or("no pipe")?;
    send(&mut to_child, &values.export()?)?;
    send(&mut to_child, &added.to_bytes())?;
    let answer = receive(child.stdout.take().ok_or("no pipe")?)?;
    // SAFETY: the child has sent the bytes of an event.
    let mut doubled = unsafe { ImportedEvent::open(&gpu, &answer)? };

    let (saxpy, ones) = (Saxpy::new(&stream)?, stream.upload(&[1.0; LEN as usize])?);
    for _ in 0..ROUNDS {
        saxpy.add(&ones, &mut values)?;
        stream.record_exported(&mut added)?;
        stream.wait_imported(&mut doubled)?;
    }
    let expected = (0..ROUNDS).fold(0.0, |value, _| 2.0 * (value + 1.0));
    assert_eq!(stream.download(&values)?, [expected; LEN as usize]);
    assert!(child.wait()?.success());
    println!("after {ROUNDS} rounds in two processes, every value is {expected}");
    Ok(())
}

/// Opens the buffer, on another GPU if there is one, and doubles it in each round.
fn second() -> Result<()> {
    let gpu = Device::open(usize::from(Device::count()? > 1))?;
    let stream = gpu.stream()?;
    // SAFETY: the parent sends the bytes of a buffer, and then those of an event.
    let (mut values, mut added) = unsafe {
        (
            Buffer::<f32>::open(&gpu, &receive(io::stdin())?)?,
            ImportedEvent::open(&gpu, &receive(io::stdin())?)?,
        )
    };
    let mut doubled = ExportedEvent::new(&gpu)?;
    send(io::stdout(), &doubled.to_bytes())?;

    let (saxpy, mut copy) = (Saxpy::new(&stream)?, stream.alloc(values.len())?);
    for _ in 0..ROUNDS {
        stream.wait_imported(&mut added)?;
        stream.copy(&values, &mut copy)?;
        saxpy.add(&copy, &mut values)?;
        stream.record_exported(&mut doubled)?;
    }
    Ok(stream.synchronize()?)
}

struct Saxpy<'a> {
    stream: &'a Stream,
    kernel: hsa_runtime::Kernel<(u32, f32, In<f32>, InOut<f32>)>,
}

impl<'a> Saxpy<'a> {
    fn new(stream: &'a Stream) -> Result<Self> {
        let module = (stream.device()).load(include_bytes!("../kernels/saxpy.hsaco"))?;
        let kernel = module.kernel("saxpy")?;
        Ok(Self { stream, kernel })
    }

    fn add(&self, x: &Buffer<f32>, y: &mut Buffer<f32>) -> Result<()> {
        let n = x.len().min(y.len()) as u32;
        // SAFETY: the kernel touches the first n elements of x and y, and both hold that many.
        unsafe { (self.stream).launch(&self.kernel, Grid::covering(n, 256), (n, 1.0, x, y))? };
        Ok(())
    }
}

fn send(mut pipe: impl Write, message: &[u8]) -> io::Result<()> {
    pipe.write_all(&(message.len() as u16).to_le_bytes())?;
    pipe.write_all(message)?;
    pipe.flush()
}

fn receive(mut pipe: impl Read) -> io::Result<Vec<u8>> {
    let mut len = [0; 2];
    pipe.read_exact(&mut len)?;
    let mut message = vec![0; u16::from_le_bytes(len).into()];
    pipe.read_exact(&mut message).map(|()| message)
}
