//! The fleet's core by itself, on a network that does anything to its messages.
