//! The executor: a physical [`plan`] goes in, and snapshots or rows come out.
//!
//! | Module | Its job |
//! |---|---|
//! | [`plan`] | the immutable tree that the planner builds |
//! | `source` | hands out morsels, and says what a sampling unit is |
//! | [`operator`] | filters, joins, GApply and Apply, through which the tuples of a morsel are pushed |
//! | `sink` | aggregates, sorts or stores what the operators give; each can spill |
//! | [`driver`] | runs waves of morsels, and alone knows checkpoints and stop rules; the others only check an `Interrupt` |
//! | [`snapshot`] | turns the state of an aggregate into estimates with bounds |
//! | `levelwise` | estimates for joins whose inputs are not whole yet |
//! | [`conventional`] | runs a plan on DataFusion: the twin, and what the operators here cannot do |
//! | [`expr`], [`grouping`] | expressions and group keys, compiled to operations on words |
//! | [`context`], [`memory`], [`workers`], [`profile`] | what a running query is given, and what it measures |

pub mod context;
pub mod conventional;
pub mod driver;
pub mod expr;
pub mod grouping;
mod levelwise;
pub mod memory;
pub mod operator;
pub mod plan;
pub mod profile;
mod sink;
pub mod snapshot;
mod source;
mod spill;
pub mod workers;

pub use sink::aggregate::recorded_zones;
