//! Replaces bare-metal OpenShift nodes.
