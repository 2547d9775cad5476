//! The optimizers, each of which updates one row at a time. Initial state is all zeros.

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Result, bail, cut};
use serde::{Deserialize, Serialize};

use super::finite::magnitude;
use super::floats::{Float, change_each, prefetch};
use super::gradients::GradientSink;
use super::settings::check_setting;

/// Adding less than 2^103 to a finite float32 leaves it finite, even if it is the largest.
const MAX_STEP: f64 = (1u128 << 102) as f64;
/// Up to this, a number's square, and the mean square of a vector, are below `MAX_STEP`.
const MAX_SQUARED: f64 = (1u64 << 48) as f64;
/// Adam takes no gradient whose square overflows, so its means stay below this.
const MAX_MEAN: f64 = (1u128 << 65) as f64;
/// The most that weight decay adds to a gradient that is then squared. With it, no check of a step
/// needs the rows. A number that reaches it is too large for a step of the size of `lr` to change.
const MAX_DECAY: f64 = MAX_SQUARED / 2.0;

/// The bindings go through serde, so the fields are named as in `ndtable.optim`.
#[derive(Clone, Copy, Debug, Deserialize)]
pub enum Optimizer {
    Sgd { lr: f64, weight_decay: f64 },
    Adagrad { lr: f64, eps: f64, initial_accumulator_value: f64, rowwise: bool, weight_decay: f64 },
    Adam { lr: f64, betas: [f64; 2], eps: f64, weight_decay: f64 },
    AdamW { lr: f64, betas: [f64; 2], eps: f64, weight_decay: f64 },
}

/// Optimizers of the same kind can share state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OptimizerKind {
    /// It has no state, so rows of this kind are ready for any other.
    #[default]
    Sgd,
    Adagrad,
    RowwiseAdagrad,
    Adam,
}

impl OptimizerKind {
    /// Refuses to train rows that hold state of this kind with an optimizer of the `next`.
    pub fn check_next(self, next: Self) -> Result<()> {
        if self != next && self != Self::Sgd && next != Self::Sgd {
            let (own, next) = (self.name(), next.name());
            bail!(
                FailedPrecondition,
                "The table holds the state of {own}, which {next} cannot use; call the table's \
                 reset_optimizer_state() to drop it"
            );
        }
        Ok(())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sgd => "SGD",
            Self::Adagrad => "Adagrad",
            Self::RowwiseAdagrad => "row-wise Adagrad",
            Self::Adam => "Adam",
        }
    }

    /// The floats of state in a row whose vector has `dim`.
    pub fn state_len(self, dim: usize) -> usize {
        match self {
            Self::Sgd => 0,
            Self::Adagrad => dim,
            Self::RowwiseAdagrad => 1,
            Self::Adam => dim.saturating_mul(2).saturating_add(1),
        }
    }
}

impl Optimizer {
    pub fn check(&self) -> Result<()> {
        let (lr, weight_decay) = self.lr_and_decay();
        check_setting("lr", lr)?;
        check_setting("weight_decay", weight_decay)?;
        match *self {
            Self::Sgd { .. } => Ok(()),
            Self::Adagrad { eps, initial_accumulator_value, .. } => {
                check_setting("eps", eps)?;
                check_setting("initial_accumulator_value", initial_accumulator_value)
            }
            Self::Adam { betas, eps, .. } | Self::AdamW { betas, eps, .. } => {
                if let Some(beta) = betas.iter().find(|beta| !(0.0..1.0).contains(*beta)) {
                    bail!(InvalidArgument, "Each of betas must be from 0 to below 1, not {beta:?}");
                }
                check_setting("eps", eps)
            }
        }
    }

    #[inline(always)]
    fn lr_and_decay(&self) -> (f64, f64) {
        let (Self::Sgd { lr, weight_decay }
        | Self::Adagrad { lr, weight_decay, .. }
        | Self::Adam { lr, weight_decay, .. }
        | Self::AdamW { lr, weight_decay, .. }) = *self;
        (lr, weight_decay)
    }

    pub(crate) fn kind(&self) -> OptimizerKind {
        match self {
            Self::Sgd { .. } => OptimizerKind::Sgd,
            Self::Adagrad { rowwise: false, .. } => OptimizerKind::Adagrad,
            Self::Adagrad { rowwise: true, .. } => OptimizerKind::RowwiseAdagrad,
            Self::Adam { .. } | Self::AdamW { .. } => OptimizerKind::Adam,
        }
    }

