#!/usr/bin/env bash
# Shows that the simulator can fail: plants each bug in a scratch copy of the repository, and requires that a seed
# catches it.
#
#   internal/sim/planted/run.sh [NAME...]   plant these bugs, or all of them
#   internal/sim/planted/run.sh --check     only check that the patches still apply
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../../.." && pwd)
seeds=${SEEDS:-5000}

if [[ ${1-} == --check ]]; then
	for patch in "$here"/*.patch; do
		git -C "$root" apply --check "$patch"
	done
	exit
fi

patches=()
for name in "$@"; do
	patches+=("$here/$name.patch")
done
if [[ $# == 0 ]]; then
	patches=("$here"/*.patch)
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R "$root/go.mod" "$root/go.sum" "$root/internal" "$scratch"
cd "$scratch"
git init -q

go test -c -o sound.test ./internal/sim

status=0
for patch in "${patches[@]}"; do
	name=$(basename "$patch" .patch)
	git apply "$patch"
	go test -c -o sim.test ./internal/sim
	./sim.test -test.run TestSimulation -seed 1 -seeds "$seeds" >output || true
	if caught=$(grep -a -m1 -E '^ *seed [0-9]+ failed: ' output); then
		echo "$name: $(sed 's/^ *//' <<<"$caught" | cut -c1-160)"
		if ! ./sound.test -test.run TestSimulation -seed "$(awk '{print $2}' <<<"$caught")" >output; then
			echo "$name: that seed fails without the bug too"
			status=1
		fi
	else
		echo "$name: NOT CAUGHT in $seeds seeds"
		status=1
	fi
	git apply -R "$patch"
done
exit $status
