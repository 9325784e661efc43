"""The processor of meter readings: it decodes a batch, and composes the power, energy and alert stages."""
