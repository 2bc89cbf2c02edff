//! Real control planes on loopback, for the tests, the demo and the benchmarks.