    /// The largest gradient that keeps every finite row finite, if the settings guarantee one.
    pub(crate) fn safe_gradient(&self) -> Option<f32> {
        // The smallest divisor of a step.
        let least = |eps: f64| Some(f64::from(eps as f32)).filter(|&eps| eps > 0.0);
        let limit = match *self {
            Self::Sgd { lr, .. } => MAX_STEP / lr.max(1.0),
            Self::Adagrad { lr, eps, .. } => Some(MAX_STEP * least(eps)? / lr.max(1.0))
                .filter(|&limit| limit >= 1.0)?
                .min(MAX_SQUARED),
            Self::Adam { lr, betas, eps, .. } | Self::AdamW { lr, betas, eps, .. } => {
                let rate = (lr / (1.0 - betas[0])).max(1.0);
                (rate * MAX_MEAN <= MAX_STEP * least(eps)?.min(1.0)).then_some(MAX_SQUARED)?
            }
        };
        let (lr, decay) = self.lr_and_decay();
        let (is_safe, limit) = match self {
            _ if decay == 0.0 => (true, limit),
            // Such decay only draws a number towards zero.
            Self::Sgd { .. } => (decay <= 1.0 && lr * decay <= 0.5, limit),
            Self::AdamW { .. } => (lr * decay <= 1.0, limit),
            Self::Adagrad { .. } | Self::Adam { .. } => (limit > MAX_DECAY, limit - MAX_DECAY),
        };
        is_safe.then_some(limit as f32)
    }

    /// Whether summed gradients up to `max_abs` keep any finite rows finite.
    pub fn is_safe_for(&self, max_abs: f32) -> bool {
        self.safe_gradient().is_some_and(|limit| max_abs <= limit)
    }

    /// Whether a step overflows. `row` is a scratch copy of a vector followed by its state.
    pub(crate) fn overflows(&self, row: &mut [Float], gradient: &[f32]) -> bool {
        let (was_finite, size) =
            (magnitude(row).is_finite(), magnitude(bytemuck::cast_slice(gradient)));
        let (vector, state) = row.split_at_mut(gradient.len());
        self.step(vector, state, gradient);
        let size = if self.kind() == OptimizerKind::Adam { size * size } else { size };
        !size.is_finite() || was_finite && !magnitude(row).is_finite()
    }

    #[inline(always)]
    fn step(&self, vector: &mut [Float], state: &mut [Float], gradient: &[f32]) {
        if self.lr_and_decay().1 != 0.0 {
            return self.step_with_decay(vector, state, gradient);
        }
        self.step_by(vector, state, gradient, NoDecay);
    }

    /// It is out of line, which keeps the kernels without decay small and fast.
    #[inline(never)]
    fn step_with_decay(self, vector: &mut [Float], state: &mut [Float], gradient: &[f32]) {
        let (lr, decay) = self.lr_and_decay();
        let most = if let Self::Sgd { .. } = self { f32::INFINITY } else { MAX_DECAY as f32 };
        vectorized(
            #[inline(always)]
            || {
                if let Self::AdamW { betas, eps, .. } = self {
                    let factor = (1.0 - lr * decay) as f32;
                    vector.iter_mut().for_each(|number| number.set(number.get() * factor));
                    return adam(lr, betas, eps as f32, vector, state, gradient, NoDecay);
                }
                self.step_by(vector, state, gradient, L2Penalty { rate: decay as f32, most });
            },
        );
    }

    #[inline(always)]
    fn step_by(
        &self,
        vector: &mut [Float],
        state: &mut [Float],
        gradient: &[f32],
        decay: impl Decay,
    ) {
        match *self {
            Self::Sgd { lr, .. } => descend(vector, lr as f32, gradient, decay),
            Self::Adagrad { lr, eps, initial_accumulator_value, rowwise, .. } => {
                let (lr, eps, initial) = (lr as f32, eps as f32, initial_accumulator_value as f32);
                if rowwise {
                    let sum =
                        accumulate(state[0].get(), initial, mean_square(vector, gradient, decay));
                    state[0].set(sum);
                    return descend(vector, lr / (sum.sqrt() + eps), gradient, decay);
                }
                change_each(
                    [vector, state],
                    bytemuck::cast_slice(gradient),
                    #[inline(always)]
                    |[number, sum], grad| {
                        let grad = decay.add_to(grad, *number);
                        *sum = accumulate(*sum, initial, grad * grad);
                        *number -= lr * (grad / (sum.sqrt() + eps));
                    },
                );
            }
            Self::Adam { lr, betas, eps, .. } | Self::AdamW { lr, betas, eps, .. } => {
                adam(lr, betas, eps as f32, vector, state, gradient, decay);
            }
        }
    }
}

/// Adds any weight decay to the gradient of one number of a vector.
trait Decay: Copy {
    fn add_to(self, grad: f32, number: f32) -> f32;
}

#[derive(Clone, Copy)]
struct NoDecay;

impl Decay for NoDecay {
    #[inline(always)]
    fn add_to(self, grad: f32, _: f32) -> f32 {
        grad
    }
}

