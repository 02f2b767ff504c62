"""The HTML report: one file, with its data, its scripts and plotly.js inside. api.py is the way in."""
