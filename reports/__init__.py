"""The documented calls that write result files, and the HTML reports and the dashboard that present the results."""
