use std::mem::ManuallyDrop;

use candle_core::{DType, Tensor, WithDType};
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

use crate::{Error, Ranks, Result};

/// The elements in one message. MPI counts them in 32 bits.
const MESSAGE: usize = 1 << 28;

/// The [`Ranks`] that `mpirun` started. Tensors travel through the host's memory.
///
/// Call [`finish`](Self::finish) once all has gone well. A rank that exits without it, as after an
/// error or a panic, makes `mpirun` end the others, which would otherwise wait for it for ever.
pub struct Mpi {
    universe: ManuallyDrop<Universe>,
    world: SimpleCommunicator,
}

impl Mpi {
    /// Joins the other ranks. A process can do so once.
    pub fn start() -> Result<Self> {
        let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled)
            .ok_or_else(|| Error::Setting("MPI has already been started".into()))?;
        Ok(Self { world: universe.world(), universe: ManuallyDrop::new(universe) })
    }

    /// Waits for the other ranks, and leaves MPI.
    pub fn finish(self) {
        drop(self.world);
        drop(ManuallyDrop::into_inner(self.universe));
    }

    fn sum_as<T: WithDType + Equivalence>(&self, tensor: &Tensor) -> Result<Tensor> {
        let ours = tensor.to_dtype(T::DTYPE)?.flatten_all()?.to_vec1::<T>()?;
        let mut sums = vec![T::from_f64(0.0); ours.len()];
        for (ours, sums) in ours.chunks(MESSAGE).zip(sums.chunks_mut(MESSAGE)) {
            self.world.all_reduce_into(ours, sums, SystemOperation::sum());
        }
        Ok(Tensor::from_vec(sums, tensor.shape(), tensor.device())?.to_dtype(tensor.dtype())?)
    }
}

impl Ranks for Mpi {
    fn rank(&self) -> usize {
        self.world.rank() as usize
    }

    fn count(&self) -> usize {
        self.world.size() as usize
    }

    fn sum(&self, tensor: &Tensor) -> Result<Tensor> {
        match tensor.dtype() {
            DType::F64 => self.sum_as::<f64>(tensor),
            _ => self.sum_as::<f32>(tensor),
        }
    }

    fn broadcast(&self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let (root, mut len) = (self.world.process_at_rank(0), bytes.len());
        root.broadcast_into(&mut len);
        bytes.resize(len, 0);
        bytes.chunks_mut(MESSAGE).for_each(|message| root.broadcast_into(message));
        Ok(bytes)
    }
}
