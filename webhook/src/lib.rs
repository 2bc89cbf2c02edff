//! The admission webhook and controllers of a kubectl-fleet hub.
