"""Starts a job's servers and trainers, and watches over them."""
