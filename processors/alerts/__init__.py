"""Alert rules, and their evaluation against each meter's power and energy."""
