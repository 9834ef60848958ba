"""Attacks on what a study releases, and the audit of its queries."""
