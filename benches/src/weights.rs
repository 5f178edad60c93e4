//! A model's weights, and their optimiser.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap};
use nextframe::kernels::seeded_var_builder;
use nextframe::train::{Adam, AdamConfig};

use crate::row::Row;

const LEARNING_RATE: f64 = 1e-4;

pub(crate) struct Weights(VarMap);

impl Weights {
    pub fn new() -> Self {
        Self(VarMap::new())
    }

    pub fn builder(&self) -> VarBuilder<'static> {
        seeded_var_builder(&self.0, 0, DType::F32, &Device::Cpu)
    }

    /// They share the variables' storage.
    pub fn detached(&self) -> HashMap<String, Tensor> {
        let vars = self.0.data().lock().unwrap();
        vars.iter().map(|(name, var)| (name.clone(), var.as_detached_tensor())).collect()
    }

    /// Builds a network that follows these weights, and gives them no gradient.
    pub fn twin(&self) -> VarBuilder<'static> {
        VarBuilder::from_tensors(self.detached(), DType::F32, &Device::Cpu)
    }

    /// Takes a step down a loss, with our Adam or with candle's.
    pub fn optimizer(&self, row: &Row) -> Box<dyn FnMut(&Tensor)> {
        if row.has("adamw") {
            let mut adam = AdamW::new_lr(self.0.all_vars(), LEARNING_RATE).unwrap();
            return Box::new(move |loss| adam.step(&loss.backward().unwrap()).unwrap());
        }
        let config = AdamConfig { learning_rate: LEARNING_RATE, ..Default::default() };
        let mut adam = Adam::new(self.0.all_vars(), config).unwrap();
        Box::new(move |loss| adam.backward_step(loss).unwrap())
    }
}
