mod damage;
// Small code has no index of saved values.
#[cfg(all(feature = "autograd", not(small_code)))]
mod growth;
