#!/bin/sh
# Usage: launch.sh run|check|explain [OPTION...]
cd "$(dirname "$0")" || exit 2
command=${1:-run}
[ $# -gt 0 ] && shift
exec lanewise "$command" scale.cl:scale --options=-DTILE=8 --global 16 --local 8 out=out.npy in=in.npy factor=2.0 "$@"
