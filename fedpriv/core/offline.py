"""Flower and Ray call outside hosts by default. These settings stop them."""

import os

OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # one machine, so Ray binds loopback
}

# Flower reads its switches when it is imported.
os.environ.update({name: value for name, value in OFFLINE.items() if name.startswith("FLWR_")})
