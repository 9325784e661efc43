"""A read-only web page that shows the live status and the recent output of a deployment."""
