#!/bin/sh
# A pod that its peers do not list has no share for its clients, so `kubectl scale` alone starts none.
if ! grep -q "^${PGSHOAL_PEER_ID:?the pod has no pod-index label} *=" pgshoal.toml; then
    echo "error: pod $PGSHOAL_PEER_ID is not in [peers]: add it, and reload the other pods first" >&2
    exit 1
fi
exec pgshoal "$@" pgshoal.toml
