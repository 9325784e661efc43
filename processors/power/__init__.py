"""The power stage: from whole-home power readings to appliance events, runs and settled steps."""
