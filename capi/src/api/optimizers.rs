//! Optimisers and gradient clipping.

use demitasse::nn::Module;
use demitasse::nn::optim::{Adam, AdamW, Sgd, clip_grad_norm, clip_grad_value};

use crate::state::{Stored, TensorList, Trainer, new_trainer};

calls! {
    state;

    /// Plain gradient descent. Like every optimiser it holds on to its parameters, and uses their
    /// gradients in the default graph.
    fn dmt_sgd_new(parameters[count]: TensorList, lr: f64) -> out: Stored<dyn Trainer> {
        new_trainer(state.storage, Sgd::new(lr), parameters)
    }

    /// Gradient descent with momentum and weight decay, either of which may be 0.
    fn dmt_sgd_momentum_new(
        parameters[count]: TensorList,
        lr: f64,
        momentum: f64,
        weight_decay: f64,
        nesterov: bool,
    ) -> out: Stored<dyn Trainer> {
        let sgd = Sgd::with_momentum(&*parameters, lr, momentum)?.weight_decay(weight_decay);
        new_trainer(state.storage, sgd.nesterov(nesterov), parameters)
    }

    /// Adam, whose weight decay is added to the gradient. Usual settings are 0.9, 0.999, 1e-8 and 0.
    fn dmt_adam_new(
        parameters[count]: TensorList,
        lr: f64,
        beta1: f64,
        beta2: f64,
        eps: f64,
        weight_decay: f64,
    ) -> out: Stored<dyn Trainer> {
        let adam = Adam::new(&*parameters, lr)?.betas(beta1, beta2).eps(eps);
        new_trainer(state.storage, adam.weight_decay(weight_decay), parameters)
    }

    /// Adam whose weight decay shrinks the parameters directly.
    fn dmt_adamw_new(
        parameters[count]: TensorList,
        lr: f64,
        beta1: f64,
        beta2: f64,
        eps: f64,
        weight_decay: f64,
    ) -> out: Stored<dyn Trainer> {
        let adam = AdamW::new(&*parameters, lr)?.betas(beta1, beta2).eps(eps);
        new_trainer(state.storage, adam.weight_decay(weight_decay), parameters)
    }

    /// Updates every parameter that has a gradient or, on failure, none. A setting that is out of its
    /// range fails here.
    fn dmt_step(optimizer: &dyn Trainer) { optimizer.step() }

    /// Sets whether a step with a NaN or an infinity in a gradient fails with DMT_NOT_FINITE, and
    /// changes nothing. It does not unless set.
    fn dmt_set_error_if_nonfinite(optimizer: &dyn Trainer, is_error: bool) {
        optimizer.set_error_if_nonfinite(is_error)
    }

    /// Clears the parameters' gradients, which frees their memory.
    fn dmt_zero_grad(optimizer: &dyn Trainer) {
        optimizer.parameters().zero_grad();
        Ok(())
    }

    /// Changes the learning rate.
    fn dmt_set_lr(optimizer: &dyn Trainer, lr: f64) { optimizer.set_lr(lr) }

    /// Scales the parameters' gradients down to a joint norm of at most `limit`, and gives the norm
    /// that they had.
    fn dmt_clip_grad_norm(optimizer: &dyn Trainer, limit: f64) -> norm: f64 {
        clip_grad_norm(optimizer.parameters(), limit)
    }

    /// Holds each element of the parameters' gradients between -limit and limit.
    fn dmt_clip_grad_value(optimizer: &dyn Trainer, limit: f64) {
        clip_grad_value(optimizer.parameters(), limit)
    }
}
