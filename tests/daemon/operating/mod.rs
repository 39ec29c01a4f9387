//! Asking a running broker about itself, and acting on it.

mod backup;
mod capacity;
mod commands;
mod dashboard;
mod first_start;
mod grafana;
mod history;
mod http;
mod searching;
mod service;
mod system;
mod trace;
mod waiting;
mod why;
