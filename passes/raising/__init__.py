"""The parts of `recognise-phases`."""
