//! An operator's ordinary day: parts that take days, a new board, maintenance and change windows.

mod maintenance;
mod parts;
mod window;
