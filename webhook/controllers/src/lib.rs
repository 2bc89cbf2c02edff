//! The controllers behind fleet-webhook reconcile.
