"""Deployment on real machines: the kits, the region's node and the coordinator's server."""
