"""Where activations and weights lie on the device."""
