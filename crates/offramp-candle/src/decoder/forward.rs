//! The forward pass, written once over the operations that a processor has to supply.

use std::sync::Arc;

use super::model::{Layer, Model};
use crate::matrix::Matrix;
use crate::{Error, Linear};

/// What a pass does to the values of its tokens. An operation may reuse what it is given by value.
pub(super) trait Operations {
    /// A row of numbers for each token.
    type Values;

    fn copy(&mut self, values: &Self::Values) -> Self::Values;
    fn last_token(&mut self, values: Self::Values) -> Result<Self::Values, Error>;
    fn add(&mut self, sums: Self::Values, terms: Self::Values) -> Result<Self::Values, Error>;
    /// RMS-normalises each run of `values` that is as long as `weight`.
    fn normalize(
        &mut self,
        weight: &Arc<Matrix>,
        values: Self::Values,
    ) -> Result<Self::Values, Error>;
    fn project(&mut self, linear: &Linear, values: &Self::Values) -> Result<Self::Values, Error>;
    /// Turns each head by its token's position.
    fn rotate(&mut self, heads: Self::Values) -> Result<Self::Values, Error>;
    /// Takes queries, keys and values. It adds the last two to `layer`'s past, and attends to all of that.
    fn attend(&mut self, layer: usize, new: [Self::Values; 3]) -> Result<Self::Values, Error>;
    /// Each gate's SiLU times its value.
    fn gate(&mut self, gates: Self::Values, values: Self::Values) -> Result<Self::Values, Error>;
}

impl Model {
    /// The last token's logits, from the tokens' embeddings.
    pub(super) fn forward<O: Operations>(
        &self,
        on: &mut O,
        mut hidden: O::Values,
        mut layer_done: impl FnMut(),
    ) -> Result<O::Values, Error> {
        for (index, layer) in self.layers.iter().enumerate() {
            let attended = layer.attention(on, index, &hidden)?;
            hidden = on.add(hidden, attended)?;
            let mixed = layer.mlp(on, &hidden)?;
            hidden = on.add(hidden, mixed)?;
            layer_done();
        }
        let last = on.last_token(hidden)?;
        let last = on.normalize(&self.norm, last)?;
        on.project(&self.head, &last)
    }

    /// The tensors that a pass uses, in its order. Lookups in the embedding are not among them.
    pub(super) fn order_of_use(&self) -> Vec<Arc<Matrix>> {
        let mut listing = Listing(Vec::new());
        self.forward(&mut listing, (), || ()).expect("listing does not fail");
        listing.0
    }
}

impl Layer {
    fn attention<O: Operations>(
        &self,
        on: &mut O,
        index: usize,
        hidden: &O::Values,
    ) -> Result<O::Values, Error> {
        let input = on.copy(hidden);
        let input = on.normalize(&self.attention_norm, input)?;
        let mut queries = on.project(&self.query, &input)?;
        let mut keys = on.project(&self.key, &input)?;
        let values = on.project(&self.value, &input)?;
        drop(input);
        if let Some((query_norm, key_norm)) = &self.head_norms {
            queries = on.normalize(query_norm, queries)?;
            keys = on.normalize(key_norm, keys)?;
        }
        let new = [on.rotate(queries)?, on.rotate(keys)?, values];
        let attended = on.attend(index, new)?;
        on.project(&self.output, &attended)
    }

    fn mlp<O: Operations>(&self, on: &mut O, hidden: &O::Values) -> Result<O::Values, Error> {
        let input = on.copy(hidden);
        let input = on.normalize(&self.mlp_norm, input)?;
        let (gates, values) = (on.project(&self.gate, &input)?, on.project(&self.up, &input)?);
        drop(input);
        let gated = on.gate(gates, values)?;
        on.project(&self.down, &gated)
    }
}

/// Computes nothing, and notes each tensor that it is given.
struct Listing(Vec<Arc<Matrix>>);

impl Operations for Listing {
    type Values = ();

    fn copy(&mut self, (): &()) {}

    fn last_token(&mut self, (): ()) -> Result<(), Error> {
        Ok(())
    }

    fn add(&mut self, (): (), (): ()) -> Result<(), Error> {
        Ok(())
    }

    fn normalize(&mut self, weight: &Arc<Matrix>, (): ()) -> Result<(), Error> {
        self.0.push(weight.clone());
        Ok(())
    }

    fn project(&mut self, linear: &Linear, (): &()) -> Result<(), Error> {
        self.0.extend([&linear.weight].into_iter().chain(&linear.bias).cloned());
        Ok(())
    }

    fn rotate(&mut self, (): ()) -> Result<(), Error> {
        Ok(())
    }

    fn attend(&mut self, _: usize, _: [(); 3]) -> Result<(), Error> {
        Ok(())
    }

    fn gate(&mut self, (): (), (): ()) -> Result<(), Error> {
        Ok(())
    }
}