#[derive(Clone, Copy)]
struct L2Penalty {
    rate: f32,
    most: f32,
}

impl Decay for L2Penalty {
    #[inline(always)]
    fn add_to(self, grad: f32, number: f32) -> f32 {
        grad + (self.rate * number).max(-self.most).min(self.most)
    }
}

/// Applies the optimizer to a range of rows as their gradients arrive.
pub(crate) struct RowUpdater<'a> {
    pub optimizer: Optimizer,
    /// The validated bound on gradients. A larger one was changed by another thread, and is
    /// skipped.
    pub limit: f32,
    pub dim: usize,
    pub state_len: usize,
    pub vectors: &'a mut [Float],
    pub states: &'a mut [Float],
}

impl GradientSink for RowUpdater<'_> {
    fn split_front(&mut self, count: usize) -> Self {
        let vectors = cut::front(&mut self.vectors, count * self.dim);
        Self { vectors, states: cut::front(&mut self.states, count * self.state_len), ..*self }
    }

    #[inline(always)]
    fn prefetch(&self, row: usize) {
        prefetch(&self.vectors[row * self.dim..][..self.dim]);
        prefetch(&self.states[row * self.state_len..][..self.state_len]);
    }

    #[inline(always)]
    fn accept(&mut self, row: usize, gradient: &[f32]) {
        let vector = &mut self.vectors[row * self.dim..][..gradient.len()];
        let state = &mut self.states[row * self.state_len..][..self.state_len];
        if magnitude(bytemuck::cast_slice(gradient)) <= self.limit {
            self.optimizer.step(vector, state, gradient);
        }
    }
}

#[inline(always)]
fn descend(vector: &mut [Float], rate: f32, gradient: &[f32], decay: impl Decay) {
    change_each(
        [vector],
        bytemuck::cast_slice(gradient),
        #[inline(always)]
        |[number], grad| *number -= rate * decay.add_to(grad, *number),
    );
}

/// Adagrad's sum never falls below its `initial` value, so one of zero has yet to be started.
#[inline(always)]
fn accumulate(sum: f32, initial: f32, square: f32) -> f32 {
    (if sum == 0.0 { initial } else { sum }) + square
}

/// The state is the means, the mean squares, and the row's number of steps. As a float that stops
/// at 2^24, long after the corrections have faded.
#[inline(always)]
fn adam(
    lr: f64,
    betas: [f64; 2],
    eps: f32,
    vector: &mut [Float],
    state: &mut [Float],
    gradient: &[f32],
    decay: impl Decay,
) {
    let (means, state) = state.split_at_mut(vector.len());
    let (squares, steps) = state.split_at_mut(vector.len());
    steps[0].set(steps[0].get() + 1.0);
    let [mean_bias, square_bias] = betas.map(|beta| 1.0 - power(beta, steps[0].get() as u32));
    let (rate, root_bias) = ((lr / mean_bias) as f32, square_bias.sqrt() as f32);
    let ([mean_weight, square_weight], kept) =
        (betas.map(|beta| (1.0 - beta) as f32), betas[1] as f32);
    change_each(
        [vector, means, squares],
        bytemuck::cast_slice(gradient),
        #[inline(always)]
        |[number, mean, square], grad| {
            let grad = decay.add_to(grad, *number);
            *mean += mean_weight * (grad - *mean);
            *square = *square * kept + square_weight * grad * grad;
            *number -= rate * (*mean / (square.sqrt() / root_bias + eps));
        },
    );
}

/// Summed in a fixed number of lanes, which any width of vector can follow.
#[inline(always)]
fn mean_square(vector: &[Float], gradient: &[f32], decay: impl Decay) -> f32 {
    let (mut lanes, square) = ([0.0; 16], |grad: f32| grad * grad);
    let (whole, rest) = gradient.as_chunks::<16>();
    let (whole_numbers, other_numbers) = vector[..gradient.len()].as_chunks::<16>();
    for (grads, numbers) in whole.iter().zip(whole_numbers) {
        for lane in 0..16 {
            lanes[lane] += square(decay.add_to(grads[lane], numbers[lane].get()));
        }
    }
    for ((sum, &grad), &number) in lanes.iter_mut().zip(rest).zip(other_numbers) {
        *sum += square(decay.add_to(grad, number.get()));
    }
    lanes.iter().sum::<f32>() / gradient.len() as f32
}

/// Unlike `powi`, this is the same on every platform.
#[inline(always)]
fn power(mut base: f64, mut exponent: u32) -> f64 {
    let mut result = 1.0;
    while exponent > 0 {
        if exponent & 1 == 1 {
            result *= base;
        }
        (base, exponent) = (base * base, exponent >> 1);
    }
    result
}
