//! A kubectl plugin that joins member clusters to a hub and detaches them.
