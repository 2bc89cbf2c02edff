//! `kubectl fleet` on hubs without the webhook.
#![cfg(test)]

mod account_namespaces;
mod accounts;
mod answers;
mod batches;
mod completion;
mod cut_off;
mod detach;
mod doctor;
mod each;
mod each_stopped;
mod editing;
mod export;
mod forms;
mod gateway;
mod install;
mod interrupted;
mod join;
mod leaks;
mod leftovers;
mod list;
mod moving;
mod naming;
mod output_flags;
mod probe;
mod protection;
mod renewals;
mod reruns;
mod results;
mod retries;
mod rivals;
mod rotating;
mod status;
mod world;
mod wrong_hub;
